"""This member's part in a move, beyond stopping and starting the instances."""

from msgspec.structs import replace

from meshctl.model.copies import INCOMING
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.moves import Move, Outcome
from meshctl.sched.worker.acknowledge import claim, should_run
from meshctl.sched.worker.actions import Action, LocalState, Pull, RunHooks, Write
from meshctl.sched.worker.holder import awaits_thaw, current_copy, live_process, needs_hooks
from meshctl.sched.worker.yielding import reaction_here

_GAVE_UP = ("failed", "postponed")


def move_steps(doc: Document, has: LocalState, move: Move) -> list[Action]:
    if any(id not in doc.instances for id in move.instances) or any(p not in doc.programs for p in move.programs):
        return []  # the leader ends it
    written = doc.outcome_of(move, has.member)
    outcome = has.outcomes.get(move.id) or written
    if move.phase == "starting":
        outcome = _readiness(doc, has, move, outcome) if has.member == move.target else None
        step = None
    elif outcome and outcome.stage in _GAVE_UP:
        step = None
    elif has.member == move.target:
        step = _target_step(doc, has, move, outcome)
    elif obstacle := _obstacle(has, move):
        step, outcome = None, Outcome(move.id, has.member, "failed", move.programs, obstacle)
    else:
        thawed = not any(awaits_thaw(has, move, id) for id in move.instances)
        step = RunHooks(move) if thawed and needs_hooks(doc, has, move) else None
    steps = [step] if step else []
    if outcome and outcome != written:
        steps.append(Write((move.id,), Edit(doc).overwrite(outcome).expect(move.key)))
    return steps


def _obstacle(has: LocalState, move: Move) -> str | None:
    """To the stop. One that an earlier stop met is cleared by the checkpoint that is sent ahead."""
    processes = (live_process(has, id) for id in move.instances if move.phase == "handoff")
    stuck = next((each for each in processes if each and each.stuck), None)
    return f"{stuck.id}: {stuck.why_it_stays}" if stuck else None


def _target_step(doc: Document, has: LocalState, move: Move, outcome: Outcome | None) -> Action | None:
    if any(id in has.processes for id in move.instances):
        return None  # one from an earlier epoch is still being cleared away
    staged = [has.copies.get(id, {}).get(INCOMING) for id in move.instances]
    if move.phase == "copying":
        return None if outcome and outcome.stage == "copied" else Pull(move)
    if all(copy and copy.move == move.id and copy.verified and copy.intact for copy in staged):
        return claim(doc, has, move)
    return Pull(move)


def _is_in_place(doc: Document, has: LocalState, move: Move) -> bool:
    return all(current_copy(has, doc.instances[id]) for id in move.instances)


def _readiness(doc: Document, has: LocalState, move: Move, before: Outcome | None) -> Outcome | None:
    """The target's verdict on the unit, once it has one."""
    if before and before.stage in ("failed", "unready") and not _is_in_place(doc, has, move):
        return replace(before, stage="unready")
    started_at, waits = [], False
    for id in move.instances:
        instance, process = doc.instances[id], has.processes.get(id)
        program = doc.programs[instance.program]
        if instance.missing or (process and process.unready and process.epoch == instance.epoch):
            why = "its state is missing" if instance.missing or not process else process.why
            detail = f"{instance.program} did not become ready on {has.member} ({why})"
            return Outcome(move.id, has.member, "unready", move.programs, detail)
        if process and process.epoch == instance.epoch and process.was_ready:
            started_at.append(process.started_at or 0.0)
        elif not (current_copy(has, instance) and reaction_here(has, program.spec.on_owner).yields):
            at_rest = current_copy(has, instance) and not live_process(has, id)
            waits = waits or not at_rest or should_run(program, instance)
    if waits:
        return None
    if before and before.stage == "ready":
        return before
    copied = before or Outcome(move.id, has.member, "copied")
    gap = None if copied.stopped_at is None or not started_at else max(max(started_at) - copied.stopped_at, 0.0)
    return Outcome(move.id, has.member, "ready", move.programs, copied.detail, sent_bytes=copied.sent_bytes, gap_s=gap)
