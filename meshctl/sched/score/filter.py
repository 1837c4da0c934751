"""Which members can take a replica, with a named reason for each that cannot."""

from enum import IntEnum, auto

import numpy as np
from numpy.typing import NDArray

from meshctl.sched.hardware.allotting import Lack
from meshctl.sched.members.failing import FAILURES_TO_SHUN
from meshctl.sched.moves.setbacks import MOST_FAILED_STARTS, failed_lately_on, given_up_on
from meshctl.sched.score.summing_up import summed_up
from meshctl.sched.view.books import NOTHING
from meshctl.sched.view.leader_view import LeaderView
from meshctl.sched.view.member_table import (
    CPU,
    DISK,
    FREE_MEM,
    MEM,
    WATTS,
    Condition,
    Flags,
    Floats,
    MemberTable,
    need_of,
)
from meshctl.sched.view.unit_replica import Rules, UnitReplica

Rejections = NDArray[np.int8]


class Rejection(IntEnum):
    """Why a member is ruled out. A summary counts them in this order."""

    NONE = 0
    DOWN = auto()
    SILENT = auto()
    CORDONED = auto()
    BUSY = auto()
    NOT_PINNED = auto()
    REQUIRE = auto()
    FORBID = auto()
    CPU = auto()
    MEM = auto()
    WATTS = auto()
    FREE_MEM = auto()
    DISK = auto()
    PORT = auto()
    REPLICA = auto()
    APART = auto()
    FAILED = auto()
    USER = auto()
    CORES = auto()
    GPU = auto()
    KEPT = auto()
    GIVEN_UP = auto()
    UNREADABLE = auto()
    FULL = auto()
    READ_ONLY = auto()
    STATE_PATH = auto()
    IMAGE = auto()
    OLD_KEEPER = auto()
    FAILING = auto()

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
    Rejection.GIVEN_UP: f"it failed to start there {MOST_FAILED_STARTS} times",
    Rejection.UNREADABLE: "one of its records cannot be read",
    Rejection.FULL: "its disk is full",
    Rejection.READ_ONLY: "its disk is read-only",
    Rejection.STATE_PATH: "cannot give it its state_path",
    Rejection.IMAGE: "cannot run an image",
    Rejection.OLD_KEEPER: "its keeper is too old for one of the program's keys",
    Rejection.FAILING: "jobs keep failing there",
}
_BY_KEY = {"state_path": Rejection.STATE_PATH, "image": Rejection.IMAGE}
_KEY_OF = {rejection: key for key, rejection in _BY_KEY.items()}
UNABLE = (*_KEY_OF, Rejection.OLD_KEEPER)
LACKING = {Lack.CORES: Rejection.CORES, Lack.GPU: Rejection.GPU}
# By the column of a need, the most basic first.
_SHORT_IN_BOOKS = {CPU: Rejection.CPU, MEM: Rejection.MEM, WATTS: Rejection.WATTS}
_SHORT = _SHORT_IN_BOOKS | {FREE_MEM: Rejection.FREE_MEM, DISK: Rejection.DISK}
_BY_CONDITION = np.array([Rejection.NONE if each == Condition.OPEN else Rejection[each.name] for each in Condition])
# What the end of another program can mend.
SHORTAGES = (*_SHORT.values(), Rejection.PORT, *LACKING.values())


def rejections(view: LeaderView, replica: UnitReplica, now: float | None) -> Rejections:
    """One Rejection a member. With no `now`, earlier failures are not held against a member."""
    table = view.table
    found = np.zeros(len(table.names), dtype=np.int8)
    # Later lines overwrite earlier ones, so the most basic reason is the one that stays.
    for member, rejection in conflicts(view, replica, now).items():
        if member in table.slot:
            found[table.slot[member]] = rejection
    if replica.rules.asks:
        lacks = table.shortages.of(replica.rules.asks)
        for lack, rejection in LACKING.items():
            found[lacks == lack.value] = rejection
    short = np.maximum(table.room.T, 0) < needs(view, replica).T
    if replica.standbys:
        short[DISK, [table.slot[name] for name in replica.standbys if name in table.slot]] = False
    for column in reversed(np.nonzero(short.any(axis=1))[0].tolist()):
        found[short[column]] = _SHORT[column]
    _apply_rules(found, table, replica.rules)
    if len(closed := table.closed):
        found[closed] = _BY_CONDITION[table.condition[closed]]
    if replica.pin:
        elsewhere = np.ones(len(found), dtype=bool)
        elsewhere[[table.slot[name] for name in replica.pin if name in table.slot]] = False
        found[elsewhere] = Rejection.NOT_PINNED
    return found


def _apply_rules(found: Rejections, table: MemberTable, rules: Rules) -> None:
    for term in rules.forbid:
        found[table.labelled(term)] = Rejection.FORBID
    for term in rules.require:
        found[~table.labelled(term)] = Rejection.REQUIRE
    found[table.refusing(rules.users)] = Rejection.USER
    for key in rules.keys:
        found[table.lacking(key)] = _BY_KEY.get(key, Rejection.OLD_KEEPER)


def unfitness(view: LeaderView, replica: UnitReplica, member: str) -> Rejection:
    """What rules the member out, whatever else runs there."""
    if replica.pin and member not in replica.pin:
        return Rejection.NOT_PINNED
    _apply_rules(found := np.zeros(len(view.table.names), dtype=np.int8), view.table, replica.rules)
    return Rejection(found[view.table.slot[member]])


