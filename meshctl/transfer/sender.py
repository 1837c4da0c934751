"""The sending side of a copy. It remembers what the receiver holds, so a later pass is one stream of changes."""

import contextlib
import os
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Literal

from meshctl.base import syscalls
from meshctl.base.accounts import Ids
from meshctl.model.errors import MeshError
from meshctl.peer.channel import Channel, PeerError
from meshctl.transfer import proof, survey
from meshctl.transfer.changes import Changes
from meshctl.transfer.line import Line, expect, run_locally, run_pass
from meshctl.transfer.messages import End, Have, Listed, Message, Offer, Resume, Start, Synced
from meshctl.transfer.outbox import Outbox
from meshctl.transfer.pieces import PIECE
from meshctl.transfer.scan import Record, Scan, data_bytes, listed, scan_tree
from meshctl.transfer.snapshot import Snapshot
from meshctl.transfer.tree import Tree

MAX_INVENTORY_BYTES = 2 << 30
_WORTH_SETTLING_BYTES = 8 << 20
_COST_OF_A_FILE_BYTES = 64 << 10  # Opening a file takes about as long as hashing this much.
# Files that are still being written would be read again for a snapshot, so up to this much of them is left to it.
_MOST_LEFT_BYTES = 128 << 20
_WORTH_A_PASS_BYTES = 4 << 20

# Whether the tree is as in the last snapshot; differs by little enough for the next; or wants a pass before it.
Distance = Literal["unchanged", "near", "far"]


class TreeSender:
    def __init__(self, root: Path, account: Ids | None = None, seen_as: type[Tree] = Tree) -> None:
        """`account` is that of the program's user. `seen_as` may show only a part of the tree."""
        self._root, self._account, self._seen_as = root, account, seen_as
        self._token = b""  # Names the pass after which `_known` was true.
        self._known: dict[bytes, Record] = {}
        self._is_whole = False  # That pass was a snapshot.
        self._taken: tuple[Snapshot, Scan, bytes, dict[bytes, Record]] | None = None

    async def send_pass(self, channel: Channel, final: bool, rate: int = 0, *, before_snapshot: bool = False) -> None:
        """Returns once the receiver has synced. `rate` is in bytes a second. Failure ends the channel."""
        after, known = self._take_records()

        def work(line: Line) -> bytes:
            with self._reading() as tree:
                outbox = Outbox(line, rate)
                scan = scan_tree(tree, known, outbox.step)
                line.send(_offer(scan, after, final, self._account))
                _send(tree, scan, line, outbox, after, known, final, before_snapshot)
            return expect(line.get(), Synced).token

        if token := await run_pass(channel, work):
            self._token, self._known = token, known

    async def distance(self) -> Distance:
        def look(step: Callable[[], None]) -> Distance:
            with self._reading() as tree:
                if not proof.Prover().trusts(tree.root, os.fstat(tree.root)):
                    return "near"  # The snapshot reads everything in any case.
                scan = scan_tree(tree, known, step)
                if is_whole and not (scan.gone or scan.directories or scan.files or scan.symlinks or scan.unreadable):
                    return "unchanged"
                left = _left_to_a_snapshot(scan, known)
                _write_back(tree, [path for path in left if path in known and known[path].clone])
            cost = scan.read_bytes - sum(left.values()) + _COST_OF_A_FILE_BYTES * (len(scan.files) - len(left))
            # Only a pass before the snapshot vouches for files, so one that has come to rest gets it.
            return "far" if cost > (_WORTH_A_PASS_BYTES if left else 0) else "near"

        known, is_whole = dict(self._known), self._is_whole
        return await run_locally(look) if self._token else "far"

    async def take_snapshot(self) -> None:
        """Nothing may write meanwhile. It must follow a pass."""
        after, known = self._take_records()

        def take(step: Callable[[], None]) -> None:
            with self._reading() as tree:
                scan, snapshot = scan_tree(tree, known, step), Snapshot(self._root.parent, step)
                self._taken = snapshot, scan, after, known
                _check_readable(scan)
                Changes(tree, snapshot, known, {}, True, goes_on=True).send(scan)

        try:
            await run_locally(take)
        except BaseException:
            self.drop_snapshot()
            raise

    async def send_snapshot(self, channel: Channel, rate: int = 0) -> None:
        """The receiver's root is then an exact and durable copy of the tree as it was."""
        assert self._taken
        snapshot, scan, after, known = self._taken

        def work(line: Line) -> bytes:
            line.send(_offer(scan, after, True, self._account))
            if not isinstance(line.get(), Resume):
                raise MeshError("the copy has changed since the last pass")
            line.put(Start(scan.read_bytes))
            snapshot.send(Outbox(line, rate))
            line.send(End(listed(scan.skipped)))
            return expect(line.get(), Synced).token

        try:
            self._token, self._known, self._is_whole = await run_pass(channel, work), known, True
        finally:
            self.drop_snapshot()

    def drop_snapshot(self) -> None:
        if self._taken:
            self._taken[0].close()
        self._taken = None

    def _take_records(self) -> tuple[bytes, dict[bytes, Record]]:
        """A pass owns them, so one that fails, or lingers on a dead channel, leaves no wrong ones behind."""
        taken = self._token, self._known
        self._token, self._known, self._is_whole = b"", {}, False
        return taken

    @contextlib.contextmanager
    def _reading(self) -> Iterator[Tree]:
        try:
            with self._seen_as(self._root) as tree:
                yield tree
        except OSError as error:
            raise MeshError(f"cannot read {self._root} on the source: {error.strerror}") from error


