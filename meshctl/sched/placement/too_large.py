"""Requests that no known member could take even if it were empty. `apply` warns of them, so this needs no NumPy."""

import math
from collections.abc import Iterable, Iterator, Sequence

from meshctl.model.document import Document
from meshctl.model.members import Member
from meshctl.model.programs import Reservation
from meshctl.model.quantities import format_size
from meshctl.sched.hardware.allotting import Lack, asks_of, lack_on
from meshctl.sched.view.books import bookable, watts_on
from meshctl.sched.view.units import anchor_of, unit_of

_MEMBERS_NAMED = 3


def too_large(doc: Document, names: Iterable[str]) -> Iterator[str]:
    """One warning for each unit of these programs that is too large."""
    members = [member for _, member in sorted(doc.members.items())]
    for anchor in sorted({anchor_of(doc, name) for name in names}) if members else ():
        unit = unit_of(doc, anchor)
        wanted = [Reservation.of(doc.programs[name].spec) for name in unit]
        if not all(_too_small(doc, member, wanted) for member in members):
            continue
        causes = [f"{member.name} {_too_small(doc, member, wanted)}" for member in members[:_MEMBERS_NAMED]]
        causes += [f"and {len(members) - _MEMBERS_NAMED} more"] if len(members) > _MEMBERS_NAMED else []
        others = sorted(set(unit) - {anchor})
        what = f"it, with {', '.join(others)}," if others else "it"
        yield (
            f"programs.{anchor}: {what} can never fit any known member ({'; '.join(causes)}), "
            "so it stays pending, or keeps its old size if it runs"
        )


def _too_small(doc: Document, member: Member, wanted: Sequence[Reservation]) -> str | None:
    millicores, mem, milliwatts = bookable(member, doc.policy)
    if (need := sum(round(each.cpu * 1000) for each in wanted)) > millicores:
        return f"can book {millicores / 1000:g} cpu, not {need / 1000:g}"
    if (need := sum(each.mem for each in wanted)) > mem:
        return f"can book {format_size(round(mem))} of memory, not {format_size(need)}"
    if (draw := sum(_milliwatts(member, each) for each in wanted)) > milliwatts:
        known = f"can book {milliwatts / 1000:g} watts, not {draw / 1000:g}"
        return known if math.isfinite(draw) else "has a class for which `watts` gives no figure"
    lack = lack_on(member, (), asks) if (asks := asks_of(wanted)) else None
    if lack == Lack.CORES:
        return "has too few cores to bind"
    if lack == Lack.GPU:
        return "has too few GPUs of that size" if member.gpus else "has no GPU"
    return None


def _milliwatts(member: Member, reservation: Reservation) -> float:
    watts = watts_on(reservation.watts, member.labels) if isinstance(reservation.watts, dict) else reservation.watts
    return math.inf if watts is None else round(watts * 1000)
