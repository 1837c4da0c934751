"""The target's side of a move: check, pre-copy, and take the last pass."""

from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from functools import partial

import trio
from msgspec.structs import replace

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.space import Space
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.agent.standby.copies import StandbyCopies
from meshctl.agent.supplies.supplier import Supplier
from meshctl.agent.worker.obtaining import Obtainer
from meshctl.agent.worker.outcomes import Outcomes
from meshctl.model.copies import INCOMING
from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Spent
from meshctl.model.programs import Instance, Program, Reservation, program_of
from meshctl.peer.calls import AwaitSeal, Bye, Done, Fetch, Sealed, SendPass, TakeCheckpoint
from meshctl.runtime.keeper.memory.needs import why_cpu_differs
from meshctl.runtime.keeper.wire import LONGEST_CHECKPOINT_S
from meshctl.sched.worker.hardware import equipped
from meshctl.sched.worker.images import obtaining
from meshctl.sched.worker.launch import launch_of
from meshctl.sched.worker.trust import why_not_run_on, why_not_take_from
from meshctl.transfer.peers import Connection, Receiver
from meshctl.transfer.receiver import CannotReceive, PassResult

MAX_PRECOPY_PASSES = 5
# Another pass is worth it while the last one sent more than this, and clearly less than the one before.
SMALL_PASS_BYTES = 1 << 20
SHRINKING = 0.8
PROGRESS_EVERY_S = 0.5
# The leader ends a move that stalls, and that cancels the wait.
SEAL_WAIT_S = 7 * 86400.0


@dataclass
class _Inbound:
    receivers: dict[str, Receiver] = field(default_factory=dict)
    sent_bytes: int = 0
    skipped: list[str] = field(default_factory=list)
    spent: dict[str, Spent] = field(default_factory=dict)
    beats: int = 0
    beat_at: float = 0.0


def _why_cpu_differs(doc: Document, move: Move) -> str | None:
    if move.returning:  # it may never have run on the source; its checkpoint says what it needs
        return None
    source, target = (doc.members.get(name) for name in (move.source, move.target))
    return why_cpu_differs(source.cpu_features or (), target.cpu_features or ()) if source and target else None


