"""A job that has failed quickly is moved, with its state, to another member. If none can take it, it has failed."""

from msgspec.structs import replace

from meshctl.model.programs import Instance
from meshctl.sched.moves.residents import residents_of
from meshctl.sched.moves.start import describe, has_free_slot
from meshctl.sched.placement.queue import Queue
from meshctl.sched.score.filter import rejections, summary
from meshctl.sched.tick import Tick
from meshctl.sched.tracker import timers
from meshctl.sched.view.unit_replica import UnitReplica


def judge_failures(tick: Tick, queue: Queue, name: str) -> None:
    """`moves/forced.py` makes the move."""
    doc, program = tick.doc, tick.doc.programs[name]
    for index, instance in sorted(doc.replicas_of(name).items()):
        if not (instance.failure and instance.awaits_retry(program) and instance.wanted(program)):
            continue
        if instance.in_use or instance.ident in doc.move_of or instance.missing or not doc.is_up(instance.holder):
            continue
        if why := _why_not(tick, queue, instance):
            text = f"{describe(tick, (name,), index)} has failed, and is not tried on another member: {why}"
            edit = tick.edit(replace(instance, result=instance.failure.result))
            tick.happened(edit, "exited", text, (name,), instance.holder)
            tick.stage(edit)
        elif has_free_slot(tick):  # or those behind it would take each place that comes free
            queue.keep_room(_replica(tick, instance), 1)


def _why_not(tick: Tick, queue: Queue, instance: Instance) -> str | None:
    doc, holder, name = tick.doc, instance.holder or "", instance.program
    if doc.control.paused:
        return "the mesh is paused"
    if tick.view.unit(name) != (name,) or doc.programs[name].spec.colocate_with or doc.programs[name].spec.lockstep:
        return "it does not run by itself"
    if bound := residents_of(tick.view, name)[instance.index, holder].why_bound(doc):
        return bound.text
    if timers.backs_off(doc, [name], tick.now):
        return doc.history_of(name).last
    if not queue.will_have_room(replica := _replica(tick, instance)):
        return summary(tick.view.table, rejections(tick.view, replica, tick.now), holder)
    return None


def _replica(tick: Tick, instance: Instance) -> UnitReplica:
    return residents_of(tick.view, instance.program)[instance.index, instance.holder or ""].replica(tick.doc)
