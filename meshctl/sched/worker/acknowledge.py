"""The writes by which a member takes responsibility: its acknowledgement of an instance, and the target's claim."""

from msgspec.structs import replace

from meshctl.model.copies import INCOMING
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.leading import Control
from meshctl.model.moves import Move
from meshctl.model.process import CANNOT_RESUME, Process, Spent
from meshctl.model.programs import Instance, Program, program_of
from meshctl.sched.moves.phases import Event, advanced
from meshctl.sched.worker.actions import LocalState, Write
from meshctl.sched.worker.images import image_to_keep
from meshctl.sched.worker.ranks import answered, is_called


def should_run(program: Program, instance: Instance) -> bool:
    is_due = is_called(instance) if program.spec.lockstep else not instance.awaits_retry(program)
    return instance.booked and instance.wanted(program) and is_due


def wanted_fence(doc: Document, program: Program) -> float | None:
    return doc.policy.fence if program.spec.fenced else None


def taken_on(doc: Document, has: LocalState, instance: Instance, *, live: bool) -> Instance:
    """The instance as a holder that has its state acknowledges it."""
    program = doc.programs[instance.program]
    auto = [name for name, port in program.spec.ports.items() if port == "auto"]
    runs = should_run(program, instance)
    return replace(
        answered(has, instance, runs=runs) if program.spec.lockstep else instance,
        has_state=True,
        missing=False,
        active=live or runs,
        fence_s=wanted_fence(doc, program) if live or runs else instance.fence_s,
        last_run=None if runs else last_run(has.processes.get(instance.ident), program, instance),
        ports={name: instance.ports.get(name) or has.spare_port(instance, name) for name in auto},
        synced=() if live or runs else instance.synced,
        image=image_to_keep(has, program, instance),
        spent=spent_so_far(has, program, instance),
    )


def spent_so_far(has: LocalState, program: Program, instance: Instance) -> Spent | None:
    """A run that its keeper has not seen end, as at a power cut, goes uncounted."""
    process = has.processes.get(instance.ident)
    spent = process.spent if process and process.over and process.epoch == instance.epoch else None
    return spent if spent and spent.generation == program.generation else instance.spent


def last_run(process: Process | None, program: Program, instance: Instance) -> Process | None:
    """What `status` shows of one that has ended for good, once the keeper has forgotten it."""
    if process is None or not process.over or instance.wanted(program):
        return instance.last_run
    if instance.last_run and instance.last_run.generation > process.generation:  # its setup has failed since
        return instance.last_run
    is_plain = process.state == "done" and not process.restarts and instance.finished(program)
    return None if is_plain or not program.declares(instance.index) else process


def note_exit(edit: Edit, member: str, process: Process, then: str | None = None) -> None:
    if (process.reason or "").startswith(CANNOT_RESUME) and not process.over:
        then = then or f"it waits, and `meshctl restart {program_of(process.id)}` starts it from the beginning"
    then = then or {"done": "it is done", "failed": "it has failed"}.get(process.state, "it is started again")
    text = f"{process.id} on {member}: {process.why or 'exited with status 0'}; {then}"
    id = f"{member}-{process.id}-{process.epoch}-{process.restarts}-{process.state}"
    edit.leave_note(id, "exited", text, program_of(process.id), member)


def acknowledge(doc: Document, *instances: Instance) -> Write:
    """Conditional on all that it was decided from, so one that lands late cannot say what is no longer true."""
    edit = Edit(doc).put(*instances).expect(Control.key_of(), *(Program.key_of(each.program) for each in instances))
    return Write(tuple(each.ident for each in instances), edit)


def claim(doc: Document, has: LocalState, move: Move) -> Write:
    instances = [doc.instances[id] for id in move.instances]
    mine = [each.handed_to(has.member, has.copies[each.ident][INCOMING].epoch) for each in instances]
    mine = [replace(each, arrived_by=move.id, allocation=move.on_target.get(each.ident)) for each in mine]
    if outcome := has.outcomes.get(move.id) or doc.outcome_of(move, has.member):
        mine = [replace(each, spent=outcome.spent.get(each.ident, each.spent)) for each in mine]
    write = acknowledge(doc, *(taken_on(doc, has, each, live=False) for each in mine))
    write.edit.put(advanced(move, "target", Event.VERIFIED))
    return write
