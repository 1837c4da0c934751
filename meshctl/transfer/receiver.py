"""The receiving side of a copy."""

import contextlib
import errno
import secrets
import stat
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path

import trio

from meshctl.base.accounts import Ids
from meshctl.base.files import sync_directory
from meshctl.model.errors import MeshError
from meshctl.peer.channel import Channel, PeerError
from meshctl.peer.wire import printable
from meshctl.transfer import survey
from meshctl.transfer.admission import CannotReceive, check_owners, check_readable, check_space, room_for_twin
from meshctl.transfer.builder import Builder
from meshctl.transfer.line import Line, expect, run_pass
from meshctl.transfer.messages import End, Listed, Message, Offer, Progress, Resume, Start, Synced
from meshctl.transfer.mirror import Mirror
from meshctl.transfer.owners import Owners
from meshctl.transfer.scan import data_bytes
from meshctl.transfer.tree import Tree, open_to_write, remove_tree, shown

__all__ = ["CannotReceive", "PassResult", "TreeReceiver"]


@dataclass(frozen=True)
class PassResult:
    bytes_sent: int  # File data that crossed the wire in this pass.
    total_bytes: int  # File data in the tree, without holes.
    skipped: tuple[str, ...]  # Sockets, pipes and devices.


@dataclass
class _Meter:
    """Work in bytes, on both sides: the receiver hashes what it has, then the sender reads what may differ."""

    steps: int = 0
    hashed: int = 0
    to_hash: int = 0
    read: int = 0
    to_read: int = 0
    reported_steps: int = 0

    def report(self, on_progress: Callable[[int, int], None] | None) -> None:
        if on_progress is not None and self.steps != self.reported_steps:
            self.reported_steps = self.steps
            done = self.hashed + self.read
            on_progress(done, max(done, self.to_hash + self.to_read))


@dataclass(frozen=True)
class _Checkpoint:
    """The end of a pass: the name that the sender has for it, and the state that it left the root in."""

    token: bytes
    seal: int
    offer: Offer


class TreeReceiver:
    def __init__(
        self,
        root: Path,
        basis: Path | None = None,
        owner: Ids | None = None,
        account: Ids | None = None,
        twin: Path | None = None,
        is_wary: bool = False,
    ) -> None:
        """`owner` gets every file. `account` is that of the program's user, who gets what was theirs.

        `twin` is a tree that will be made equal to the root, and so needs room too. For `is_wary`, see `Owners`.
        """
        self._twin = twin
        self._root = root
        self._owners = partial(Owners.of, sole=owner, account=account, is_wary=is_wary)
        self._basis = basis
        self._checkpoint: _Checkpoint | None = None
        self._mirror: Mirror | None = None
        self._one_pass_at_a_time = trio.Lock()

    async def receive_pass(
        self, channel: Channel, final: bool, on_progress: Callable[[int, int], None] | None = None
    ) -> PassResult:
        """After a final pass the root is an exact and durable copy. Failure ends the channel."""
        return await self._receive(channel, final, not final, on_progress)

    async def receive_snapshot(
        self, channel: Channel, on_progress: Callable[[int, int], None] | None = None
    ) -> PassResult:
        """A final pass, after which the next need not start from the disk."""
        self._basis = None  # the passes before have taken what they could
        return await self._receive(channel, True, True, on_progress)

    async def mirror_to(self, root: str) -> None:
        """Makes that an exact and durable copy of what has been received."""
        if self._mirror is None or self._mirror.copy != Path(root):
            self._mirror = Mirror(self._root, Path(root))
        await self._mirror.update()

    def follow(self, root: str, basis: str | None) -> None:
        """For when the directory that holds its root has been renamed."""
        self._root, self._basis, self._mirror = Path(root), None if basis is None else Path(basis), None
        self._twin = None

    async def _receive(
        self, channel: Channel, final: bool, goes_on: bool, on_progress: Callable[[int, int], None] | None
    ) -> PassResult:
        meter = _Meter()
        async with self._one_pass_at_a_time:
            last, self._checkpoint = self._checkpoint, None
            result, self._checkpoint = await run_pass(
                channel,
                lambda line: _Pass(self._root, self._basis, self._owners, line, meter, final).run(
                    last, goes_on, self._twin
                ),
                lambda: meter.report(on_progress),
            )
        meter.steps += 1
        meter.to_hash, meter.read = meter.hashed, meter.to_read
        meter.report(on_progress)
        return result


