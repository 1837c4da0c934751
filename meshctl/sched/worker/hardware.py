"""Putting the leader's allocations into effect: each process's cores, and the GPUs that it may see."""

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.hardware import Allocation
from meshctl.model.process import Launch, Process
from meshctl.model.programs import Instance, Program
from meshctl.sched.hardware.cores import shared_pool
from meshctl.sched.worker.actions import Action, LocalState, SetCores

GPU_VARIABLE = "CUDA_VISIBLE_DEVICES"


def equipped(launch: Launch, doc: Document, instance: Instance) -> Launch:
    member = doc.members.get(instance.holder or "")
    if member is None:
        return launch
    bound, gpus = _bound_cores(doc, instance), _gpus_of(instance)
    env = launch.env | {GPU_VARIABLE: ",".join(gpus)} if gpus or member.gpus else launch.env
    return replace(launch, env=env, cores=bound or _pool(doc, member.name), bound=bool(bound), gpus=gpus)


def core_steps(doc: Document, has: LocalState) -> list[Action]:
    """Resizes bound programs in place, and keeps the others on the shared pool."""
    held, pool = doc.held_by(has.member), _pool(doc, has.member)
    return [
        SetCores(id, cores)
        for id, process in sorted(has.running.items())
        if id in held and process.cores != (cores := _bound_cores(doc, held[id]) or pool)
    ]


def needs_other_gpus(process: Process, program: Program, instance: Instance) -> bool:
    """That takes a restart. One that only gains some waits for its turn, if a change has put it in line for one."""
    in_line = process.generation < program.generation
    return _has_lost_a_gpu(process, instance) or (not in_line and process.gpus != _gpus_of(instance))


def _has_lost_a_gpu(process: Process, instance: Instance) -> bool:
    return not set(process.gpus) <= set(_gpus_of(instance))


def awaits_gpus(doc: Document, has: LocalState, instance: Instance) -> bool:
    """Whether a process that has had to give up one of this instance's GPUs has yet to exit."""
    if not (wanted := set(_gpus_of(instance))):
        return False
    held = doc.held_by(has.member)
    return any(
        wanted.intersection(process.gpus) and (id not in held or _is_leaving(process, held[id]))
        for id, process in has.running.items()
    )


def _is_leaving(process: Process, instance: Instance) -> bool:
    return process.state == "stopping" or process.generation < instance.generation or _has_lost_a_gpu(process, instance)


def _gpus_of(instance: Instance) -> tuple[str, ...]:
    return instance.allocated.gpus if instance.allocated else ()


def _bound_cores(doc: Document, instance: Instance) -> tuple[int, ...]:
    """Without those that its member no longer has."""
    if not instance.allocated or (member := doc.members.get(instance.holder or "")) is None:
        return ()
    return tuple(sorted(instance.allocated.cores.keys() & member.cores.keys()))


def _pool(doc: Document, name: str) -> tuple[int, ...]:
    """Empty while that is all of the member's cores."""
    taken: dict[str, Allocation] = {id: each.allocated for id, each in doc.in_use_on(name).items() if each.allocated}
    for move in doc.moves.values():
        taken |= move.on_target if move.target == name else {}
    if not taken or (member := doc.members.get(name)) is None:
        return ()
    pool = shared_pool(member, taken.values())
    return pool if len(pool) < len(member.cores) else ()
