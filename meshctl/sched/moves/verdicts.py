"""What becomes of each move in flight. Before the claim any trouble aborts; after it the target stays the holder."""

from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.moves import Move, Outcome
from meshctl.model.quantities import format_duration, format_size
from meshctl.sched.moves.start import add_move, describe
from meshctl.sched.score.filter import FAILED_THERE_S
from meshctl.sched.tick import Tick, member_keys
from meshctl.sched.tracker import timers


class Verdicts:
    def __init__(self) -> None:
        self._progress: dict[str, tuple[tuple[int, ...], float]] = {}

    def update(self, tick: Tick) -> None:
        moves = tick.doc.moves
        self._progress = {id: progress for id, progress in self._progress.items() if id in moves}
        for _, move in sorted(moves.items()):
            stall = self._stall(tick, move)
            (_after_claim if move.phase == "starting" else _before_claim)(tick, move, stall)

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


def _before_claim(tick: Tick, move: Move, stall: str | None) -> None:
    source, target = (tick.doc.outcome_of(move, member) for member in (move.source, move.target))
    if source and source.stage == "postponed":
        _abort(tick, move, f"put off: {source.detail}", setback=True)
    elif source and source.stage == "failed":
        _abort(tick, move, source.detail, setback=True)
    elif target and target.stage == "failed":
        _abort(tick, move, target.detail, setback=True, blame_target=True)
    elif cause := _abort_reason(tick, move, move.source, move.target) or _target_unavailable(tick, move):
        _abort(tick, move, cause)
    elif move.phase == "copying" and _covers(target, move, "copied"):
        tick.stage(tick.edit().put(replace(move, phase="handoff")).expect(*member_keys(move.target)))
    elif stall:
        _abort(tick, move, stall, setback=True, blame_target=True)


def _after_claim(tick: Tick, move: Move, stall: str | None) -> None:
    outcome = tick.doc.outcome_of(move, move.target)
    if outcome and _covers(outcome, move, "ready"):
        _done(tick, move, outcome)
    elif outcome and outcome.stage == "unready":
        _not_ready(tick, move, outcome.detail)
    elif cause := _abort_reason(tick, move, move.target) or stall:
        tick.stage(_failed(tick, move, f"{cause}; {move.target} holds its newest state", setback=bool(stall)))


def _covers(outcome: Outcome | None, move: Move, stage: str) -> bool:
    return outcome is not None and outcome.stage == stage and set(outcome.programs) >= set(move.programs)


def _abort_reason(tick: Tick, move: Move, *members: str) -> str | None:
    doc = tick.doc
    for member in members:
        if not doc.is_up(member):
            return f"{member} is down"
    for name, id in zip(move.programs, move.instances, strict=True):
        if name not in doc.programs or id not in doc.instances:
            return f"a record of {name} cannot be read"
        if not doc.programs[name].declares(move.index):
            return f"{name} was removed"
    return None


def _target_unavailable(tick: Tick, move: Move) -> str | None:
    """Nothing has been stopped yet, so it costs little to leave a target alone that is no longer free."""
    if move.phase != "copying" or move.returning:
        return None
    if tick.doc.marks_of(move.target).cordoned:
        return f"{move.target} was cordoned"
    return f"{move.target} became busy" if tick.doc.busy_reason(move.target) else None


def _abort(tick: Tick, move: Move, cause: str, *, setback: bool = False, blame_target: bool = False) -> None:
    tick.stage(_failed(tick, move, f"{cause}; it stays on {move.source}", setback=setback, blame_target=blame_target))


def _not_ready(tick: Tick, move: Move, cause: str) -> None:
    can_return = not move.returning and not _abort_reason(tick, move, move.source, move.target)
    then = f"it goes back to {move.source}" if can_return else f"it stays on {move.target}"
    edit = _failed(tick, move, f"{cause}; {then}", setback=True, blame_target=True)
    if can_return:
        why = f"it did not become ready on {move.target}"
        back = Move(f"{move.id}-back", move.programs, move.index, move.target, move.source, "copying", True, why, True)
        add_move(tick, edit, replace(back, on_source=move.on_target, on_target=move.on_source))
    tick.stage(edit)


def _failed(tick: Tick, move: Move, cause: str, *, setback: bool, blame_target: bool = False) -> Edit:
    edit = tick.edit().end_move(move)
    text = f"the move of {describe(tick, move.programs, move.index)} to {move.target} failed: {cause}"
    tick.happened(edit, "move_failed", text, move.programs, move.target, move.id)
    for name in move.programs if setback else ():
        history = tick.doc.history_of(name)
        failed_on = {member: at for member, at in history.failed_on.items() if tick.now - at < FAILED_THERE_S}
        if blame_target:
            failed_on[move.target] = tick.now
        until = timers.backoff_after_setback(history, tick.now)
        tick.remember(edit, name, setbacks=history.setbacks + 1, backoff_until=until, failed_on=failed_on)
    return edit


def _done(tick: Tick, move: Move, outcome: Outcome) -> None:
    edit = tick.edit().end_move(move)
    figures = [f"{format_size(outcome.sent_bytes)} sent"]
    if outcome.gap_s is not None:
        figures.append(f"down for {outcome.gap_s * 1000:.0f} ms")
    text = f"{describe(tick, move.programs, move.index)} moved from {move.source} to {move.target}"
    text += f" ({', '.join(figures)}): {move.why}" + (f"; {outcome.detail}" if outcome.detail else "")
    tick.happened(edit, "move_done", text, move.programs, move.target, move.id)
    edit.notes[-1] = replace(edit.notes[-1], sent_bytes=outcome.sent_bytes, gap_s=outcome.gap_s)
    for name in () if move.returning else move.programs:
        tick.remember(edit, name, setbacks=0, backoff_until=None)
    tick.stage(edit)
