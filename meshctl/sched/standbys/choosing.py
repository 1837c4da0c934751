"""Which members stand by for each unit replica.

One stays until it is lost, drained, out of disk or ruled out, or a member that nobody owns can take an owned one's
place. It then keeps its copy, as a former standby, until the others have theirs.
"""

from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.names import some_of
from meshctl.model.programs import Instance
from meshctl.sched.members.standings import Standings
from meshctl.sched.moves.residents import residents_of
from meshctl.sched.moves.start import describe
from meshctl.sched.score.filter import Rejection, matches_labels
from meshctl.sched.score.summing_up import summed_up
from meshctl.sched.standbys.wishes import Wishes, wishes_of
from meshctl.sched.tick import Tick
from meshctl.sched.view.books import STANDBY_TREES, use_of
from meshctl.sched.view.member_table import DISK, Condition
from meshctl.sched.view.unit_replica import replica_of

_DRAINED, _UNLABELLED, _NO_DISK = "being drained", "lacks a label in standby_require", Rejection.DISK.text
_UNWELCOME = Rejection.USER.text
_BY_CONDITION = {
    Condition[name]: Rejection[name].text for name in ("DOWN", "SILENT", "CORDONED", "UNREADABLE", "FULL", "READ_ONLY")
}


class _Choice(NamedTuple):
    members: tuple[str, ...]
    shortfall: str | None


def tend_standbys(tick: Tick, anchor: str, standings: Standings) -> None:
    doc, view = tick.doc, tick.view
    if view.with_standbys.isdisjoint(unit := view.unit(anchor)):
        return
    wishes = wishes_of(doc, unit)
    if not wishes.standbys and not any(_names_any(each) for name in unit for each in doc.replicas_of(name).values()):
        view.with_standbys.difference_update(unit)
        return
    for _, resident in sorted(residents_of(view, anchor).items()):
        parts = [part for part in resident.parts if part.program in wishes.programs and wishes.standbys]
        is_steady = doc.is_up(resident.member) and not any(each.missing or each.ident in doc.move_of for each in parts)
        if parts and is_steady:
            _tend(tick, anchor, parts, wishes, standings)
        if others := [part for part in resident.parts if part not in parts and _names_any(part)]:
            tick.stage(tick.edit(*(_with(part, _Choice((), None), (), ()) for part in others)))


def may_need_others(doc: Document, name: str) -> bool:
    """Whether a change in free disk can matter to it. Not to one that is at rest, and synced to all its standbys."""
    replicas = doc.replicas_of(name).values()
    return any(each.in_use or each.standby_shortfall or not each.synced or each.former_standbys for each in replicas)


def _names_any(instance: Instance) -> bool:
    return bool(instance.standbys or instance.former_standbys or instance.standby_shortfall)


def _with(instance: Instance, choice: _Choice, former: tuple[str, ...], synced: tuple[str, ...]) -> Instance:
    return replace(
        instance, standbys=choice.members, former_standbys=former, synced=synced, standby_shortfall=choice.shortfall
    )


def _tend(tick: Tick, anchor: str, parts: list[Instance], wishes: Wishes, standings: Standings) -> None:
    doc, holder = tick.doc, parts[0].holder
    old = {name for part in parts for name in part.standbys}
    choice = _Chooser(tick, anchor, parts, wishes, standings).choose(old)
    is_served = not choice.shortfall and all(doc.has_standby_copy(p, name) for p in parts for name in choice.members)
    earlier = old.union(*(part.former_standbys for part in parts)).difference(choice.members, [holder])
    former = () if is_served else tuple(sorted(earlier & doc.members.keys()))
    if wishes.is_optional:
        choice = choice._replace(shortfall=None)

    def synced(part: Instance) -> tuple[str, ...]:
        return tuple(name for name in part.synced if name in choice.members and doc.has_standby_copy(part, name))

    if changed := [new for part in parts if (new := _with(part, choice, former, synced(part))) != part]:
        edit, name = tick.edit(*changed), describe(tick, tuple(part.program for part in parts), parts[0].index)
        if (added := sorted(set(choice.members) - old)) and doc.programs[anchor].array is None:
            instead = f", in place of {some_of(left)}" if (left := sorted(old - set(choice.members))) else ""
            edit.note("standby", f"{name} gets a standby on {some_of(added)}{instead}", anchor, added[0])
        if choice.shortfall not in (None, parts[0].standby_shortfall):
            edit.note("warning", f"{name} has {choice.shortfall}", anchor)
        tick.stage(edit)