def misfit_in_place(view: LeaderView, replica: UnitReplica, member: str) -> Rejection:
    """Whether the replica fits on its own holder, once what it has booked there is given back."""
    table, held = view.table, NOTHING
    for id in replica.ids:
        if booking := view.books.entries.get(id, {}).get(member):
            held = held.plus(booking.amounts)
    slot = table.slot[member]
    freed = np.array(need_of(held, view.doc.policy.mem_overcommit))
    need = np.broadcast_to(needs(view, replica), table.room.shape)[slot]
    short = need > np.maximum(table.room[slot], 0) + freed
    for column, rejection in _SHORT_IN_BOOKS.items():
        if short[column]:
            return rejection
    return Rejection.PORT if member in _port_holders(view, replica) else Rejection.NONE


def conflicts(view: LeaderView, replica: UnitReplica, now: float | None) -> dict[str, Rejection]:
    """The members that other instances, or its own past, rule out."""
    doc, entries = view.doc, view.books.entries
    found = dict.fromkeys(_port_holders(view, replica), Rejection.PORT) if replica.ports else {}
    if view.kept:
        found.update(dict.fromkeys(_kept_from(view, replica), Rejection.KEPT))
    if now is not None and (doc.failing or doc.arrays):
        found.update(dict.fromkeys(_failing_for(view, replica), Rejection.FAILING))
    for name in replica.programs:
        if now is not None and (history := doc.histories.get(name)):
            found.update(dict.fromkeys(failed_lately_on(history, now), Rejection.FAILED))
            if history.failed_starts:
                found.update(dict.fromkeys(given_up_on(doc, replica.programs), Rejection.GIVEN_UP))
        for other in (*doc.programs[name].spec.apart_from, *view.avoided_by.get(name, ())):
            for instance in doc.replicas_of(other).values():
                if instance.active or ((program := doc.programs.get(other)) and program.declares(instance.index)):
                    found.update(dict.fromkeys(entries.get(instance.ident, ()), Rejection.APART))
        for index, instance in doc.replicas_of(name).items():
            if index != replica.index and (instance.active or doc.programs[name].declares(index)):
                found.update(dict.fromkeys(entries.get(instance.ident, ()), Rejection.REPLICA))
    return found


def _failing_for(view: LeaderView, replica: UnitReplica) -> list[str]:
    """An array's new tasks also keep away while it is not yet known whether the earlier ones fail everywhere."""
    if view.jobs.isdisjoint(replica.programs):
        return []
    line = view.lines.line_of(replica.anchor)
    in_doubt = view.lines.awaiting_retry(line.array) if line and line.holder is None else {}
    return [*view.shunned(), *(member for member, count in in_doubt.items() if count >= FAILURES_TO_SHUN)]


def _kept_from(view: LeaderView, replica: UnitReplica) -> list[str]:
    """One that runs already, or reserves nothing, takes no room from those that wait."""
    amounts, instance = replica.amounts, view.doc.instances.get(replica.ids[0])
    reserves = amounts.millicores or amounts.mem or amounts.milliwatts or replica.ports
    if not (reserves or replica.rules.asks or replica.rules.watts_by_class) or (instance and instance.reservation):
        return []
    turn, queues = view.turn(replica.anchor), view.queues(replica.anchor)
    return [member for member, kept in view.kept.items() if (queues or kept.firmly) and kept.turn < turn]


def matches_labels(table: MemberTable, rules: Rules) -> Flags:
    _apply_rules(found := np.zeros(len(table.names), dtype=np.int8), table, rules)
    matching: Flags = found == 0
    if rules.asks:
        matching &= table.shortages.of(rules.asks) == 0
    return matching


def class_watts(table: MemberTable, rules: Rules) -> Floats:
    """The need that depends on the member, as one row a member."""
    need = np.zeros_like(table.room)
    for watts_table in rules.watts_by_class:
        need[:, WATTS] += table.milliwatts(watts_table)
    return need


def summary(table: MemberTable, found: Rejections, besides: str | None = None) -> str:
    codes: dict[str, int] = {
        name: code for name, code in zip(table.names, found.tolist(), strict=True) if name != besides and code
    }
    codes = {name: code for name, code in codes.items() if code != Rejection.NOT_PINNED} or codes
    if not (codes or besides):
        return "the mesh has no members"
    return summed_up(codes, lambda name: text_for(table, name, Rejection(codes[name])), lambda n: Rejection(n).text)


def text_for(table: MemberTable, member: str, rejection: Rejection) -> str:
    """With the member's own reason, where it has given one."""
    why = table.lacks_of(member).get(_KEY_OF.get(rejection, ""))
    return f"{rejection.text} ({why})" if why else rejection.text


def needs(view: LeaderView, replica: UnitReplica) -> Floats:
    """One row for all members, or one for each."""
    need = np.array([need_of(replica.amounts, view.doc.policy.mem_overcommit)])
    return need + class_watts(view.table, replica.rules) if replica.rules.watts_by_class else need


def _port_holders(view: LeaderView, replica: UnitReplica) -> set[str]:
    ids, ports = replica.ids, view.books.ports
    return {member for port in replica.ports for member, id in ports.get(port, ()) if id not in ids}
