"""A program starts only once its member has its bundle, and has run its setup. Until then an earlier run goes on."""

from collections.abc import Iterable

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program
from meshctl.sched.worker.acknowledge import should_run
from meshctl.sched.worker.actions import LocalState, Prepare
from meshctl.sched.worker.yielding import reaction_here


def awaits_supplies(has: LocalState, program: Program) -> bool:
    return (supplies := program.supplies) is not None and supplies not in has.supplied


def prepare_steps(doc: Document, has: LocalState, ids: Iterable[str]) -> list[Prepare]:
    held = doc.held_by(has.member)
    pairs = ((doc.programs.get(held[id].program), held[id]) for id in sorted(ids) if id in held)
    return [
        Prepare(instance.ident, supplies, program.generation)
        for program, instance in pairs
        if program and (supplies := program.supplies) and _is_to_prepare(doc, has, program, instance)
    ]


def failed_setup(has: LocalState, program: Program, instance: Instance) -> Process | None:
    """For a job that is to start: how its setup has ended, as if that were its own run."""
    if not (has.failed_setups and program.spec.fails_with_its_setup and _needs_them_now(has, program, instance)):
        return None
    failed = has.failed_setups.get((program.supplies, program.lineage, program.generation))
    return failed and replace(failed, id=instance.ident, lineage=instance.lineage, epoch=instance.epoch)


def _is_to_prepare(doc: Document, has: LocalState, program: Program, instance: Instance) -> bool:
    move = doc.move_of.get(instance.ident)
    is_leaving = move is not None and move.phase == "handoff"
    is_welcome = has.allows_user(program.spec.user) and not reaction_here(has, program.spec.on_owner).yields
    is_due = _needs_them_now(has, program, instance) and not (instance.missing or is_leaving)
    return is_due and is_welcome and failed_setup(has, program, instance) is None


def _needs_them_now(has: LocalState, program: Program, instance: Instance) -> bool:
    process = has.processes.get(instance.ident)
    has_begun = process and process.generation == program.generation and process.state != "stopped"
    is_a_new_round = process is not None and process.over and program.spec.lockstep
    return awaits_supplies(has, program) and should_run(program, instance) and (not has_begun or is_a_new_round)


def is_to_be_thinned(has: LocalState, program: Program, instance: Instance) -> bool:
    """A task that has ended keeps only its results, or an array would store its folder once for each task."""
    process = has.processes.get(instance.ident)
    has_ended = process is not None and process.state in ("done", "failed") and not instance.awaits_retry(program)
    return has_ended and program.spec.task is not None and program.spec.files is not None


def has_a_next_task(doc: Document, task: Program) -> bool:
    for other in reversed(doc.arrays.get(task.array or "", {}).values()):
        instance = doc.replicas_of(other.name).get(0)
        if not other.stopped and (instance is None or (instance.wanted(other) and not instance.in_use)):
            return True
    return False