class _Chooser:
    def __init__(self, tick: Tick, anchor: str, parts: list[Instance], wishes: Wishes, standings: Standings) -> None:
        self._tick, self._anchor, self._parts, self._wishes, self._standings = tick, anchor, parts, wishes, standings
        self._doc, self._table = tick.doc, tick.view.table
        self._bytes = STANDBY_TREES * sum(use.disk for part in parts if (use := use_of(tick.doc, part)))

    def choose(self, old: set[str]) -> _Choice:
        doc, wanted, holder = self._doc, self._wishes.standbys, self._parts[0].holder
        against = {name: self._why_no_longer(name) for name in old if name in self._table.slot and name != holder}
        if len(against) == wanted and not any(why or doc.members[name].owned for name, why in against.items()):
            return _Choice(tuple(sorted(against)), None)
        against |= {name: self._why_not(name) for name in self._table.names if name not in old and name != holder}
        chosen = self._ranked([name for name, why in against.items() if not why], old)[:wanted]
        if len(chosen) == wanted:
            return _Choice(tuple(sorted(chosen)), None)
        # With nobody to take its place, one may yet come back, or get room.
        ailing = sorted(name for name in old if against.get(name) not in (None, _DRAINED, _UNLABELLED, _UNWELCOME))
        ruled_out = {name: why for name, why in sorted(against.items()) if why}
        shortfall = f"{len(chosen)} of {wanted} standbys: {summed_up(ruled_out, ruled_out.__getitem__, str)}"
        return _Choice(tuple(sorted([*chosen, *ailing][:wanted])), shortfall)

    def _ranked(self, names: list[str], old: set[str]) -> list[str]:
        doc, table, parts = self._doc, self._table, self._parts
        replica = replica_of(doc, self._anchor, [part.program for part in parts], parts[0].index)
        can_run, with_copies = matches_labels(table, replica.rules), doc.copies_of(parts[0].ident)
        hosts = {each.holder for each in doc.replicas_of(parts[0].program).values()}

        def rank(name: str) -> tuple[object, ...]:
            slot = table.slot[name]
            is_unfit = not can_run[slot] or name in hosts or name not in (replica.pin or (name,))
            newest = max((copy.epoch for copy in with_copies.get(name, ())), default=0)
            wanting = (is_unfit, -newest, table.busy[slot])
            return doc.members[name].owned, name not in old, *wanting, doc.standing_by[name], name

        return sorted(names, key=rank)

    def _why_no_longer(self, name: str) -> str | None:
        doc, tick = self._doc, self._tick
        if why := self._why_never(name):
            return why
        if not doc.is_up(name):
            if self._standings.absent_for(name, tick.now) >= tick.policy.replace_after:
                return _BY_CONDITION[Condition.DOWN]
            tick.view.unsettled.add(self._anchor)
            return None
        if fault := doc.disk_fault_of(name):
            return f"its disk is {fault}"
        has_none = all(name not in doc.standbys_of(part.ident) for part in self._parts)
        return _NO_DISK if has_none and self._table.room[self._table.slot[name], DISK] < 0 else None

    def _why_not(self, name: str) -> str | None:
        slot = self._table.slot[name]
        why = self._why_never(name) or _BY_CONDITION.get(Condition(self._table.condition[slot]))
        has_one = all(name in self._doc.standbys_of(part.ident) for part in self._parts)
        return why or (None if has_one or self._table.room[slot, DISK] >= self._bytes else _NO_DISK)

    def _why_never(self, name: str) -> str | None:
        if not all(self._table.labelled(term)[self._table.slot[name]] for term in self._wishes.require):
            return _UNLABELLED
        if not all(map(self._doc.members[name].allows, self._wishes.users)):
            return _UNWELCOME
        return _DRAINED if self._doc.marks_of(name).draining else None
