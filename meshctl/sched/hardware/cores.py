"""Which pieces of which cores a bound program gets.

In order of weight: stay inside one NUMA node, keep the cores it held, share a split core before splitting another.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

from meshctl.model.hardware import WHOLE_CORE, Allocation, NumaNode
from meshctl.model.members import Member


class FreeCores(NamedTuple):
    pieces: Mapping[int, int]  # by core
    split: frozenset[int]
    may_split: bool  # one more
    nodes: Sequence[NumaNode]  # with the memory that is left on each


def pieces_of(cpu: float) -> int:
    return round(cpu * WHOLE_CORE)


def free_cores(member: Member, taken: Iterable[Allocation]) -> FreeCores:
    pieces, node_mem = dict(member.cores), [node.mem for node in member.numa]
    split = {core for core, count in pieces.items() if count % WHOLE_CORE}
    for allocation in taken:
        # The member may have joined again with fewer cores or nodes.
        for core in allocation.cores.keys() & pieces.keys():
            pieces[core] -= allocation.cores[core]
            if allocation.cores[core] < WHOLE_CORE:
                split.add(core)
        if allocation.node is not None and allocation.node < len(node_mem):
            node_mem[allocation.node] -= allocation.node_mem
    may_split = member.max_shared_cores is None or len(split) < member.max_shared_cores
    nodes = [NumaNode(node.cpus, mem) for node, mem in zip(member.numa, node_mem, strict=True)]
    return FreeCores(pieces, frozenset(split), may_split, nodes)


def shared_pool(member: Member, taken: Iterable[Allocation]) -> tuple[int, ...]:
    """The cores of the programs that are not bound."""
    pieces = free_cores(member, taken).pieces
    return tuple(sorted([core for core, count in pieces.items() if count >= WHOLE_CORE] or pieces))


def plan_cores(free: FreeCores, pieces: int, mem: int, held: Collection[int] = ()) -> Allocation | None:
    """`free` includes what it held. None only if no choice of cores would do."""
    local = [
        Allocation(cores, number, mem)
        for number, node in enumerate(free.nodes)
        if mem <= node.mem and (cores := _choose(free, node.cpus, pieces, held))
    ]
    if local:
        return min(local, key=lambda plan: (-sum(core in held for core in plan.cores), _splits_anew(free, plan)))
    cores = _choose(free, free.pieces, pieces, held)
    return Allocation(cores) if cores else None


def _splits_anew(free: FreeCores, plan: Allocation) -> bool:
    return any(count < WHOLE_CORE and core not in free.split for core, count in plan.cores.items())


def _choose(free: FreeCores, among: Collection[int], pieces: int, held: Collection[int]) -> dict[int, int] | None:
    count, fraction = divmod(pieces, WHOLE_CORE)
    left = {core: free.pieces.get(core, 0) for core in among}
    # The fullest first: where a core has several hundred pieces, that keeps the most of them usable together.
    whole = sorted((c for c in left if left[c] >= WHOLE_CORE), key=lambda c: (c not in held, -left[c], c))
    if len(whole) < count:
        return None
    if not fraction:
        return dict.fromkeys(sorted(whole[:count]), WHOLE_CORE)
    wanted_whole = set(whole[:count])

    def cost(core: int) -> tuple[int, ...]:
        kept, spoils_whole = core in held and core not in wanted_whole, left[core] % WHOLE_CORE < fraction
        return not kept, spoils_whole, core not in free.split, core in wanted_whole, left[core], core

    roomy = [core for core in left if left[core] >= fraction and (free.may_split or core in free.split)]
    shared = min((core for core in roomy if len(whole) > count or core not in wanted_whole), key=cost, default=None)
    if shared is None:
        return None
    others = [core for core in whole if core != shared][:count]
    return dict(sorted((dict.fromkeys(others, WHOLE_CORE) | {shared: fraction}).items()))