def _send(
    tree: Tree,
    scan: Scan,
    line: Line,
    outbox: Outbox,
    after: bytes,
    known: dict[bytes, Record],
    final: bool,
    before_snapshot: bool,
) -> None:
    answer = line.get()
    basis: dict[bytes, bytes] = {}
    stale = False
    if not (resumes := after and isinstance(answer, Resume)):
        known.clear()
        survey.take_in(_inventory(line, answer), known, basis)
        stale = bool(after) or len(known) > 1
    if before_snapshot and resumes:
        left = _left_to_a_snapshot(scan, known)
        scan.files = [path for path in scan.files if path not in left]
    # A first full copy does not wait: it takes long enough, and another pass follows it.
    elif not final and (basis or len(known) > 1):
        stale |= _let_settle(tree, list(scan.unsettled), outbox)
    if stale:
        scan = scan_tree(tree, known, outbox.step)
    if final:
        _check_readable(scan)
    line.put(Start(scan.read_bytes))
    Changes(tree, outbox, known, basis, final).send(scan)
    line.send(End(listed(scan.skipped)))


def _check_readable(scan: Scan) -> None:
    if scan.unreadable:
        raise MeshError(f"cannot read on the source: {', '.join(listed(scan.unreadable))}")


def _left_to_a_snapshot(scan: Scan, known: dict[bytes, Record]) -> dict[bytes, int]:
    """With their sizes. One that has a clone is not read while the program waits, so its size does not count."""
    left, room = {}, _MOST_LEFT_BYTES
    for path, size in sorted(scan.unsettled.items(), key=lambda each: each[1]):
        if (cost := 0 if path in known and known[path].clone else size) <= room:
            left[path], room = size, room - cost
    return left


def _write_back(tree: Tree, paths: list[bytes]) -> None:
    """A clone waits for that, and so would the program."""
    for path in paths:
        with contextlib.suppress(OSError), open(tree.open(path), "rb", buffering=0) as file:
            syscalls.write_back(file.fileno(), 0, 0)


def _offer(scan: Scan, after: bytes, final: bool, account: Ids | None) -> Offer:
    user = os.geteuid(), os.getegid()
    sizes = scan.entries, scan.total_bytes, scan.disk_bytes
    return Offer(after, final, *sizes, user, sorted(scan.owners), listed(scan.unreadable), account)


def _inventory(line: Line, message: Message) -> Iterator[Have]:
    size = 0
    while not isinstance(message, Listed):
        have = expect(message, Have)
        size += len(have.path) + len(have.pieces) + 256
        if len(have.pieces) % PIECE.size or size > MAX_INVENTORY_BYTES:
            raise PeerError("the peer's list of what it holds is malformed or too long")
        yield have
        message = line.get()


def _let_settle(tree: Tree, paths: list[bytes], outbox: Outbox) -> bool:
    """Wait while much data is too newly written to be vouched for, or the final pass would read it all again.

    A file that changes meanwhile is not waited for. True if any time was spent.
    """
    if not proof.Prover().trusts(tree.root, os.fstat(tree.root)):
        return False
    started_ns, waited = time.time_ns(), False
    while True:
        waiting, cost = [], 0
        for path in paths:
            outbox.step()
            with contextlib.suppress(OSError):
                parent, name = tree.locate(path)
                status = os.lstat(name, dir_fd=parent)
                if status.st_ctime_ns < started_ns <= time.time_ns() <= proof.settles_at_ns(status):
                    waiting.append(path)
                    cost += data_bytes(status) + _COST_OF_A_FILE_BYTES
        if cost < _WORTH_SETTLING_BYTES:
            return waited
        outbox.sleep(0.05)
        paths, waited = waiting, True
