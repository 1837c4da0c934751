"""The leader's steps in `phases.TRANSITIONS`: what has happened to each move in flight, and what follows from it."""

from collections.abc import Iterator

from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.moves import Move
from meshctl.model.quantities import format_duration, format_size
from meshctl.sched.members.owner_busy import why_busy
from meshctl.sched.moves import setbacks
from meshctl.sched.moves.phases import Event, Verdict, advanced, transition
from meshctl.sched.moves.start import add_move, describe
from meshctl.sched.tick import Tick, member_keys

# After these the unit backs off. The others are no sign that another try would fail.
_SETBACKS = (Event.PUT_OFF, Event.SOURCE_FAILED, Event.TARGET_FAILED, Event.UNREADY, Event.STALLED)


class Verdicts:
    def __init__(self) -> None:
        self._progress: dict[str, tuple[tuple[int, ...], float]] = {}

    def update(self, tick: Tick) -> None:
        moves = tick.doc.moves
        self._progress = {id: progress for id, progress in self._progress.items() if id in moves}
        for _, move in sorted(moves.items()):
            tick.attempt(self._judge, tick, move)

    def _judge(self, tick: Tick, move: Move) -> None:
        events = dict([*_said(tick, move), *_found(tick, move)])
        if stall := self._stall(tick, move):
            events[Event.STALLED] = stall
        if (row := transition(move, "leader", *events)) is None:
            return
        if not isinstance(row.next, Verdict):
            tick.stage(tick.edit().put(advanced(move, "leader", row.event)).expect(*member_keys(move.target)))
        elif row.next == Verdict.DONE:
            _done(tick, move)
        elif row.event == Event.UNREADY:
            _not_ready(tick, move, events[row.event])
        else:
            aborted = row.next == Verdict.ABORTED
            then = f"it stays on {move.source}" if aborted else f"{move.target} holds its newest state"
            tick.stage(_failed(tick, move, row.event, f"{events[row.event]}; {then}"))

    def _stall(self, tick: Tick, move: Move) -> str | None:
        revisions = tuple(tick.doc.revision_of(key) for key in (move.key, *move.outcome_keys))
        seen, since = self._progress.get(move.id, ((), 0.0))
        if seen != revisions:
            since = tick.now
            self._progress[move.id] = (revisions, since)
        if tick.now - since <= tick.policy.move_timeout + _rightful_wait(tick, move):
            return None
        return f"no progress in phase {move.phase} for {format_duration(round(tick.now - since))}"


def _rightful_wait(tick: Tick, move: Move) -> float:
    specs = [program.spec for name in move.programs if (program := tick.doc.programs.get(name))]
    if move.phase == "handoff":  # each hook may take as long as the stop
        return sum(spec.stop_timeout * (1 + bool(spec.can_move) + bool(spec.before_stop)) for spec in specs)
    return sum(spec.ready_timeout for spec in specs) if move.phase == "starting" else 0.0


def _said(tick: Tick, move: Move) -> Iterator[tuple[Event, str]]:
    """By the two ends."""
    source, target = (tick.doc.outcome_of(move, member) for member in (move.source, move.target))
    if source and source.stage == "postponed":
        yield Event.PUT_OFF, f"put off: {source.detail}"
    elif source and source.stage == "failed":
        yield Event.SOURCE_FAILED, source.detail
    if target and target.stage == "failed":
        yield Event.SOURCE_FAILED if target.by_source else Event.TARGET_FAILED, target.detail
    elif target and target.stage == "unready":
        yield Event.UNREADY, target.detail
    elif target and target.stage in ("copied", "ready") and set(target.programs) >= set(move.programs):
        yield Event.COPIED if target.stage == "copied" else Event.READY, ""


def _found(tick: Tick, move: Move) -> Iterator[tuple[Event, str]]:
    """By the leader itself."""
    doc = tick.doc
    for event, member in ((Event.SOURCE_DOWN, move.source), (Event.TARGET_DOWN, move.target)):
        if not doc.is_up(member):
            yield event, f"{member} is down"
    if gone := _why_gone(tick, move):
        yield Event.UNIT_GONE, gone
    if error := tick.edit().expect(*member_keys(move.target)).unreadable():
        yield Event.TARGET_UNREADABLE, error
    if fault := doc.disk_fault_of(move.target):
        yield Event.TARGET_CLOSED, f"the disk of {move.target} is {fault}"
    if move.returning:  # it has nowhere else to go
        return
    if doc.marks_of(move.target).cordoned:
        yield Event.TARGET_CLOSED, f"{move.target} was cordoned"
    elif why_busy(doc, move.target):
        yield Event.TARGET_CLOSED, f"{move.target} became busy"


