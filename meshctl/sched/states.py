"""The one word that says how an instance is doing."""

from typing import Literal

from meshctl.model.document import Document
from meshctl.model.process import Process
from meshctl.model.programs import Instance, Program
from meshctl.sched.members.owner_busy import reaction_of

State = Literal["pending", "starting", "running", "frozen", "stopped", "done", "failed", "lost"]


def shown_instances(doc: Document, program: Program) -> dict[int, Instance | None]:
    """By index: those that are declared, placed or not, and others for as long as they run."""
    known, replicas = doc.replicas_of(program.name), program.spec.replicas
    if (group := doc.groups.get(program.name)) and any(each.finished(program) for each in known.values()):
        return {index: known.get(index) for index in range(len(group.members)) if program.declares(index)}
    indices = sorted(known if replicas == "all" else {*known, *range(replicas)})
    return {i: known.get(i) for i in indices if program.declares(i) or (i in known and known[i].active)}


def state_of(doc: Document, program: Program, instance: Instance | None) -> State:
    if instance is None or instance.holder is None:
        return "stopped" if program.stopped and program.array else "pending"
    if instance.result and instance.finished(program) and not instance.missing:
        return instance.result.state
    if not doc.is_up(instance.holder) or instance.missing:
        return "lost"
    if not instance.active and (not instance.wanted(program) or is_stopped_for_drain(doc, program, instance)):
        return "stopped"
    process = doc.process_of(instance)
    if process and process.frozen and not process.over:
        return "frozen"
    if why_yielding(doc, program, instance, process):
        return "pending"
    if program.spec.lockstep:
        return _rank_state(instance, process)
    if program.spec.kind == "job" and not instance.active and (instance.awaits_retry(program) or not instance.booked):
        return "pending"
    return "running" if process and process.state == "running" else "starting"


def stops_for_drain(doc: Document, program: Program, instance: Instance) -> bool:
    """A program for every member has nowhere to go, so a drain stops it instead."""
    return program.spec.replicas == "all" and doc.marks_of(instance.holder or "").draining


def is_stopped_for_drain(doc: Document, program: Program, instance: Instance) -> bool:
    return stops_for_drain(doc, program, instance) and instance.reservation is None and instance.wanted(program)


def has_finished_its_part(rank: Instance) -> bool:
    return rank.ending == "done"


def _rank_state(rank: Instance, process: Process | None) -> State:
    """Between two rounds it waits for the other ranks, and it is done only with them."""
    if rank.call is None:
        return "starting" if rank.active else "pending"
    runs = process and (process.round, process.state) == (rank.call.round, "running")
    return "running" if runs or has_finished_its_part(rank) else "starting"


def why_yielding(doc: Document, program: Program, instance: Instance, process: Process | None) -> str | None:
    if process and not process.over and process.state != "stopping":
        return None
    holder = instance.holder or ""
    reaction = reaction_of(doc, program.spec, holder, by_report=True)
    if not (reaction.yields and instance.wanted(program)):
        return None
    what = "evicted" if reaction.is_evicted else "not started"
    return reaction.explained(f"{what}, as {holder} is busy: {reaction.busy}", holder)
