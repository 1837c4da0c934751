"""Which members can take a parcel, with a named reason for each that cannot."""

from collections import Counter
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from meshctl.sched.allotting import Lack
from meshctl.sched.books import NOTHING
from meshctl.sched.fleet import WATTS, Condition, Flags, Fleet, Floats, need_of
from meshctl.sched.parcel import Parcel, Rules
from meshctl.sched.world import World

FAILED_THERE_S = 300.0

Rejections = NDArray[np.int8]


class Rejection(IntEnum):
    """The first values are those of Condition; the shortages are in the order of a need's columns."""

    NONE = Condition.OPEN
    DOWN = Condition.DOWN
    SILENT = Condition.SILENT
    CORDONED = Condition.CORDONED
    BUSY = Condition.BUSY
    NOT_PINNED = 5
    REQUIRE = 6
    FORBID = 7
    CPU = 8
    MEM = 9
    WATTS = 10
    FREE_MEM = 11
    DISK = 12
    PORT = 13
    REPLICA = 14
    APART = 15
    FAILED = 16
    USER = 17
    CORES = Lack.CORES
    GPU = Lack.GPU
    KEPT = 20

    @property
    def text(self) -> str:
        return _TEXTS[self]


_TEXTS = {
    Rejection.DOWN: "down",
    Rejection.SILENT: "no recent load report",
    Rejection.CORDONED: "cordoned",
    Rejection.BUSY: "busy",
    Rejection.NOT_PINNED: "not in its pin",
    Rejection.REQUIRE: "lacks a label in require",
    Rejection.FORBID: "has a label in forbid",
    Rejection.CPU: "not enough cpu",
    Rejection.MEM: "not enough memory",
    Rejection.WATTS: "not enough watts",
    Rejection.FREE_MEM: "not enough free memory",
    Rejection.DISK: "not enough free disk",
    Rejection.PORT: "a port is taken",
    Rejection.REPLICA: "has another replica",
    Rejection.APART: "has a program in apart_from",
    Rejection.FAILED: "it failed there in the last 5 minutes",
    Rejection.USER: "its user is not in --allow-user",
    Rejection.CORES: "not enough free cores to bind",
    Rejection.GPU: "not enough free GPUs or GPU memory",
    Rejection.KEPT: "kept for a job or a group that is ahead of it",
}
# What the end of another program can mend.
SHORTAGES = (*map(Rejection, range(Rejection.CPU, Rejection.PORT + 1)), Rejection.CORES, Rejection.GPU)


def rejections(world: World, parcel: Parcel, now: float | None) -> Rejections:
    """One Rejection a member. With no `now`, earlier failures are not held against a member."""
    fleet = world.fleet
    found = np.zeros(len(fleet.names), dtype=np.int8)
    # Later lines overwrite earlier ones, so the most basic reason is the one that stays.
    for member, rejection in conflicts(world, parcel, now).items():
        if member in fleet.slot:
            found[fleet.slot[member]] = rejection
    if parcel.rules.asks:
        lacks = fleet.shortages.of(parcel.rules.asks)
        np.copyto(found, lacks, where=lacks != 0)
    short = np.maximum(fleet.room.T, 0) < needs(world, parcel).T
    for column in np.flatnonzero(short.any(axis=1)).tolist()[::-1]:
        found[short[column]] = Rejection.CPU + column
    for term in parcel.rules.forbid:
        found[fleet.labelled(term)] = Rejection.FORBID
    for term in parcel.rules.require:
        found[~fleet.labelled(term)] = Rejection.REQUIRE
    found[fleet.refusing(parcel.rules.users)] = Rejection.USER
    np.copyto(found, fleet.condition, casting="unsafe", where=~fleet.open)
    if parcel.pin:
        elsewhere = np.ones(len(found), dtype=bool)
        elsewhere[[fleet.slot[name] for name in parcel.pin if name in fleet.slot]] = False
        found[elsewhere] = Rejection.NOT_PINNED
    return found


