"""The writes by which a member takes responsibility: its acknowledgement of an instance, and the target's claim."""

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.leading import Control
from meshctl.model.moves import Move
from meshctl.model.programs import Instance, Program
from meshctl.sched.moves.phases import Event, advanced
from meshctl.sched.worker.actions import LocalState, Write
from meshctl.sched.worker.ranks import answered, is_called


def should_run(program: Program, instance: Instance) -> bool:
    return instance.booked and instance.wanted(program) and (not program.spec.lockstep or is_called(instance))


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
        fence_s=wanted_fence(doc, program),
        ports={name: instance.ports.get(name) or has.spare_port() for name in auto},
    )


def acknowledge(doc: Document, *instances: Instance) -> Write:
    """Conditional on all that it was decided from, so one that lands late cannot say what is no longer true."""
    edit = Edit(doc).put(*instances).expect(Control.key_of(), *(Program.key_of(each.program) for each in instances))
    return Write(tuple(each.ident for each in instances), edit)


def claim(doc: Document, has: LocalState, move: Move) -> Write:
    instances = [doc.instances[id] for id in move.instances]
    mine = [replace(each.handed_to(has.member, each.epoch + 1), arrived_by=move.id) for each in instances]
    mine = [replace(each, allocation=move.on_target.get(each.ident)) for each in mine]
    write = acknowledge(doc, *(taken_on(doc, has, each, live=False) for each in mine))
    write.edit.put(advanced(move, "target", Event.VERIFIED))
    return write
