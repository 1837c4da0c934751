"""The target's side of a move: check, pre-copy, and take the last pass."""

from collections.abc import Container
from dataclasses import dataclass, field
from functools import partial

import trio

from meshctl.agent.disk.space import make_room
from meshctl.agent.local import Local
from meshctl.base.clock import boottime
from meshctl.model.copies import INCOMING
from meshctl.model.errors import MeshError
from meshctl.model.moves import Move, Outcome
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.peer.calls import AwaitSeal, Bye, Fetch, Sealed, SendPass
from meshctl.peer.channel import Channel, dial
from meshctl.runtime.preflight import why_cannot_run
from meshctl.sched.worker.launch import launch_of
from meshctl.transfer.receiver import CannotReceive, PassResult, TreeReceiver

MAX_PRECOPY_PASSES = 5
# Another pass is worth it while the last one sent more than this, and clearly less than the one before.
SMALL_PASS_BYTES = 1 << 20
SHRINKING = 0.8
PROGRESS_EVERY_S = 0.5
# The leader ends a move that stalls, and that cancels the wait.
SEAL_WAIT_S = 7 * 86400.0


@dataclass
class _Inbound:
    receivers: dict[str, TreeReceiver] = field(default_factory=dict)
    sent_bytes: int = 0
    skipped: list[str] = field(default_factory=list)
    beats: int = 0
    beat_at: float = 0.0


class Puller:
    def __init__(self, local: Local) -> None:
        self._local = local
        self._inbound: dict[str, _Inbound] = {}

    def keep_only(self, moves: Container[str]) -> None:
        self._inbound = {id: inbound for id, inbound in self._inbound.items() if id in moves}

    async def pull(self, move: Move) -> None:
        local, doc = self._local, self._local.doc
        inbound = self._inbound.setdefault(move.id, _Inbound())
        inbound.beat_at = trio.current_time()
        if any(name not in doc.programs for name in move.programs) or move.source not in doc.members:
            raise MeshError("a record that the move needs is gone")
        unit = [(doc.programs[doc.instances[id].program], doc.instances[id]) for id in move.instances]
        for program, instance in unit:
            if move.phase == "copying" and (problem := self._why_cannot_run(move, program, instance)):
                raise MeshError(f"{program.name} cannot run on {local.name}: {problem}")
            await self._stage(move, program, instance)
        # A verified copy is never written again: a claim that is still in flight may rest on it.
        wanting = [id for id in move.instances if not ((staged := local.copy(id, INCOMING)) and staged.verified)]
        stateful = [
            each.ident for program, each in unit if each.ident in wanting and program.spec.migrate != "stateless"
        ]
        stopped_at = await self._copy_making_room(move, stateful, inbound)
        for id in wanting if move.phase == "handoff" else ():
            await local.on_shelf(id, partial(local.shelf.mark_verified, id))
        detail = f"sockets, pipes and devices were skipped: {', '.join(inbound.skipped[:5])}" if inbound.skipped else ""
        sent = inbound.sent_bytes
        local.find(
            Outcome(move.id, local.name, "copied", move.programs, detail, sent_bytes=sent, stopped_at=stopped_at)
        )

    def _why_cannot_run(self, move: Move, program: Program, instance: Instance) -> str | None:
        local = self._local
        if refusal := local.keeper.terms.why_not_as(program.spec.user):
            return refusal
        if not instance.wanted(program):
            return None
        # Members on one machine share its ports, so the one that holds these may be the program itself.
        source = local.doc.alive.get(move.source)
        same_machine = source is not None and source.network == local.doc.alive.get(local.name, source).network
        ports = () if same_machine and instance.active else Reservation.of(program.spec).ports
        here = instance.handed_to(local.name, instance.epoch + 1)
        return why_cannot_run(launch_of(program, here, str(local.settings.data_dir)), ports)

    async def _stage(self, move: Move, program: Program, instance: Instance) -> None:
        local, id = self._local, instance.ident
        staged = local.copy(id, INCOMING)
        if staged and staged.move == move.id and staged.intact and staged.lineage == instance.lineage:
            return
        await local.on_shelf(id, partial(local.shelf.stage, id, instance.lineage, instance.epoch + 1, move.id))
        if program.spec.migrate == "stateless":
            await local.on_shelf(id, partial(local.shelf.stage_empty, id, program.spec.user))

    async def _copy_making_room(self, move: Move, ids: list[str], inbound: _Inbound) -> float | None:
        try:
            return await self._copy(move, ids, inbound)
        except CannotReceive as error:
            if not error.short_bytes or not await make_room(self._local, error.short_bytes):
                raise
        return await self._copy(move, ids, inbound)

    async def _copy(self, move: Move, ids: list[str], inbound: _Inbound) -> float | None:
        """Returns when the unit stopped, on this machine's clock."""
        source, stopped_at = self._local.doc.members[move.source], None
        async with dial(source.address, source.fingerprint) as channel:
            await channel.send(Fetch(self._local.identity.secret, move.id))
            if move.phase == "copying":
                await self._precopy(channel, move, ids, inbound)
            else:
                await channel.send(AwaitSeal())
                ago_s = (await channel.receive(Sealed, SEAL_WAIT_S)).stopped_ago_s
                stopped_at = None if ago_s is None else boottime() - ago_s
                results = [await self._pass(channel, move, id, inbound) for id in ids]
                inbound.skipped = [path for result in results for path in result.skipped]
            await channel.send(Bye())
        return stopped_at

    async def _precopy(self, channel: Channel, move: Move, ids: list[str], inbound: _Inbound) -> None:
        before = None
        for _ in range(MAX_PRECOPY_PASSES):
            results = [await self._pass(channel, move, id, inbound) for id in ids]
            sent, total = sum(each.bytes_sent for each in results), sum(each.total_bytes for each in results)
            # A second pass is what lets the last one trust the files that have not changed.
            if total <= SMALL_PASS_BYTES or (before is not None and not SMALL_PASS_BYTES < sent < SHRINKING * before):
                return
            before = sent

    async def _pass(self, channel: Channel, move: Move, id: str, inbound: _Inbound) -> PassResult:
        local, final = self._local, move.phase == "handoff"
        if id not in inbound.receivers:
            kept = [copy for copy in local.copies.get(id, {}).values() if copy.slot != INCOMING and copy.intact]
            basis = local.shelf.state(id, max(kept, key=lambda copy: copy.epoch).slot) if kept else None
            inbound.receivers[id] = TreeReceiver(local.shelf.state(id, INCOMING), basis)
        await channel.send(SendPass(id, final))
        result = await inbound.receivers[id].receive_pass(channel, final, partial(self._progress, move, inbound))
        inbound.sent_bytes += result.bytes_sent
        if not final:
            await local.on_shelf(id)
        return result

    def _progress(self, move: Move, inbound: _Inbound, done: int, total: int) -> None:
        if trio.current_time() - inbound.beat_at >= PROGRESS_EVERY_S:
            inbound.beats, inbound.beat_at = inbound.beats + 1, trio.current_time()
            name = self._local.name
            self._local.find(Outcome(move.id, name, "working", beats=inbound.beats, done_bytes=done, total_bytes=total))
