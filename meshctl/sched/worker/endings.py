"""What a holder writes when a job has ended: its result, or a quick failure, which `placement/retrying.py` judges."""

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.process import Process
from meshctl.model.programs import Failure, Instance, Program, Result
from meshctl.sched.view.units import anchor_of, unit_of, why_immovable
from meshctl.sched.worker.acknowledge import acknowledge, last_run, note_exit, spent_so_far
from meshctl.sched.worker.actions import LocalState, Write
from meshctl.sched.worker.supplies import failed_setup

# A job whose runs have taken less than this, all together, may have failed for its member's sake.
QUICK_S = 60.0


def end_step(doc: Document, has: LocalState, program: Program, instance: Instance) -> Write | None:
    if instance.failure and instance.awaits_retry(program):
        is_unheard = doc.has_an_old_member and instance.ident not in doc.move_of
        return acknowledge(doc, replace(instance, result=instance.failure.result)) if is_unheard else None
    process = failed_setup(has, program, instance) or has.processes.get(instance.ident)
    if process is None or (result := _result(process, program)) is None or result == instance.result:
        return None
    ended = replace(instance, spent=spent_so_far(has, program, instance))
    if result.state == "failed" and _may_be_retried(doc, program, instance, process):
        failure = Failure(has.member, instance.epoch, result, process.why or "")
        write = acknowledge(doc, replace(ended, failure=failure, last_run=process))
        note_exit(write.edit, has.member, process, "it is tried on another member, if one can take it")
        return write
    ended = replace(ended, result=result)
    write = acknowledge(doc, replace(ended, last_run=last_run(process, program, ended)))
    note_exit(write.edit, has.member, process)
    return write


def _result(process: Process, program: Program) -> Result | None:
    if process.generation == program.generation and not process.round:
        if process.state == "done":
            return Result("done", process.generation, process.exit_code)
        if process.state == "failed":
            return Result("failed", process.generation, process.exit_code)
    return None


def _may_be_retried(doc: Document, program: Program, instance: Instance, process: Process) -> bool:
    """A leader of 0.1.0 would never judge it."""
    spec = program.spec
    is_quick = process.spent is not None and process.spent.run_s < min(QUICK_S, spec.time_limit or QUICK_S)
    is_alone = unit_of(doc, anchor_of(doc, program.name)) == (program.name,)
    can_go = len(doc.members) > 1 and spec.replicas != "all" and not why_immovable(doc, [program.name])
    return is_quick and is_alone and can_go and not (instance.failure_of(program) or doc.has_an_old_member)