def _why_gone(tick: Tick, move: Move) -> str | None:
    doc = tick.doc
    for name, id in zip(move.programs, move.instances, strict=True):
        if name not in doc.programs or id not in doc.instances:
            return f"a record of {name} cannot be read"
        if not doc.programs[name].declares(move.index):
            return f"{name} was removed"
    return None


def _not_ready(tick: Tick, move: Move, cause: str) -> None:
    ends = (move.source, move.target)
    unreadable = tick.edit().expect(*(key for member in ends for key in member_keys(member))).unreadable()
    can_return = not move.returning and all(map(tick.doc.is_up, ends)) and not (unreadable or _why_gone(tick, move))
    then = f"it goes back to {move.source}" if can_return else f"it stays on {move.target}"
    if _changes_path(tick, move):
        then += "; its state has another path there, so if it stores that path, set state_path"
    edit = _failed(tick, move, Event.UNREADY, f"{cause}; {then}")
    if can_return:
        why = f"it did not become ready on {move.target}"
        back = Move(f"{move.id}-back", move.programs, move.index, move.target, move.source, "copying", True, why, True)
        add_move(tick, edit, replace(back, on_source=move.on_target, on_target=move.on_source))
    tick.stage(edit)


def _changes_path(tick: Tick, move: Move) -> bool:
    doc = tick.doc
    folders = {doc.members[name].data_dir for name in (move.source, move.target) if name in doc.members}
    follows = any(doc.programs[name].spec.path_follows_member for name in move.programs if name in doc.programs)
    return follows and len(folders) > 1 and not move.returning


def _failed(tick: Tick, move: Move, event: Event, cause: str) -> Edit:
    edit = tick.edit().end_move(move)
    text = f"the move of {describe(tick, move.programs, move.index)} to {move.target} failed: {cause}"
    blamed = move.target if _is_targets_fault(tick, move, event) else None
    starts = setbacks.failed_starts(tick.doc, move.programs, move.target) + 1 if event == Event.UNREADY else 0
    if starts >= setbacks.MOST_FAILED_STARTS:
        text += f"; after {starts} failed starts it is not sent to {move.target} again, until its spec changes, "
        text += f"{move.target} joins again or an operator moves it there"
    for name in move.programs if event in _SETBACKS else ():
        edit.overwrite(setbacks.after_failure(tick.doc, name, tick.now, blamed, starts))
    tick.happened(edit, "move_failed", text, move.programs, move.target, move.id)
    return edit


def _is_targets_fault(tick: Tick, move: Move, event: Event) -> bool:
    if event != Event.STALLED:
        return event in (Event.TARGET_FAILED, Event.UNREADY)
    return move.phase != "starting" and not _waits_for_source(tick, move)


def _waits_for_source(tick: Tick, move: Move) -> bool:
    """Its agent has gone silent, or it has yet to stop the unit."""
    processes = (tick.doc.process_of(tick.doc.instances[id]) for id in move.instances)
    still_runs = move.phase == "handoff" and any(process and not process.over for process in processes)
    return still_runs or move.source in tick.view.silent


def _done(tick: Tick, move: Move) -> None:
    edit, outcome = tick.edit().end_move(move), tick.doc.outcome_of(move, move.target)
    assert outcome is not None
    figures = [f"{format_size(outcome.sent_bytes)} sent"]
    if outcome.gap_s is not None:
        figures.append(f"down for {outcome.gap_s * 1000:.0f} ms")
    text = f"{describe(tick, move.programs, move.index)} moved from {move.source} to {move.target}"
    text += f" ({', '.join(figures)}): {move.why}" + (f"; {outcome.detail}" if outcome.detail else "")
    if _changes_path(tick, move):
        text += "; its state has a new path"
    for name in () if move.returning else move.programs:
        edit.overwrite(setbacks.after_success(tick.doc.history_of(name), move.target))
    tick.happened(edit, "move_done", text, move.programs, move.target, move.id)
    edit.notes[-1] = replace(edit.notes[-1], sent_bytes=outcome.sent_bytes, gap_s=outcome.gap_s)
    tick.stage(edit)
