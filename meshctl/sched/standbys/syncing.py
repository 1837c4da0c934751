"""What a holder syncs to whom, and when."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.process import OWNER, Process
from meshctl.model.programs import Instance, instance_id
from meshctl.model.standbys import State
from meshctl.sched.standbys.wishes import wishes_of
from meshctl.sched.view.units import anchor_of, unit_of
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.holder import current_copy
from meshctl.sched.worker.supplies import is_to_be_thinned
from meshctl.sched.worker.trust import may_stand_by

# What a sync costs the program, or an owner, is held to this share of the time.
COST_SHARE = 0.01
# Over about this long, so that one slow freeze does not put the next sync off.
_AVERAGED_OVER_S = 30.0
MOST_FROZEN_S = 10.0


class Plan(NamedTuple):
    """These states go to the standby together, as of one instant."""

    standby: str
    states: tuple[State, ...]
    writers: tuple[str, ...]  # all instances of the unit replica, as one may write in another's directory

    @property
    def ids(self) -> tuple[str, ...]:
        return tuple(state.id for state in self.states)


def plans(doc: Document, has: LocalState) -> set[Plan]:
    if has.store_is_behind or doc.is_catching_up:
        return set()
    return {plan for each in doc.unsynced_on(has.member).values() for plan in _plans_with(doc, has, each)}


def still_holds(doc: Document, has: LocalState, plan: Plan) -> bool:
    if has.store_is_behind or doc.is_catching_up:
        return False
    unsynced = doc.unsynced_on(has.member)
    return any(plan in _plans_with(doc, has, unsynced[id]) for id in plan.ids if id in unsynced)


def _plans_with(doc: Document, has: LocalState, instance: Instance) -> Iterator[Plan]:
    unit = unit_of(doc, anchor_of(doc, instance.program))
    wishes, held = wishes_of(doc, unit), doc.held_by(has.member)
    writers = tuple(instance_id(name, instance.index) for name in unit)
    parts = [part for name in wishes.programs if (part := held.get(instance_id(name, instance.index)))]
    parts = [part for part in parts if part.has_state]
    if instance not in parts or not all(_can_be_read(doc, has, part) for part in parts):
        return
    for standby in instance.standbys:
        is_named = all(standby in part.standbys for part in parts) and may_stand_by(doc, instance.program, standby)
        if is_named and doc.is_up(standby) and standby not in instance.synced:
            yield Plan(standby, tuple(State(p.ident, p.lineage, p.epoch) for p in parts), writers)


def _can_be_read(doc: Document, has: LocalState, instance: Instance) -> bool:
    """An operator who goes back to a standby's copy means the one that it has now."""
    move, copy = doc.move_of.get(instance.ident), current_copy(has, instance)
    is_staying = move is None or move.phase == "copying"
    return is_staying and copy is not None and not (copy.seal or instance.missing or instance.recall)


def keeping_memory(doc: Document, ids: Iterable[str]) -> list[str]:
    """Those of which a copy must have a checkpoint, once they have begun to run."""
    instances = (doc.instances[id] for id in ids if id in doc.instances)
    pairs = ((each, doc.programs.get(each.program)) for each in instances)
    return [
        each.ident for each, program in pairs if program and program.spec.keeps_memory and not each.finished(program)
    ]


def is_moving_there(doc: Document, plan: Plan) -> bool:
    """Then the move does the syncing."""
    return any(id in doc.move_of and doc.move_of[id].target == plan.standby for id in plan.ids)


def awaits_thinning(doc: Document, has: LocalState, plan: Plan) -> bool:
    """Then its last sync is about to get much smaller."""
    instance = doc.instances.get(plan.ids[0])
    program = doc.programs.get(instance.program) if instance else None
    return bool(instance and program and is_to_be_thinned(has, program, instance))


def starts_from_a_bundle(doc: Document, plan: Plan) -> bool:
    """Its first state is on other members already, so a job that ends soon is synced only then."""
    instance = doc.instances.get(plan.ids[0])
    program = doc.programs.get(instance.program) if instance else None
    is_fresh = instance and not (instance.origin or instance.arrived_by or instance.spent)
    return bool(is_fresh and program and program.spec.files and program.spec.kind == "job")


def halts_of(processes: Mapping[str, Process], plan: Plan) -> set[Process]:
    """The programs that have ended, were evicted, or are frozen for the owner. Each new one calls for a last sync."""
    return {each for each in map(processes.get, plan.ids) if each and (each.over or OWNER in each.frozen)}


def at_rest(doc: Document, plan: Plan) -> list[Instance]:
    """Those that do not run, and of which the standby is not yet known to have the last state."""
    instances = (doc.instances.get(id) for id in plan.ids)
    return [each for each in instances if each and not (each.active or each.booked) and plan.standby not in each.synced]


def once_synced(doc: Document, plan: Plan) -> Edit:
    """Made before a sync and committed after it, so it holds only if none of them was started in between."""
    return Edit(doc).put(*(replace(each, synced=(*each.synced, plan.standby)) for each in at_rest(doc, plan)))


def cost_of(doc: Document, has: LocalState, plan: Plan, frozen_s: float, took_s: float) -> float:
    """The program is held still for each of its standbys. An owner is bothered by all of a sync."""
    instance = doc.instances.get(plan.ids[0])
    return (took_s if has.claimed or has.sensed else frozen_s) * (len(instance.standbys) if instance else 1)


def paid_at(earlier: float, now: float, cost_s: float) -> float:
    """When the syncs so far have cost no more than their share."""
    return max(earlier, now - _AVERAGED_OVER_S) + cost_s / COST_SHARE
