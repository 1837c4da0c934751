"""When a member is busy, and what its guests do then. The leader, the member and `status` all ask here.

A member is busy while its owner has claimed it, or while its latch is set: hot for `owner_hold` sets the latch, cool
for as long lifts it, and in between nothing changes.

    on_owner   minds its owner   yields   then
    stay       no                no       runs on
    move       yes               no       runs on until it is moved
    freeze     yes               yes      is frozen until it is moved or the member is free
    evict      yes               yes      is stopped, and moved at once

A member's own `on_owner`, its rule, raises each guest's to at least that row. It also moves the guests that the leader
would otherwise leave alone, for a pin or `rebalance = false`.
"""

from typing import NamedTuple

from meshctl.model.document import Document
from meshctl.model.members import OWNER_RULES, Load, OwnerRule
from meshctl.model.policy import Policy
from meshctl.model.spec import OnOwner, Spec

COOL_BELOW = 0.6
GPU_COOL_ABOVE = 1.33
# Guests alone raise pressure, so it counts only beside this much foreign load.
PRESSURE_NEEDS_CORES = 0.25

_STRENGTH = {name: strength for strength, name in enumerate(("stay", *OWNER_RULES))}


def why_busy(doc: Document, member: str) -> str | None:
    """As the leader has concluded it."""
    marks, standing = doc.marks.get(member), doc.standings.get(member)
    return busy_for(claimed=bool(marks and marks.claim), sensed=standing.sensed if standing else None)


def why_busy_by_report(doc: Document, member: str) -> str | None:
    """With the member's own word too, which is current when there is no leader."""
    report = doc.reports.get(member)
    return why_busy(doc, member) or (report.sensed if report else None)


def busy_for(*, claimed: bool, sensed: str | None) -> str | None:
    return "its owner has claimed it" if claimed else sensed


class Reaction(NamedTuple):
    """What one guest does about its member's owner at this moment."""

    on_owner: OnOwner
    busy: str | None  # why the member is
    imposed: bool = False  # by the member's rule

    @property
    def leaves(self) -> bool:
        """It should be elsewhere."""
        return self.busy is not None and self.on_owner != "stay"

    @property
    def yields(self) -> bool:
        """It may not run here."""
        return self.is_frozen or self.is_evicted

    @property
    def is_frozen(self) -> bool:
        return self.busy is not None and self.on_owner == "freeze"

    @property
    def is_evicted(self) -> bool:
        return self.busy is not None and self.on_owner == "evict"

    def explained(self, text: str, member: str) -> str:
        """The text, with the member's rule where that decides."""
        return with_rule(text, member, self.on_owner if self.imposed else None)


def reaction(on_owner: OnOwner, rule: OwnerRule | None, busy: str | None) -> Reaction:
    """`on_owner` is the guest's, and `rule` its member's."""
    if rule and _STRENGTH[rule] > _STRENGTH[on_owner]:
        return Reaction(rule, busy, imposed=True)
    return Reaction(on_owner, busy)


def reaction_of(doc: Document, spec: Spec, member: str, *, by_report: bool = False) -> Reaction:
    return reaction(spec.on_owner, rule_of(doc, member), (why_busy_by_report if by_report else why_busy)(doc, member))


def rule_of(doc: Document, member: str | None) -> OwnerRule | None:
    record = doc.members.get(member or "")
    return record.on_owner if record else None


def minds_owner(doc: Document, spec: Spec, member: str | None) -> bool:
    """Whether it leaves that member once that is busy."""
    return spec.on_owner != "stay" or rule_of(doc, member) is not None


def with_rule(text: str, member: str, rule: OnOwner | None) -> str:
    return f'{text}, and {member} has on_owner = "{rule}"' if rule else text


class Sensed(NamedTuple):
    reason: str | None = None
    by_pressure: bool = False


FREE = Sensed()


def heat(load: Load, cores: float, policy: Policy) -> Sensed:
    if load.person:
        return Sensed("a person is at the machine")
    if load.foreign_cpu > policy.owner_cpu * cores:
        return Sensed(f"other programs use {load.foreign_cpu:.1f} of its {cores:g} cores")
    if load.gpu_share is not None and load.gpu_share < policy.guest_gpu_min:
        return Sensed(f"other programs leave {load.gpu_share:.0%} of its GPU")
    if (pressure := _counted_pressure(load)) > policy.owner_psi:
        return Sensed(f"CPU pressure is {pressure:.0%} while other programs run", by_pressure=True)
    return FREE


def is_cool(load: Load, cores: float, policy: Policy, by_pressure: bool) -> bool:
    return (
        not load.person
        and (load.foreign_cpu < COOL_BELOW * policy.owner_cpu * cores)
        and (load.gpu_share is None or load.gpu_share > GPU_COOL_ABOVE * policy.guest_gpu_min or load.gpu_share >= 1)
        and _counted_pressure(load) < COOL_BELOW * policy.owner_psi
        # Pressure falls as soon as the guests have left, which says nothing about the owner.
        and not (by_pressure and load.foreign_cpu >= PRESSURE_NEEDS_CORES)
    )


def _counted_pressure(load: Load) -> float:
    return (load.psi_cpu or 0.0) if load.foreign_cpu >= PRESSURE_NEEDS_CORES else 0.0


class Latch:
    """The timer of one member."""

    def __init__(self) -> None:
        self._toward_busy = False
        self._since: float | None = None

    @property
    def is_running(self) -> bool:
        return self._since is not None

    def step(self, sensed: Sensed, load: Load, cores: float, policy: Policy, now: float) -> Sensed:
        if sensed.reason is None:
            toward = heat(load, cores, policy)
        else:
            toward = FREE if is_cool(load, cores, policy, sensed.by_pressure) else sensed
        if toward == sensed:
            self._since = None
            return sensed
        if self._since is None or self._toward_busy != (toward is not FREE):
            self._since, self._toward_busy = now, toward is not FREE
        return toward if now - self._since >= policy.owner_hold else sensed
