"""The size past which a scenario is refused, so that every run ends in bounded time and memory."""

import math

from meshctl.model.errors import BadInput
from meshctl.model.policy import Policy
from meshctl.sim.script import Command, Scenario

MAX_MEMBERS = 2_000
MAX_INSTANCES = 20_000
MAX_EVENTS = 100_000
MAX_TICKS = 1_000_000
MAX_WORK = 50_000_000  # ticks x (members + instances)


def check_counts(members: int, programs: int, events: int) -> None:
    _at_most(members, MAX_MEMBERS, "members")
    _at_most(programs, MAX_INSTANCES, "programs")
    _at_most(events, MAX_EVENTS, "events")


def check_work(scenario: Scenario) -> None:
    members = len(scenario.members)
    replicas = (spec.replicas for spec in scenario.mesh.programs.values())
    instances = sum(members if count == "all" else min(count, members) for count in replicas)
    _at_most(instances, MAX_INSTANCES, "instances")
    ticks = math.ceil(scenario.duration / _shortest_tick(scenario))
    advice = "; shorten sim.duration or lengthen policy.tick"
    _at_most(ticks, MAX_TICKS, "ticks", advice)
    _at_most(ticks * (members + instances), MAX_WORK, "ticks x (members + instances)", advice)


def _shortest_tick(scenario: Scenario) -> float:
    later = [event.settings.get("tick") for event in scenario.events if isinstance(event, Command)]
    return min(tick for tick in (scenario.mesh.policy.get("tick", Policy().tick), *later) if isinstance(tick, float))


def _at_most(count: int, limit: int, what: str, advice: str = "") -> None:
    if count > limit:
        raise BadInput(f"it has {count:,} {what}, and the limit is {limit:,}{advice}")
