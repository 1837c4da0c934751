"""The sending side of a copy. It remembers what the receiver holds, so a later pass is one stream of changes."""

import contextlib
import os
import stat
import time
from pathlib import Path

from meshctl.base.accounts import Ids
from meshctl.model.errors import MeshError
from meshctl.peer.channel import Channel, PeerError
from meshctl.transfer import proof
from meshctl.transfer.changes import Changes
from meshctl.transfer.line import Line, expect, run_pass
from meshctl.transfer.messages import End, Have, Listed, Message, Offer, Resume, Start, Synced
from meshctl.transfer.outbox import Outbox
from meshctl.transfer.pieces import PIECE
from meshctl.transfer.scan import Record, Scan, data_bytes, listed, scan_tree
from meshctl.transfer.tree import Tree

MAX_INVENTORY_BYTES = 2 << 30
_WORTH_SETTLING_BYTES = 8 << 20
_COST_OF_A_FILE_BYTES = 64 << 10  # Opening a file takes about as long as hashing this much.


class TreeSender:
    def __init__(self, root: Path, account: Ids | None = None) -> None:
        """`account` is that of the program's user."""
        self._root, self._account = root, account
        self._token = b""  # Names the pass after which `_known` was true.
        self._known: dict[bytes, Record] = {}

    async def send_pass(self, channel: Channel, final: bool, rate: int = 0) -> None:
        """Returns once the receiver has synced. `rate` is in bytes a second. Failure ends the channel."""
        # The pass owns the records, so one that fails, or lingers on a dead channel, leaves no wrong ones behind.
        after, known = self._token, self._known
        self._token, self._known = b"", {}

        def work(line: Line) -> bytes:
            try:
                with Tree(self._root) as tree:
                    _send(tree, line, Outbox(line, rate), after, known, final, self._account)
            except OSError as error:
                raise MeshError(f"cannot read {self._root} on the source: {error.strerror}") from error
            return expect(line.get(), Synced).token

        if token := await run_pass(channel, work):
            self._token, self._known = token, known


def _send(
    tree: Tree, line: Line, outbox: Outbox, after: bytes, known: dict[bytes, Record], final: bool, account: Ids | None
) -> None:
    scan = scan_tree(tree, known, outbox.step)
    line.send(_offer(scan, after, final, account))
    answer = line.get()
    basis: dict[bytes, bytes] = {}
    stale = False
    if not (after and isinstance(answer, Resume)):
        known.clear()
        _read_inventory(line, answer, known, basis)
        stale = bool(after) or len(known) > 1
    # A first full copy does not wait: it takes long enough, and another pass follows it.
    if not final and (basis or len(known) > 1):
        stale |= _let_settle(tree, scan.unsettled, outbox)
    if stale:
        scan = scan_tree(tree, known, outbox.step)
    if final and scan.unreadable:
        raise MeshError(f"cannot read on the source: {', '.join(listed(scan.unreadable))}")
    line.put(Start(scan.read_bytes))
    Changes(tree, outbox, known, basis, final).send(scan)
    line.send(End(listed(scan.skipped)))


def _offer(scan: Scan, after: bytes, final: bool, account: Ids | None) -> Offer:
    user = os.geteuid(), os.getegid()
    sizes = scan.entries, scan.total_bytes, scan.disk_bytes
    return Offer(after, final, *sizes, user, sorted(scan.owners), listed(scan.unreadable), account)


def _read_inventory(line: Line, message: Message, known: dict[bytes, Record], basis: dict[bytes, bytes]) -> None:
    parts: list[bytes] = []
    size = 0
    while not isinstance(message, Listed):
        have, message = expect(message, Have), line.get()
        size += len(have.path) + len(have.pieces) + 256
        if len(have.pieces) % PIECE.size or size > MAX_INVENTORY_BYTES:
            raise PeerError("the peer's list of what it holds is malformed or too long")
        parts.append(have.pieces)
        if isinstance(message, Have) and (message.path, message.in_basis) == (have.path, have.in_basis):
            continue
        if have.in_basis:
            basis[have.path] = b"".join(parts)
        else:
            known[have.path] = Record(have.kind, b"".join(parts))
        parts.clear()
    known[b""] = Record(stat.S_IFDIR)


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
