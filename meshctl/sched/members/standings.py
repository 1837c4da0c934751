"""Whether each member is up, heard from, and busy."""

from collections import defaultdict

from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.members import LOAD_STALE_S, Alive, Load, Marks, Member, Standing
from meshctl.model.quantities import format_duration
from meshctl.sched.members.owner_busy import FREE, Latch, Sensed, rule_of, with_rule
from meshctl.sched.tick import Tick


class Standings:
    def __init__(self) -> None:
        self._latches: defaultdict[str, Latch] = defaultdict(Latch)
        self._heard: dict[str, tuple[int, float]] = {}
        self._absent: dict[str, tuple[int, float]] = {}
        self._due: set[str] = set()  # the others stand as they do until one of their records changes, or goes stale

    def absent_for(self, member: str, now: float) -> float:
        """How long this leader has itself seen the member down, without its having joined again."""
        return now - self._absent[member][1] if member in self._absent else 0.0

    def update(self, tick: Tick) -> None:
        view, known = tick.view, tick.view.table.slot
        stale = {name for name, (_, at) in self._heard.items() if tick.now - at > LOAD_STALE_S}
        self._due |= view.restated | (stale - view.silent)
        view.restated.clear()
        for name in sorted(self._due):
            if name not in known:
                self._forget(name)
            elif self._update(tick, tick.doc.members[name]):
                self._due.remove(name)

    def _forget(self, name: str) -> None:
        self._due.remove(name)
        for timers in (self._latches, self._heard, self._absent):
            timers.pop(name, None)

    def _update(self, tick: Tick, member: Member) -> bool:
        """Returns whether it is settled: nothing was to be written, and neither its latch nor a claim is timed."""
        doc, name = tick.doc, member.name
        up = doc.is_up(name)
        if up:
            self._absent.pop(name, None)
        else:
            _restart_on_change(self._absent, name, doc.revision_of(member.key), tick.now)
        heard_at = _restart_on_change(self._heard, name, doc.revision_of(Load.key_of(name)), tick.now)
        silent = tick.now - heard_at > LOAD_STALE_S
        tick.view.set_silent(name, silent)
        old = doc.standings.get(name) or Standing(name)
        if up and not silent and (load := doc.loads.get(name)):
            before = Sensed(old.sensed, old.by_pressure) if old.sensed else FREE
            sensed = self._latches[name].step(before, load, member.cpu, tick.policy, tick.now)
            # The member holds its guests back by its own latch, which outlasts takeovers and outages.
            if sensed.reason is None and (report := doc.reports.get(name)) and report.sensed:
                sensed = before if before.reason else Sensed(report.sensed)
        else:
            self._latches.pop(name, None)
            sensed = FREE
        marks = doc.marks.get(name)
        if up != old.up or sensed.reason != old.sensed or old.claim or (marks and marks.claim):
            _record(tick, old, replace(old, up=up, sensed=sensed.reason, by_pressure=sensed.by_pressure))
            return False
        return name not in self._latches or not self._latches[name].is_running


def _restart_on_change(timers: dict[str, tuple[int, float]], name: str, revision: int, now: float) -> float:
    timer = timers.get(name)
    if timer is None or timer[0] != revision:
        timer = timers[name] = (revision, now)
    return timer[1]


def _record(tick: Tick, old: Standing, new: Standing) -> None:
    edit, name = Edit(tick.doc), new.name
    new = _with_claim(edit, new, tick.doc.marks_of(name), tick.now)
    if new == old and not edit:
        return
    if new.up != old.up:
        edit.note("member_up" if new.up else "member_down", f"{name} is {'up' if new.up else 'down'}", member=name)
    rule = rule_of(tick.doc, name)
    if new.claim and new.claim != old.claim:
        span = "" if new.claim_until is None else f" for {format_duration(new.claim_until - tick.now)}"
        edit.note("busy", with_rule(f"{name} is busy: its owner has claimed it{span}", name, rule), member=name)
    elif not new.claim and new.sensed and (old.claim or not old.sensed):
        edit.note("busy", with_rule(f"{name} is busy: {new.sensed}", name, rule), member=name)
    elif (old.claim or old.sensed) and not (new.claim or new.sensed) and new.up:
        stale = f"{name} no longer counts as busy, as its load is stale; it takes no new work until it reports"
        edit.note("free", stale if name in tick.view.silent else f"{name} is free again", member=name)
    tick.stage(edit.overwrite(new).expect(Member.key_of(name), Alive.key_of(name)))


def _with_claim(edit: Edit, standing: Standing, marks: Marks, now: float) -> Standing:
    """Operators write a duration; the leader turns it into mesh time, and lifts the claim when that comes.

    With roles only the member itself may lift it, which it does by its own clock.
    """
    claim = marks.claim
    if claim and claim.id != standing.claim:
        return replace(standing, claim=claim.id, claim_until=None if claim.for_s is None else now + claim.for_s)
    if claim and (standing.claim_until is None or now < standing.claim_until or edit.doc.has_roles):
        return standing
    if claim:
        edit.put(replace(marks, claim=None))
    return replace(standing, claim=None, claim_until=None)