def misfit_in_place(world: World, parcel: Parcel, member: str) -> Rejection:
    """Whether the parcel fits on its own holder, once what it has booked there is given back."""
    fleet, held = world.fleet, NOTHING
    for id in parcel.ids:
        if booking := world.books.entries.get(id, {}).get(member):
            held = held.plus(booking.amounts)
    slot = fleet.slot[member]
    freed = np.array(need_of(held, world.doc.policy.mem_overcommit))
    need = np.broadcast_to(needs(world, parcel), fleet.room.shape)[slot]
    short = (need > np.maximum(fleet.room[slot], 0) + freed)[: WATTS + 1]
    if short.any():
        return Rejection(int(short.argmax()) + Rejection.CPU)
    return Rejection.PORT if member in _port_holders(world, parcel) else Rejection.NONE


def conflicts(world: World, parcel: Parcel, now: float | None) -> dict[str, Rejection]:
    """The members that other instances, or its own past, rule out."""
    doc, entries = world.doc, world.books.entries
    found = dict.fromkeys(_port_holders(world, parcel), Rejection.PORT) if parcel.ports else {}
    if world.kept:
        found.update(dict.fromkeys(_kept_from(world, parcel), Rejection.KEPT))
    for name in parcel.programs:
        if now is not None and (track := doc.tracks.get(name)):
            found.update((m, Rejection.FAILED) for m, at in track.failed_on.items() if now - at < FAILED_THERE_S)
        for other in (*doc.programs[name].spec.apart_from, *world.avoided_by.get(name, ())):
            for instance in doc.replicas_of(other).values():
                if instance.active or ((program := doc.programs.get(other)) and program.declares(instance.index)):
                    found.update(dict.fromkeys(entries.get(instance.ident, ()), Rejection.APART))
        for index, instance in doc.replicas_of(name).items():
            if index != parcel.index and (instance.active or doc.programs[name].declares(index)):
                found.update(dict.fromkeys(entries.get(instance.ident, ()), Rejection.REPLICA))
    return found


def _kept_from(world: World, parcel: Parcel) -> list[str]:
    """One that runs already, or reserves nothing, takes no room from those that wait."""
    amounts, instance = parcel.amounts, world.doc.instances.get(parcel.ids[0])
    reserves = amounts.millicores or amounts.mem or amounts.milliwatts or parcel.ports
    if not (reserves or parcel.rules.asks or parcel.rules.watts_by_class) or (instance and instance.reservation):
        return []
    turn, queues = world.turn(parcel.anchor), world.queues(parcel.anchor)
    return [member for member, kept in world.kept.items() if (queues or kept.firmly) and kept.turn < turn]


def matches_labels(fleet: Fleet, rules: Rules) -> Flags:
    matching = np.ones(len(fleet.names), dtype=bool)
    for term in rules.require:
        matching &= fleet.labelled(term)
    for term in rules.forbid:
        matching &= ~fleet.labelled(term)
    matching[fleet.refusing(rules.users)] = False
    if rules.asks:
        matching &= fleet.shortages.of(rules.asks) == 0
    return matching


def class_watts(fleet: Fleet, rules: Rules) -> Floats:
    """The need that depends on the member, as one row a member."""
    need = np.zeros_like(fleet.room)
    for table in rules.watts_by_class:
        need[:, WATTS] += fleet.milliwatts(table)
    return need


def summary(fleet: Fleet, found: Rejections, besides: str | None = None) -> str:
    """Names the members of a small mesh, and counts those of a large one."""
    pairs = [(name, code) for name, code in zip(fleet.names, found.tolist(), strict=True) if name != besides and code]
    if pinned := [pair for pair in pairs if pair[1] != Rejection.NOT_PINNED]:
        pairs = pinned
    if not pairs:
        return "there is no other member" if besides else "the mesh has no members"
    if len(pairs) <= 4:
        return "; ".join(f"{name}: {Rejection(code).text}" for name, code in pairs)
    counts = Counter(code for _, code in pairs)
    return "; ".join(f"{count} of {len(pairs)}: {Rejection(code).text}" for code, count in sorted(counts.items()))


def needs(world: World, parcel: Parcel) -> Floats:
    """One row for all members, or one for each."""
    need = np.array([need_of(parcel.amounts, world.doc.policy.mem_overcommit)])
    return need + class_watts(world.fleet, parcel.rules) if parcel.rules.watts_by_class else need


def _port_holders(world: World, parcel: Parcel) -> set[str]:
    ids, ports = parcel.ids, world.books.ports
    return {member for port in parcel.ports for member, id in ports.get(port, ()) if id not in ids}
