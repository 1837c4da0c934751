"""What is reserved on each member. Amounts are integers, so that releasing undoes booking exactly."""

import math
from collections import defaultdict
from collections.abc import Mapping
from operator import add, sub
from typing import NamedTuple

from meshctl.model.document import Document
from meshctl.model.hardware import Allocation
from meshctl.model.members import Member, Use
from meshctl.model.policy import Policy
from meshctl.model.programs import Instance, Reservation

MIN_DEMAND_MILLICORES = 50
MIN_DEMAND_BYTES = 32 << 20
# A standby keeps the state twice: one copy stays whole while a sync writes to the other.
STANDBY_TREES = 2


class Amounts(NamedTuple):
    millicores: int = 0
    mem: int = 0
    milliwatts: int = 0
    demand_millicores: int = 0
    demand_mem: int = 0
    measured_mem: int = 0
    unmeasured_mem: int = 0  # the reservations of instances whose use is not known yet
    disk: int = 0  # of state that has yet to arrive

    @property
    def demand(self) -> tuple[float, float]:
        """Cores and bytes."""
        return self.demand_millicores / 1000, self.demand_mem

    def plus(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(add, self, other))

    def minus(self, other: "Amounts") -> "Amounts":
        return Amounts._make(map(sub, self, other))


NOTHING = Amounts()


class Booking(NamedTuple):
    amounts: Amounts
    ports: tuple[int, ...] = ()
    allocation: Allocation | None = None


class Books:
    def __init__(self) -> None:
        self.entries: dict[str, dict[str, Booking]] = {}  # by instance, then member
        self.totals: dict[str, Amounts] = {}  # by member
        self.ports: defaultdict[int, set[tuple[str, str]]] = defaultdict(set)  # (member, instance)
        self.allocations: defaultdict[str, dict[str, Allocation]] = defaultdict(dict)  # by member, then instance
        self._with_standbys: set[str] = set()

    def book(self, id: str, member: str, booking: Booking) -> None:
        entries = self.entries.setdefault(id, {})
        if member in entries:
            raise ValueError(f"{id} is already booked on {member}")
        entries[member] = booking
        self.totals[member] = self.totals.get(member, NOTHING).plus(booking.amounts)
        for port in booking.ports:
            self.ports[port].add((member, id))
        if booking.allocation:
            self.allocations[member][id] = booking.allocation

    def release(self, id: str, member: str) -> None:
        if member not in self.entries.get(id, ()):
            raise ValueError(f"{id} is not booked on {member}")
        booking = self.entries[id].pop(member)
        if not self.entries[id]:
            del self.entries[id]
        self.totals[member] = self.totals[member].minus(booking.amounts)
        for port in booking.ports:
            self.ports[port].discard((member, id))
        if booking.allocation:
            del self.allocations[member][id]

    def update(self, doc: Document, id: str) -> set[str]:
        """Brings one instance's entries in line with the document; returns the members whose totals changed."""
        changed, instance = self._replace(id, bookings_of(doc, id)), doc.instances.get(id)
        if id in self._with_standbys or (instance and instance.standbys):
            # Under a name of their own, as the instance is not on those members.
            changed |= self._replace(f"{id} standby", awaited := _standby_bookings(doc, instance))
            (self._with_standbys.add if awaited else self._with_standbys.discard)(id)
        return changed

    def _replace(self, id: str, new: dict[str, Booking]) -> set[str]:
        old = self.entries.get(id, {})
        if old == new:
            return set()
        members = old.keys() | new.keys()
        for member in list(old):
            self.release(id, member)
        for member, booking in new.items():
            self.book(id, member, booking)
        return members


def bookable(member: Member, policy: Policy) -> tuple[float, float, float]:
    """Millicores, bytes and milliwatts."""
    return (
        round(member.cpu * 1000 * (1 - policy.reserve) * policy.cpu_overcommit),
        round(member.mem * (1 - policy.reserve) * policy.mem_overcommit),
        math.inf if member.watts is None else round(member.watts * 1000),
    )


def bookings_of(doc: Document, id: str) -> dict[str, Booking]:
    """A moving instance counts on both ends until its move has ended."""
    instance = doc.instances.get(id)
    if instance is None or instance.holder is None:
        return {}
    use = use_of(doc, instance)
    move = doc.move_of.get(id)
    if move is None:
        return {instance.holder: booking(doc, instance.holder, reserved(doc, instance), use, 0, instance.allocated)}
    arriving = use.disk if use and move.phase != "starting" else 0
    return {
        move.source: booking(doc, move.source, reserved(doc, instance), use, 0, move.on_source.get(id)),
        move.target: booking(doc, move.target, to_reserve(doc, instance), use, arriving, move.on_target.get(id)),
    }


def _standby_bookings(doc: Document, instance: Instance | None) -> dict[str, Booking]:
    """Until it has a copy, which its free disk then tells of."""
    if instance is None or (use := use_of(doc, instance)) is None:
        return {}
    awaited = (name for name in instance.standbys if name not in doc.standbys_of(instance.ident))
    return {name: Booking(Amounts(disk=STANDBY_TREES * use.disk)) for name in awaited}


def reserved(doc: Document, instance: Instance) -> Reservation | None:
    """What it takes up where it is. One that has lost its reservation counts until it has exited."""
    if instance.reservation is None and instance.active and (program := doc.programs.get(instance.program)):
        return Reservation.of(program.spec)
    return instance.reservation


def to_reserve(doc: Document, instance: Instance) -> Reservation | None:
    """What it would take up on another member."""
    program = doc.programs.get(instance.program)
    if instance.reservation is None and program and instance.wanted(program):
        return Reservation.of(program.spec)
    return instance.reservation


def use_of(doc: Document, instance: Instance) -> Use | None:
    load = doc.loads.get(instance.holder or "")
    return (load and load.use.get(instance.ident)) or instance.last_use


def booking(
    doc: Document,
    member: str,
    reservation: Reservation | None,
    use: Use | None,
    disk: int = 0,
    allocation: Allocation | None = None,
) -> Booking:
    if reservation is None:
        return Booking(Amounts(disk=disk), (), allocation)
    watts = reservation.watts
    if isinstance(watts, dict):
        record = doc.members.get(member)
        watts = watts_on(watts, record.labels if record else {}) or 0.0
    millicores = round(reservation.cpu * 1000)
    measured = use if use and use.mem else None  # a stopped instance reports only its disk
    amounts = Amounts(
        millicores,
        reservation.mem,
        round(watts * 1000),
        max(millicores, round(use.cpu * 1000) if use else 0, MIN_DEMAND_MILLICORES),
        max(reservation.mem, use.mem if use else 0, MIN_DEMAND_BYTES),
        measured.mem if measured else 0,
        0 if measured else reservation.mem,
        disk,
    )
    return Booking(amounts, reservation.ports, allocation)


def watts_on(table: Mapping[str, float], labels: Mapping[str, str]) -> float | None:
    """None when the table has no figure for the member's class."""
    return table.get(labels.get("class", "default"), table.get("default"))
