"""The centre: changes to the document and `now` in, edits and notes out.

The live leader, the simulators and `sched plan` all make this one call. What a Scheduler keeps besides the document
is timers that may restart at a takeover.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from meshctl.model.change import Change
from meshctl.model.edit import Edit
from meshctl.model.notes import Note
from meshctl.sched import pause
from meshctl.sched.catching_up import CatchingUp
from meshctl.sched.groups.tending import Groups
from meshctl.sched.members.failing import end_shunning
from meshctl.sched.members.standings import Standings
from meshctl.sched.moves.forced import push_units, serve_requests
from meshctl.sched.moves.resume import end_unreadable, take_over
from meshctl.sched.moves.verdicts import Verdicts
from meshctl.sched.placement.first import Placer
from meshctl.sched.placement.making_room import RoomMaker, Searches
from meshctl.sched.placement.queue import Queue
from meshctl.sched.placement.recalls import serve_recalls
from meshctl.sched.placement.replacing import handle_losses
from meshctl.sched.placement.reserving import admit, release, roll_out
from meshctl.sched.placement.retention import age_state
from meshctl.sched.placement.retrying import judge_failures
from meshctl.sched.placement.stuck import Stuck
from meshctl.sched.placement.turns import in_fair_turns
from meshctl.sched.placement.unstarted import take_back
from meshctl.sched.standbys.choosing import may_need_others, tend_standbys
from meshctl.sched.tick import Tick
from meshctl.sched.tracker.tracker import Tracker
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.units import anchor_of

SAVE_CLOCK_EVERY_S = 5.0
AGE_STATE_EVERY_S = 30.0


class Scheduler:
    def __init__(self, leader: str) -> None:
        self.view = LeaderView()
        self.faults: list[Exception] = []  # what the last step caught; the other stages and units went on
        self._leader = leader
        self._verdicts, self._standings, self._tracker = Verdicts(), Standings(), Tracker()
        self._stuck, self._searches = Stuck(), Searches(self._tracker.movables)
        self._groups = Groups(self._standings, self._stuck)
        self._catching_up = CatchingUp()
        self._announced = False
        self._warned: set[str] = set()
        self._aged_at = self._listed_at = -math.inf

    def absorb(self, changes: Iterable[Change]) -> None:
        for change in changes:
            self.view.apply(change)

    def step(self, changes: Iterable[Change], now: float) -> list[Edit]:
        """The edits must be committed in order, and the next step must wait until `changes` brings them back."""
        self.absorb(changes)
        tick = Tick(self.view, now)
        self.faults = tick.faults
        try:
            self._decide(tick)
        finally:
            tick.roll_back()
        return tick.edits

    def committed(self, notes: Sequence[Note]) -> None:
        """These are in the store, so what is said only once need not be said again."""
        self._announced |= any(note.kind == "leader" for note in notes)
        self._warned.update(note.text for note in notes if note.kind == "warning")

    def _decide(self, tick: Tick) -> None:
        stages: tuple[Callable[[Tick], None], ...] = (
            *(self._announce, _publish_pending_notes, _time_pause),
            *(end_unreadable, self._verdicts.update, self._standings.update, end_shunning),
            *(self._groups.disband_former, self._settle, self._stuck.explain, self._track, self._age),
            *(Tick.note_changed_reasons, self._warn, self._list_candidates, _save_clock),
        )
        if tick.doc.catch_up.open:
            stages = (self._announce, _publish_pending_notes, self._catching_up.update, self._warn, _save_clock)
        for stage in stages:
            tick.attempt(stage, tick)

    def _announce(self, tick: Tick) -> None:
        if self._announced:
            return
        tick.stage(tick.edit().note("leader", f"{self._leader} leads the mesh", member=self._leader))
        take_over(tick, self._leader)

    def _settle(self, tick: Tick) -> None:
        self._stuck.wake(tick)
        anchors = self._unsettled_anchors()
        self._stuck.forget(anchors)
        for anchor in anchors:
            for name in self.view.unit(anchor):
                tick.attempt(serve_recalls, tick, name, program=name)
                tick.attempt(release, tick, name, program=name)
                tick.attempt(take_back, tick, name, program=name)
        queue = Queue(tick)
        room = RoomMaker(tick, queue, self._searches, self._stuck)
        placer = Placer(tick, queue, room)
        settled: dict[str, None] = {}
        for anchor in in_fair_turns(tick, anchors):
            tick.attempt(self._settle_unit, tick, queue, room, placer, anchor, program=anchor)
            settled[anchor] = None
        serve_requests(tick)
        push_units(tick, room, list(settled))
        room.begin()

    def _settle_unit(self, tick: Tick, queue: Queue, room: RoomMaker, placer: Placer, anchor: str) -> None:
        if anchor in self.view.lockstep:
            self._groups.tend(tick, queue, anchor)
        else:
            handle_losses(tick, anchor, self._standings, room=room)
            admit(tick, queue, anchor)
        placer.place_unit(anchor)
        if self.view.with_standbys:
            tend_standbys(tick, anchor, self._standings)
        for name in self.view.unit(anchor):
            if name not in self.view.lockstep:
                roll_out(tick, name)
            if name in self.view.jobs:
                judge_failures(tick, queue, name)

    def _unsettled_anchors(self) -> list[str]:
        """In turn. A group is looked at in every tick, unless it has never found room."""
        view, programs = self.view, self.view.doc.programs
        stuck = self._stuck.anchors
        groups = {name for name in view.lockstep if name not in stuck or view.doc.replicas_of(name)}
        names = view.unsettled | groups
        if view.doc.arrays:
            names = {name for name in names if view.lines.line_of(name) is None} | view.lines.firsts()
        anchors = {anchor_of(view.doc, name) for name in names if name in programs}
        in_turn = sorted(anchors, key=view.turn)
        view.unsettled.clear()
        return in_turn

    def _track(self, tick: Tick) -> None:
        if tick.doc.members:
            self._tracker.update(tick)

    def _age(self, tick: Tick) -> None:
        if tick.now - self._aged_at >= min(AGE_STATE_EVERY_S, tick.policy.keep_copies_for / 4):
            self._aged_at = tick.now
            age_state(tick)
            # Disks may have got room, or run out of it.
            self.view.with_standbys &= tick.doc.programs.keys()
            self.view.unsettled.update(name for name in self.view.with_standbys if may_need_others(tick.doc, name))

    def _warn(self, tick: Tick) -> None:
        warnings = tick.warnings | {f"{error}; it is skipped" for error in tick.doc.unreadable.values()}
        self._warned &= warnings
        for text in sorted(warnings - self._warned):
            tick.stage(tick.edit().note("warning", text))

    def _list_candidates(self, tick: Tick) -> None:
        stored = tick.doc.candidate_list
        if self._tracker.list_can_wait(stored) and tick.now - self._listed_at < SAVE_CLOCK_EVERY_S:
            return
        if tick.edits or _clock_is_due(tick) or self._tracker.candidate_count != stored.total:
            self._listed_at = tick.now
            if (listing := self._tracker.candidate_list()) != stored:
                tick.stage(tick.edit().overwrite(listing))


def _clock_is_due(tick: Tick) -> bool:
    return tick.now - tick.doc.mesh_time.now >= SAVE_CLOCK_EVERY_S


def _save_clock(tick: Tick) -> None:
    """Any edit saves it, an empty one too."""
    if _clock_is_due(tick) and not tick.edits:
        tick.stage(tick.edit())


def _time_pause(tick: Tick) -> None:
    if edit := pause.keep_time(tick.doc, tick.now):
        tick.stage(edit)


def _publish_pending_notes(tick: Tick) -> None:
    doc = tick.doc
    for notice in sorted(doc.pending_notes.values(), key=lambda each: (doc.revision_of(each.key), each.id)):
        edit = tick.edit().delete(notice.key)
        edit.notes.append(notice.note)
        tick.stage(edit)
