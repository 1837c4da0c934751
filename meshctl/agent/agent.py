"""One member's loops, on whatever machine they are given: a real one, or the fault simulator's."""

import logging
import secrets
from contextlib import suppress
from pathlib import Path

import trio

from meshctl.agent.disk.copies import Copies
from meshctl.agent.disk.locks import Locks
from meshctl.agent.disk.space import Space
from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.disk.watching import watch_state
from meshctl.agent.leader.election import Election
from meshctl.agent.leader.loop import OnTick
from meshctl.agent.machine import Machine
from meshctl.agent.member.bookmark import Bookmark
from meshctl.agent.member.fencing import confirm_fenced
from meshctl.agent.member.load import LoadWatch
from meshctl.agent.member.reporting import Reporter
from meshctl.agent.member.round_trips import report_round_trips
from meshctl.agent.member.session import Session, is_current, join, keep_lease, leave
from meshctl.agent.member.view import View
from meshctl.agent.owner.owner import Owner
from meshctl.agent.owner.yielding import yield_until
from meshctl.agent.retry import Retry
from meshctl.agent.server.answering import Answerer
from meshctl.agent.server.serving import Source
from meshctl.agent.server.state_calls import StateCalls
from meshctl.agent.standby.copies import StandbyCopies
from meshctl.agent.standby.receiving import StandbySide
from meshctl.agent.standby.sending import Parts
from meshctl.agent.standby.syncs import Syncs
from meshctl.agent.supplies.supplier import Supplier
from meshctl.agent.worker.loop import Worker
from meshctl.agent.worker.obtaining import Obtainer
from meshctl.agent.worker.outcomes import Outcomes
from meshctl.agent.worker.performing import Performer
from meshctl.agent.worker.ports import SparePorts
from meshctl.agent.worker.pulling import Puller
from meshctl.model.errors import StoreUnreachable
from meshctl.model.members import SILENT_VERSION, Member, Report
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.behind import has_later_epochs, was_passed_over
from meshctl.sched.worker.reports import joining_report

log = logging.getLogger(__name__)


