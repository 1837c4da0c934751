"""Which GPUs a program gets. A GPU has one program that took it whole, or any number whose `gpu_mem` fits."""

from collections.abc import Collection, Iterable

from meshctl.model.hardware import Allocation
from meshctl.model.members import Member


def free_gpu_mem(member: Member, taken: Iterable[Allocation]) -> dict[str, int]:
    """By UUID; 0 for one that is taken whole."""
    free = {gpu.uuid: gpu.mem for gpu in member.gpus}
    for allocation in taken:
        for uuid in free.keys() & allocation.gpus:
            free[uuid] = max(free[uuid] - allocation.gpu_mem, 0) if allocation.gpu_mem else 0
    return free


def plan_gpus(
    member: Member, taken: Iterable[Allocation], count: int, mem: int, held: Collection[str] = ()
) -> tuple[str, ...] | None:
    """`count` whole GPUs of at least `mem` each; with no count, `mem` of one. Held ones first, then the tightest."""
    free = free_gpu_mem(member, taken)
    fitting = [gpu for gpu in member.gpus if free[gpu.uuid] >= max(mem, gpu.mem if count else 0, 1)]
    fitting.sort(key=lambda gpu: (gpu.uuid not in held, free[gpu.uuid] == gpu.mem, free[gpu.uuid]))
    chosen = fitting[: max(count, 1)]
    return tuple(gpu.uuid for gpu in member.gpus if gpu in chosen) if len(chosen) == max(count, 1) else None
