"""Instances that were placed on a disk that takes no new state, and have never started there."""

from meshctl.model.programs import Instance
from meshctl.sched.moves.start import describe
from meshctl.sched.tick import Tick


def take_back(tick: Tick, name: str) -> None:
    """They are then placed anew. A holder acknowledges its state before it starts, so this or that fails."""
    doc = tick.doc
    for _, instance in sorted(doc.replicas_of(name).items()):
        if _has_nothing(instance) and (fault := doc.disk_fault_of(holder := instance.holder or "")):
            program = doc.programs[name]
            if (
                program.spec.replicas != "all"
                and program.declares(instance.index)
                and instance.ident not in doc.move_of
            ):
                text = f"{describe(tick, (name,), instance.index)} cannot start on {holder}, whose disk is {fault}"
                edit = tick.edit(instance.restarted_on(None, instance.epoch))
                tick.stage(edit.note("unplaced", f"{text}; it is placed anew", name, holder))


def _has_nothing(instance: Instance) -> bool:
    return not (instance.has_state or instance.origin or instance.arrived_by)