class Agent:
    """`stay_a_member`, `work` and `serve` run side by side. The view's bell must also ring on the keeper's news."""

    def __init__(self, member: Member, view: View, machine: Machine, on_tick: OnTick = lambda _: None) -> None:
        self.view, self.locks = view, Locks(view.bell)
        self.copies = Copies(view, StateDirs(machine.disk, member.data_dir), machine.clock)
        self.standbys = StandbyCopies(view, machine, self.copies, self.locks)
        self.syncs = Syncs(Parts(view, self.has, machine, self.copies.dirs, self.locks))
        self.owner = Owner(view, machine, member.data_dir)
        self.session: Session | None = None
        self._bookmark = Bookmark(view, machine, member.data_dir)
        self.joined = trio.Event()  # set once the view includes the first join
        self.unpublished: dict[str, str] = {}  # problems of published ports
        self._member, self._machine = member, machine
        self._run = secrets.token_hex(4)
        self._outcomes, self._space = Outcomes(view.bell), Space(view, self.copies, self.locks, machine.clock)
        self._ports = SparePorts(view, machine.network, machine.keeper.spare_port)
        self._obtainer = obtainer = Obtainer(machine.keeper, view.bell)
        self.supplier = Supplier(view, machine, self.copies, self.locks)
        shared = self.copies, self._outcomes, obtainer, self.standbys, self.supplier
        self._puller = Puller(view, machine, self._space, *shared)
        performer = Performer(view, self.has, machine.keeper, self._puller, *shared)
        self._worker = Worker(view, self.has, self.copies, self.locks, self._outcomes, performer)
        self._load = LoadWatch(view, machine, member, self.copies, self._space, self.owner)
        self._election = None if member.cannot_lead else Election(view, machine.clock, on_tick)

    def has(self) -> LocalState:
        return LocalState(
            member=self._member.name,
            data_dir=self._member.data_dir,
            copies=self.copies.by_id,
            processes=self._machine.keeper.processes,
            outcomes=self._outcomes.by_move,
            cleared=self._outcomes.cleared,
            spare_port=self._ports.for_instance,
            sensed=self.owner.sensed,
            claimed=self.owner.claimed,
            allows_user=self._allows_user,
            agent=self._run,
            not_over=self._machine.keeper.running,
            owner_rule=self._member.on_owner,
            sizes=self.view.inventory.sizes,
            sealed_here=self.copies.seals,
            synced=self.copies.synced,
            keeper_syncs=self._machine.keeper.version != SILENT_VERSION,
            store_is_behind=self.view.store_is_behind,
            images=self._obtainer.at_hand,
            hiding=self._machine.keeper.terms.hiding,
            standbys=self.standbys.by_id,
            supplied=self.supplier.at_hand,
            failed_setups=self.supplier.failed,
        )

    async def stay_a_member(self) -> None:
        """Joins, and joins again whenever the session is lost."""
        view, retry = self.view, Retry("join the mesh")
        async with trio.open_nursery() as nursery:
            nursery.start_soon(view.follow)
            nursery.start_soon(self.owner.keep)
            nursery.start_soon(self._bookmark.keep)
            while True:
                session = None
                async with retry:
                    session = await join(view, self._machine, self._member, self._bookmark, self._joining_report)
                if session:
                    self.session = session
                    log.info("%s joined mesh %s at %s", view.member, view.mesh.mesh, view.mesh.store.name)
                    await self._serve_session(session)

    async def leave(self, *, for_good: bool) -> None:
        if self.session:
            await leave(self.view.mesh, self.session, self._machine.site, self._bookmark, for_good=for_good)

    async def work(self) -> None:
        """A member registers first, then reads what it holds, and only then acts."""
        view, machine = self.view, self._machine
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._load.watch)
            await yield_until(view, self.has, machine.keeper, self.joined)
            nursery.start_soon(self._worker.run)
            nursery.start_soon(self.syncs.run)
            nursery.start_soon(self.standbys.clear_away)
            nursery.start_soon(self._puller.forget_ended_moves)
            nursery.start_soon(watch_state, view, self.copies, self.locks)
            nursery.start_soon(report_round_trips, view, machine.sensors)
            nursery.start_soon(self._space.keep_measuring)
            nursery.start_soon(self._space.measure_those_at_rest)

    async def serve(self) -> None:
        """It goes on through a shutdown, as members that are shut down together have their last syncs to take."""
        view, machine = self.view, self._machine
        source = Source(view, self.has, machine, self.copies.dirs, self.syncs)
        state_calls = StateCalls(view, self.has, machine, self.copies, self.locks)
        standby = StandbySide(view, self.has, machine, self.standbys)
        answerer = Answerer(view, Path(self._member.data_dir), source, state_calls, standby, self.supplier.bundles)
        await self.joined.wait()
        async with trio.open_nursery() as nursery:
            nursery.start_soon(source.forget_ended_moves)
            await machine.peers.serve(answerer.answer)

    async def _serve_session(self, session: Session) -> None:
        view, machine = self.view, self._machine
        async with trio.open_nursery() as nursery:

            async def end_with_lease() -> None:
                await keep_lease(view.mesh, session)
                nursery.cancel_scope.cancel()

            nursery.start_soon(end_with_lease)
            nursery.start_soon(confirm_fenced, view, machine.keeper, machine.clock, session)
            nursery.start_soon(self._load.report)
            if not await self._see_own_join(session):
                nursery.cancel_scope.cancel()
                return
            self.joined.set()
            nursery.start_soon(Reporter(view, self.has, self._problems, session, self._bookmark, self.standbys).run)
            if self._election:
                nursery.start_soon(self._election.campaign, session)
            await view.bell.until(lambda: not is_current(view, session, machine.keeper))
            view.store_is_behind |= was_passed_over(view.doc, view.member)
            nursery.cancel_scope.cancel()

    async def _see_own_join(self, session: Session) -> bool:
        """By the record and not by the view's revision, which may be one of a store that has since gone back.

        Returns False if the store has lost the join. It may have kept the lease, and then nothing else would tell.
        """
        view, key = self.view, self._member.key
        while view.doc.revision_of(key) != session.revision:
            with trio.move_on_after(session.lease_s):
                await view.bell.until(lambda: view.doc.revision_of(key) == session.revision)
                break
            with suppress(StoreUnreachable):
                if (await view.mesh.read_keys([key])).revision_of(key) != session.revision:
                    return False
        if session.found_behind:
            view.store_is_behind = False
            view.bell.ring()
        elif not (self.joined.is_set() or view.doc.catch_up.open) and has_later_epochs(view.doc, self.has()):
            view.find_store_behind()
        return True

    def _problems(self) -> dict[str, str]:
        return self.unpublished | self._worker.problems | self.syncs.problems

    def _joining_report(self, stored: Report | None) -> Report:
        return joining_report(self.has(), stored)

    def _allows_user(self, user: str | None) -> bool:
        return self._machine.keeper.terms.why_not_as(user) is None
