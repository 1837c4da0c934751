"""Cores and GPUs for a whole replica on one member. The filter and the booking make the same plan."""

from collections.abc import Collection, Iterable, Mapping
from enum import IntEnum, auto
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.hardware import Allocation
from meshctl.model.members import Member
from meshctl.model.programs import Reservation
from meshctl.sched.hardware.cores import free_cores, pieces_of, plan_cores
from meshctl.sched.hardware.gpus import plan_gpus

_NOTHING = Allocation()


class Lack(IntEnum):
    CORES = auto()
    GPU = auto()


class Ask(NamedTuple):
    pieces: int
    gpus: int
    gpu_mem: int


def ask_of(reservation: Reservation) -> Ask:
    return Ask(pieces_of(reservation.cpu) if reservation.bind_cpus else 0, reservation.gpus, reservation.gpu_mem)


def asks_of(reservations: Iterable[Reservation]) -> tuple[Ask, ...]:
    """The largest first."""
    return tuple(sorted((ask_of(each) for each in reservations if each.needs_allocation), reverse=True))


def lack_on(member: Member, taken: Collection[Allocation], asks: Iterable[Ask]) -> Lack | None:
    """Where this finds none, `allot` succeeds."""
    found = _in_turn(replace(member, numa=()), taken, [(ask, 0, _NOTHING) for ask in asks])
    return found if isinstance(found, Lack) else None


def allot(
    member: Member, booked: Mapping[str, Allocation], wanted: Mapping[str, Reservation]
) -> dict[str, Allocation] | Lack:
    """All three are by instance. What those in `wanted` have booked is given back first."""
    ids = sorted((id for id in wanted if wanted[id].needs_allocation), key=lambda id: ask_of(wanted[id]), reverse=True)
    taken = [allocation for id, allocation in booked.items() if id not in wanted]
    found = _in_turn(member, taken, [(ask_of(wanted[id]), wanted[id].mem, booked.get(id, _NOTHING)) for id in ids])
    if isinstance(found, Lack):  # one program's liking for a node or a core may have crowded out another
        found = _in_turn(replace(member, numa=()), taken, [(ask_of(wanted[id]), 0, _NOTHING) for id in ids])
    return found if isinstance(found, Lack) else dict(zip(ids, found, strict=True))


def exists_on(member: Member, allocation: Allocation) -> bool:
    """False once the member has joined again without some of it."""
    uuids = {gpu.uuid for gpu in member.gpus}
    return allocation.cores.keys() <= member.cores.keys() and uuids.issuperset(allocation.gpus)


def _in_turn(
    member: Member, taken: Collection[Allocation], wants: Iterable[tuple[Ask, int, Allocation]]
) -> list[Allocation] | Lack:
    """A want is an ask, its memory, and what it held."""
    given: list[Allocation] = []
    for ask, mem, held in wants:
        others = [*taken, *given]
        plan = plan_cores(free_cores(member, others), ask.pieces, mem, held.cores) if ask.pieces else _NOTHING
        if plan is None:
            return Lack.CORES
        gpus = plan_gpus(member, others, ask.gpus, ask.gpu_mem, held.gpus) if ask.gpus or ask.gpu_mem else ()
        if gpus is None:
            return Lack.GPU
        given.append(replace(plan, gpus=gpus, gpu_mem=0 if ask.gpus else ask.gpu_mem))
    return given