class _Pass:
    def __init__(
        self, root: Path, basis: Path | None, owners: Callable[[Offer], Owners], line: Line, meter: _Meter, final: bool
    ) -> None:
        self._root = root
        self._owners = owners
        self._basis = basis
        self._line = line
        self._meter = meter
        self._final = final

    def run(self, last: _Checkpoint | None, goes_on: bool, twin: Path | None) -> tuple[PassResult, _Checkpoint | None]:
        try:
            with contextlib.ExitStack() as stack:
                # The sender is scanning its tree meanwhile.
                intact = last is not None and last.seal == survey.seal(self._root, self._step)
                tree = stack.enter_context(open_to_write(self._root))
                offer = self._read_offer()
                basis, besides = None, room_for_twin(tree, offer, twin) if twin else 0
                if last is not None and intact and offer.after == last.token:
                    if twin:  # a move has its room by now, and must not be refused what would fit
                        check_space(tree, offer, last.offer.disk_bytes - besides, last.offer.entries)
                    self._line.send(Resume())
                else:
                    basis = self._open_basis(stack)
                    self._take_stock(tree, basis, offer, besides)
                result = self._build(tree, basis, offer)
                return result, self._end(offer, goes_on)
        except OSError as error:
            raise _disk_error(error, str(self._root)) from error

    def _step(self, hashed: int = 0) -> None:
        self._line.check()
        self._meter.steps += 1
        self._meter.hashed += hashed

    def _next(self) -> Message:
        while True:
            message = self._line.get()
            self._meter.steps += 1
            if not isinstance(message, Progress):
                return message
            self._meter.read = max(self._meter.read, message.read_bytes)

    def _open_basis(self, stack: contextlib.ExitStack) -> Tree | None:
        try:
            return None if self._basis is None else stack.enter_context(Tree(self._basis))
        except OSError:
            return None  # It only saves time.

    def _read_offer(self) -> Offer:
        offer = expect(self._next(), Offer)
        if offer.final != self._final:
            raise PeerError("the two sides disagree on whether this is the final pass")
        check_readable(offer)
        return offer

    def _take_stock(self, tree: Tree, basis: Tree | None, offer: Offer, besides_bytes: int) -> None:
        staged_bytes, staged_entries = self._measure(tree)
        check_space(tree, offer, staged_bytes - besides_bytes, staged_entries)
        check_owners(tree, offer, self._owners(offer))
        self._meter.to_hash = staged_bytes + (self._measure(basis)[0] if basis else 0)
        self._meter.to_read = offer.total_bytes
        for have in chain(survey.list_staged(tree, self._step), survey.list_basis(basis, self._step) if basis else ()):
            self._line.put(have, len(have.path) + len(have.pieces))
        self._line.send(Listed())
        self._meter.to_hash = self._meter.hashed
        sync_directory(self._root.parent)

    def _measure(self, tree: Tree) -> tuple[int, int]:
        size = entries = 0
        for _, status in tree.walk():
            self._step()
            size += data_bytes(status) // max(1, status.st_nlink) if stat.S_ISREG(status.st_mode) else 0
            entries += 1
        return size, entries

    def _build(self, tree: Tree, basis: Tree | None, offer: Offer) -> PassResult:
        self._meter.to_read = expect(self._next(), Start).read_bytes
        builder = Builder(tree, basis, self._owners(offer), self._final, self._step)
        try:
            while not isinstance(message := self._next(), End):
                builder.apply(message)
                self._meter.read = max(self._meter.read, builder.written_bytes + builder.reused_bytes)
            builder.sync()
        except OSError as error:
            raise _disk_error(error, shown(builder.path)) from error
        except (ValueError, OverflowError) as error:
            raise PeerError(f"the peer sent a bad change for {printable(shown(builder.path))}: {error}") from error
        finally:
            builder.close()
            if builder.syncer.failed:
                with contextlib.suppress(OSError):
                    remove_tree(self._root)  # A later pass would take its cached data for synced.
        return PassResult(builder.written_bytes, offer.total_bytes, tuple(map(printable, message.skipped)))

    def _end(self, offer: Offer, goes_on: bool) -> _Checkpoint | None:
        seal = survey.seal(self._root, self._step) if goes_on else None
        checkpoint = None if seal is None else _Checkpoint(secrets.token_bytes(16), seal, offer)
        self._line.send(Synced(checkpoint.token if checkpoint else b""))
        return checkpoint


def _disk_error(error: OSError, where: str) -> MeshError:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return MeshError(f"the target's disk is full: cannot write {printable(where)}: {error.strerror}")
    return MeshError(f"cannot write {printable(where)} on the target: {error.strerror or error}")
