"""The parcels that the leader may move by itself, kept up to date by the change."""

from typing import NamedTuple

from meshctl.model.spec import Spec
from meshctl.sched.fleet import need_of
from meshctl.sched.parcel import Parcel, parcel_of
from meshctl.sched.units import anchor_of
from meshctl.sched.world import World

# The columns of `figures`.
DEMAND, NEED, BUSY_MATTERS = slice(0, 2), slice(2, 7), 7


class Movable(NamedTuple):
    parcel: Parcel
    source: str
    first: bool  # of its unit's replicas
    figures: tuple[float, ...]


def why_fixed(world: World, anchor: str) -> str | None:
    """Why the leader never moves this unit by itself."""
    programs = world.doc.programs
    if programs[anchor].spec.pin:
        return "it is pinned"
    for name in world.unit(anchor):
        if setting := _fixing_setting(programs[name].spec):
            return f"{'it' if name == anchor else name} has {setting}"
    return None


def _fixing_setting(spec: Spec) -> str | None:
    if spec.migrate == "never":
        return 'migrate = "never"'
    if spec.replicas == "all":
        return 'replicas = "all"'
    return None if spec.rebalance else "rebalance = false"


class Movables:
    def __init__(self) -> None:
        self.units: dict[str, list[Movable]] = {}  # by anchor
        self._mem_overcommit = 1.0

    def refresh(self, world: World) -> None:
        doc = world.doc
        if doc.policy.mem_overcommit != self._mem_overcommit:
            self._mem_overcommit = doc.policy.mem_overcommit
            world.reshaped.update(self.units)
        for name in world.reshaped:
            self.units.pop(name, None)
        for anchor in {anchor_of(doc, name) for name in world.reshaped}:
            if unit := self._replicas(world, anchor):
                self.units[anchor] = unit
            else:
                self.units.pop(anchor, None)
        world.reshaped.clear()

    def _replicas(self, world: World, anchor: str) -> list[Movable]:
        doc = world.doc
        if anchor not in doc.programs or why_fixed(world, anchor):
            return []
        programs = world.unit(anchor)
        found: list[Movable] = []
        for index, instance in sorted(doc.replicas_of(anchor).items()):
            if instance.ident in doc.move_of:
                return []
            source = instance.holder
            if source in doc.members and doc.is_up(source) and _runs_whole(world, programs, index, source):
                parcel = parcel_of(doc, anchor, programs, index)
                figures = (*parcel.demand, *need_of(parcel.amounts, self._mem_overcommit), parcel.minds_owner)
                found.append(Movable(parcel, source, not found, figures))
        return found


def _runs_whole(world: World, programs: tuple[str, ...], index: int, member: str) -> bool:
    """All of it is on the member, and some of it runs."""
    doc, runs = world.doc, False
    for name in programs:
        instance = doc.replicas_of(name).get(index)
        if instance is None or instance.holder != member or instance.missing or instance.ident in doc.move_of:
            return False
        runs = runs or (instance.reservation is not None and instance.wanted(doc.programs[name]))
    return runs
