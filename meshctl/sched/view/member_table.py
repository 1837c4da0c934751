"""The members as arrays, in order of name, so that ties go by name."""

import math
from enum import IntEnum
from operator import sub
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from meshctl.model.document import Document
from meshctl.model.members import Alive, Load, Marks
from meshctl.model.policy import Policy
from meshctl.sched.hardware.shortages import Shortages
from meshctl.sched.members.owner_busy import why_busy
from meshctl.sched.view.books import NOTHING, Amounts, Books, bookable, watts_on

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]
Indices = NDArray[np.intp]


class Need(NamedTuple):
    """What a replica takes of a member; also the columns of the members' `room`."""

    millicores: float
    mem: float
    milliwatts: float
    free_mem: float
    disk: float


CPU, MEM, WATTS, FREE_MEM, DISK = map(Need._fields.index, ("millicores", "mem", "milliwatts", "free_mem", "disk"))

_NO_LOAD = Load("")


class Condition(IntEnum):
    OPEN = 0
    DOWN = 1
    SILENT = 2
    CORDONED = 3
    BUSY = 4
    UNREADABLE = 5
    FULL = 6
    READ_ONLY = 7


class _Row(NamedTuple):
    capacity: tuple[float, float]
    used: tuple[float, float]
    reserved: tuple[float, float]
    room: tuple[float, ...]
    condition: Condition
    busy: bool


def need_of(amounts: Amounts, mem_overcommit: float) -> Need:
    """Overcommit says that programs use less than they reserve, so it scales what an unmeasured one may use."""
    resident = amounts.measured_mem + amounts.unmeasured_mem / max(mem_overcommit, 1.0)
    return Need(amounts.millicores, amounts.mem, amounts.milliwatts, resident, amounts.disk)


class MemberTable:
    def __init__(self, doc: Document, books: Books, silent: set[str]) -> None:
        self._doc, self._books, self._silent = doc, books, silent
        self.names = sorted(doc.members)
        self.slot = {name: slot for slot, name in enumerate(self.names)}
        count = len(self.names)
        # One row a member, stored by column: NumPy is quick along the long axis.
        self._amounts = np.zeros((count, 6 + len(Need._fields)), order="F")
        self.capacity = self._amounts[:, 0:2]  # cores, bytes
        self.used = self._amounts[:, 2:4]  # by other tenants, plus the demand of all that is booked
        self.reserved = self._amounts[:, 4:6]
        self.room = self._amounts[:, 6:]  # below zero where a member is overbooked
        self.condition = np.zeros(count, dtype=np.intp)
        self.busy = np.zeros(count)
        self._labelled: dict[str, Flags] = {}
        self._refusing: dict[tuple[str, ...], Indices] = {}
        self._lacking: dict[str, Indices] = {}
        self._watts: dict[tuple[tuple[str, float], ...], Floats] = {}
        self._mean_capacity: Floats | None = None
        self._stored: dict[str, _Row] = {}
        self.shortages = Shortages(doc, books, self.names, self.slot)
        self.version = 0  # rises with each change
        self.refresh(set(self.names))

    def refresh(self, members: set[str]) -> None:
        self.version += self.shortages.refresh(members)
        policy = self._doc.policy
        for name in members:
            if name in self.slot and (row := self._row(name, policy)) != (old := self._stored.get(name)):
                self._store(name, row)
                self.version += 1
                if old and (old.condition == Condition.DOWN) != (row.condition == Condition.DOWN):
                    self._mean_capacity = None

    @property
    def up(self) -> Flags:
        up: Flags = self.condition != Condition.DOWN.value
        return up

    @property
    def open(self) -> Flags:
        # `.value`: NumPy is slow to convert an enum.
        open: Flags = self.condition == Condition.OPEN.value
        return open

    @property
    def closed(self) -> Indices:
        """The slots of those that are not open."""
        return self.condition.nonzero()[0]

    @property
    def mean_capacity(self) -> Floats:
        if self._mean_capacity is None:
            up = self.up
            self._mean_capacity = (self.capacity[up] if up.any() else self.capacity).mean(axis=0)
        return self._mean_capacity

    def labelled(self, term: str) -> Flags:
        """Which members match `label=value`."""
        if term not in self._labelled:
            self._labelled[term] = np.array([self._doc.members[name].matches(term) for name in self.names], dtype=bool)
        return self._labelled[term]

    def refusing(self, users: tuple[str, ...]) -> Indices:
        """The members that do not allow one of these users."""
        if users not in self._refusing:
            members = self._doc.members
            self._refusing[users] = np.flatnonzero([not all(map(members[name].allows, users)) for name in self.names])
        return self._refusing[users]

    def lacking(self, key: str) -> Indices:
        """The members that cannot honour that key of a program."""
        if key not in self._lacking:
            self._lacking[key] = np.flatnonzero([key in self.lacks_of(name) for name in self.names])
        return self._lacking[key]

    def lacks_of(self, member: str) -> dict[str, str]:
        return self._doc.members[member].lacks

    def milliwatts(self, watts_table: tuple[tuple[str, float], ...]) -> Floats:
        """What a program draws on each member. With no figure for the class, it fits only unlimited watts."""
        if watts_table not in self._watts:
            draws = [watts_on(dict(watts_table), self._doc.members[name].labels) for name in self.names]
            self._watts[watts_table] = np.array([math.inf if draw is None else round(draw * 1000) for draw in draws])
        return self._watts[watts_table]

    def _store(self, name: str, row: _Row) -> None:
        slot, self._stored[name] = self.slot[name], row
        self._amounts[slot] = row.capacity + row.used + row.reserved + row.room
        self.condition[slot], self.busy[slot] = int(row.condition), row.busy

    def _row(self, name: str, policy: Policy) -> _Row:
        doc = self._doc
        member, load, booked = doc.members[name], doc.loads.get(name, _NO_LOAD), self._books.totals.get(name, NOTHING)
        limits = (
            *bookable(member, policy),
            member.mem - load.smooth_mem,
            math.inf if load.free_disk is None else load.free_disk,
        )
        taken = need_of(booked, policy.mem_overcommit)
        busy = why_busy(doc, name) is not None
        cpu_demand, mem_demand = booked.demand
        return _Row(
            capacity=(member.cpu, member.mem),
            used=(load.smooth_cpu + cpu_demand, load.smooth_mem + mem_demand),
            reserved=(booked.millicores / 1000, booked.mem),
            room=tuple(map(sub, limits, taken)),
            condition=self._condition(name, busy),
            busy=busy,
        )

    def _condition(self, name: str, busy: bool) -> Condition:
        if not self._doc.is_up(name):
            return Condition.DOWN
        if self._doc.unreadable and any(kind.key_of(name) in self._doc.unreadable for kind in (Alive, Marks)):
            return Condition.UNREADABLE
        if name in self._silent or name not in self._doc.loads:
            return Condition.SILENT
        if fault := self._doc.loads[name].disk_fault:
            return Condition.FULL if fault == "full" else Condition.READ_ONLY
        if (marks := self._doc.marks.get(name)) and marks.cordoned:
            return Condition.CORDONED
        return Condition.BUSY if busy else Condition.OPEN