class Puller:
    def __init__(
        self,
        view: View,
        machine: Machine,
        space: Space,
        copies: Copies,
        outcomes: Outcomes,
        obtainer: Obtainer,
        standbys: StandbyCopies,
        supplier: Supplier,
    ) -> None:
        self._view, self._machine, self._copies, self._space, self._outcomes = view, machine, copies, space, outcomes
        self._obtainer, self._standbys, self._supplier = obtainer, standbys, supplier
        self._inbound: dict[str, _Inbound] = {}

    async def forget_ended_moves(self) -> None:
        moves = self._view.doc.moves
        while True:
            await self._view.bell.until(lambda: self._inbound.keys() - moves.keys())
            self._inbound = {id: inbound for id, inbound in self._inbound.items() if id in moves}

    async def pull(self, move: Move) -> None:
        name, doc, copies = self._view.member, self._view.doc, self._copies
        inbound = self._inbound.setdefault(move.id, _Inbound())
        inbound.beat_at = trio.current_time()
        unit = doc.unit_in(move)
        if why := why_not_take_from(doc, move.programs, move.source):
            raise MeshError(why)
        for program, instance in unit:
            if move.phase == "copying" and (problem := await self._why_cannot_run(move, program, instance, inbound)):
                raise MeshError(f"{program.name} cannot run on {name}: {problem}")
            await self._stage(move, program, instance, inbound)
        # A verified copy is never written again: a claim that is still in flight may rest on it.
        wanting = [id for id in move.instances if not ((staged := copies.find(id, INCOMING)) and staged.verified)]
        stateful = [
            each.ident for program, each in unit if each.ident in wanting and program.spec.migrate != "stateless"
        ]
        stopped_at = await self._copy_making_room(move, stateful, inbound)
        for program, instance in unit:
            if program.spec.keeps_memory and (problem := await self._why_cannot_resume(move, program, instance)):
                raise MeshError(f"{program.name} cannot be resumed on {name}: {problem}")
        for id in wanting if move.phase == "handoff" else ():
            await copies.change(id, partial(copies.dirs.mark_verified, id))
        detail = f"sockets, pipes and devices were skipped: {', '.join(inbound.skipped[:5])}" if inbound.skipped else ""
        copied = Outcome(move.id, name, "copied", move.programs, detail, sent_bytes=inbound.sent_bytes)
        self._outcomes.add(replace(copied, stopped_at=stopped_at, spent=inbound.spent))

    async def _why_cannot_run(self, move: Move, program: Program, instance: Instance, inbound: _Inbound) -> str | None:
        name, doc, keeper = self._view.member, self._view.doc, self._machine.keeper
        if refusal := keeper.terms.why_not_as(program.spec.user) or why_not_run_on(doc, program.name, name):
            return refusal
        if not instance.wanted(program):
            return None
        if program.spec.keeps_memory and instance.active and (why := _why_cpu_differs(doc, move)):
            return why
        # Members on one machine share its ports, so the one that holds these may be the program itself.
        source = doc.alive.get(move.source)
        same_machine = source is not None and source.network == doc.alive.get(name, source).network
        ports = () if same_machine and instance.active else Reservation.of(program.spec).ports
        here = instance.handed_to(name, doc.next_epoch(instance))
        here = replace(here, allocation=move.on_target.get(here.ident), active=True)
        wanted, on_progress = obtaining(program, instance), partial(self._progress, move, inbound, 0, 0)
        try:
            image = await self._obtainer.obtain(wanted, on_progress) if wanted else None
            setup_dir = await self._supplier.obtain(program, here, on_progress)
        except MeshError as error:
            return str(error)
        launch = launch_of(doc.with_env(program), here, self._copies.dirs.data_dir, image, setup_dir)
        return await keeper.why_cannot_run(equipped(launch, doc, here), ports)

    async def _why_cannot_resume(self, move: Move, program: Program, instance: Instance) -> str | None:
        """One that goes back is taken as it is, as it has nowhere else to go."""
        if move.returning or not instance.wanted(program):
            return None
        dirs, setup_dir = self._copies.dirs, await self._supplier.obtain(program, instance, lambda: None)
        launch = launch_of(program, instance, dirs.data_dir, None, setup_dir)
        return await self._machine.keeper.why_cannot_resume(launch, dirs.state(instance.ident, INCOMING))

    async def _stage(self, move: Move, program: Program, instance: Instance, inbound: _Inbound) -> None:
        copies, id = self._copies, instance.ident
        staged = copies.find(id, INCOMING)
        if staged and staged.move == move.id and staged.intact and staged.lineage == instance.lineage:
            return
        epoch = self._view.doc.next_epoch(instance)
        if receiver := await self._standbys.lend(id):
            receiver.follow(copies.dirs.state(id, INCOMING), None)
            inbound.receivers[id] = receiver
        await copies.change(id, partial(copies.dirs.stage, id, instance.lineage, epoch, move.id))
        if program.spec.migrate == "stateless":
            await copies.change(id, partial(copies.dirs.stage_empty, id, program.spec.user))

    async def _copy_making_room(self, move: Move, ids: list[str], inbound: _Inbound) -> float | None:
        try:
            return await self._copy(move, ids, inbound)
        except CannotReceive as error:
            if not error.short_bytes or not await self._space.make_room(error.short_bytes):
                raise
        return await self._copy(move, ids, inbound)

    async def _copy(self, move: Move, ids: list[str], inbound: _Inbound) -> float | None:
        """Returns when the unit stopped, on this machine's clock."""
        source, peers, stopped_at = self._view.peer(move.source), self._machine.peers, None
        async with self._while_trusted(move), peers.dial(source.address, source.fingerprint) as channel:
            await channel.send(Fetch(peers.secret, move.id))
            if move.phase == "copying":
                await self._precopy(channel, move, ids, inbound)
            else:
                await channel.send(AwaitSeal())
                sealed = await channel.receive(Sealed, SEAL_WAIT_S)
                ago_s, inbound.spent = sealed.stopped_ago_s, sealed.spent
                stopped_at = None if ago_s is None else self._machine.clock.boottime() - ago_s
                results = [await self._pass(channel, move, id, inbound) for id in ids]
                inbound.skipped = [path for result in results for path in result.skipped]
            await channel.send(Bye())
        return stopped_at

    def _while_trusted(self, move: Move) -> AbstractAsyncContextManager[None]:
        def is_trusted() -> bool:
            return not why_not_take_from(self._view.doc, move.programs, move.source)

        otherwise = f"{move.source} may no longer hold it"
        return self._view.only_while(is_trusted, otherwise) if self._view.doc.has_roles else nullcontext()

    async def _precopy(self, channel: Connection, move: Move, ids: list[str], inbound: _Inbound) -> None:
        for id in ids:
            if (program := self._view.doc.programs.get(program_of(id))) and program.spec.keeps_memory:
                await self._have_checkpoint_taken(channel, move, id, inbound)
        before = None
        for _ in range(MAX_PRECOPY_PASSES):
            results = [await self._pass(channel, move, id, inbound) for id in ids]
            sent, total = sum(each.bytes_sent for each in results), sum(each.total_bytes for each in results)
            # A second pass is what lets the last one trust the files that have not changed.
            if total <= SMALL_PASS_BYTES or (before is not None and not SMALL_PASS_BYTES < sent < SHRINKING * before):
                return
            before = sent

    async def _have_checkpoint_taken(self, channel: Connection, move: Move, id: str, inbound: _Inbound) -> None:
        async def show_progress() -> None:
            while True:
                await trio.sleep(PROGRESS_EVERY_S)
                self._progress(move, inbound, 0, 0)

        await channel.send(TakeCheckpoint(id))
        async with trio.open_nursery() as nursery:
            nursery.start_soon(show_progress)
            await channel.receive(Done, LONGEST_CHECKPOINT_S)
            nursery.cancel_scope.cancel()

    async def _pass(self, channel: Connection, move: Move, id: str, inbound: _Inbound) -> PassResult:
        copies, final = self._copies, move.phase == "handoff"
        if id not in inbound.receivers:
            basis = copies.newest_state(id)
            account = self._view.account_of(id)
            inbound.receivers[id] = self._machine.peers.receiver(
                copies.dirs.state(id, INCOMING), basis, account=account
            )
        await channel.send(SendPass(id, final))
        result = await inbound.receivers[id].receive_pass(channel, final, partial(self._progress, move, inbound))
        inbound.sent_bytes += result.bytes_sent
        if not final:
            await copies.read_again(id)
        return result

    def _progress(self, move: Move, inbound: _Inbound, done: int, total: int) -> None:
        if trio.current_time() - inbound.beat_at >= PROGRESS_EVERY_S:
            inbound.beats, inbound.beat_at = inbound.beats + 1, trio.current_time()
            name = self._view.member
            self._outcomes.add(
                Outcome(move.id, name, "working", beats=inbound.beats, done_bytes=done, total_bytes=total)
            )
