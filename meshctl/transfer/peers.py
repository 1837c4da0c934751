"""What a member needs of its peers: calling them, answering them, and copying trees over such a call."""

from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Any, Protocol

from msgspec import Struct

from meshctl.base.accounts import Ids
from meshctl.peer.channel import Channel, Listener, dial, serve
from meshctl.peer.identity import Identity
from meshctl.transfer.bundles.seeding import ChangesOnly
from meshctl.transfer.receiver import PassResult, TreeReceiver
from meshctl.transfer.sender import Distance, TreeSender
from meshctl.transfer.tree import FilesOnly


class Connection(Protocol):
    """Both calls raise PeerError once the other end has refused, hung up or fallen silent."""

    async def send(self, message: Struct) -> None: ...

    async def receive(self, expected: Any, timeout_s: float = 30) -> Any: ...


class Sender(Protocol):
    async def send_pass(self, channel: Any, final: bool, rate: int = 0, *, before_snapshot: bool = False) -> None:
        """`channel` is a connection of the same Peers. Returns once the receiver has the pass."""

    async def distance(self) -> Distance:
        """If it is "unchanged", the last snapshot that was sent was still exact when this call began."""

    async def take_snapshot(self) -> None:
        """Nothing may write meanwhile. It must follow a pass."""

    async def send_snapshot(self, channel: Any, rate: int = 0) -> None:
        """The receiver's root is then an exact and durable copy of the tree as it was."""

    def drop_snapshot(self) -> None: ...


class Receiver(Protocol):
    async def receive_pass(
        self, channel: Any, final: bool, on_progress: Callable[[int, int], None] | None = None
    ) -> PassResult:
        """After a final pass of a tree that nothing writes to, the root is an exact and durable copy."""

    async def receive_snapshot(
        self, channel: Any, on_progress: Callable[[int, int], None] | None = None
    ) -> PassResult: ...

    async def mirror_to(self, root: str) -> None:
        """Makes that an exact and durable copy of what has been received."""

    def follow(self, root: str, basis: str | None) -> None:
        """For when the directory that holds its root has been renamed."""


class Peers(Protocol):
    @property
    def secret(self) -> bytes:
        """Shown in a call, to prove which member calls."""

    def dial(self, address: str, fingerprint: str) -> AbstractAsyncContextManager[Connection]:
        """Nothing is sent unless the member at that address has that fingerprint."""

    async def serve(self, handle: Callable[[Connection], Awaitable[None]]) -> None:
        """Until it is cancelled. A MeshError from `handle` reaches the caller as a refusal."""

    def sender(self, root: str, account: Ids | None = None) -> Sender:
        """`account` is that of the program's user."""

    def client_sender(self, root: str, *, changes_only: bool) -> Sender:
        """It leaves out the checkpoint, and with `changes_only` what is as its bundle gave it."""

    def receiver(
        self,
        root: str,
        basis: str | None = None,
        owner: Ids | None = None,
        account: Ids | None = None,
        twin: str | None = None,
    ) -> Receiver:
        """What `basis` has need not be sent. `owner` gets every file, and `account` those of the sender's.

        A pass is refused unless there is also room to mirror it to `twin`.
        """


class TlsPeers:
    def __init__(self, identity: Identity, listener: Listener, *, has_roles: bool = False) -> None:
        self.secret = identity.secret
        self._identity, self._listener, self._has_roles = identity, listener, has_roles

    def dial(self, address: str, fingerprint: str) -> AbstractAsyncContextManager[Channel]:
        return dial(address, fingerprint)

    async def serve(self, handle: Callable[[Channel], Awaitable[None]]) -> None:
        await serve(self._listener, self._identity, handle)

    def sender(self, root: str, account: Ids | None = None) -> TreeSender:
        return TreeSender(Path(root), account)

    def client_sender(self, root: str, *, changes_only: bool) -> TreeSender:
        return TreeSender(Path(root), None, ChangesOnly if changes_only else FilesOnly)

    def receiver(
        self,
        root: str,
        basis: str | None = None,
        owner: Ids | None = None,
        account: Ids | None = None,
        twin: str | None = None,
    ) -> TreeReceiver:
        basis_path, twin_path = (Path(each) if each else None for each in (basis, twin))
        return TreeReceiver(Path(root), basis_path, owner, account, twin_path, is_wary=self._has_roles)
