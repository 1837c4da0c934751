"""Asking the members of a group's field to measure their round trips."""

import math

from meshctl.model.groups import Survey
from meshctl.sched.groups.field import Field
from meshctl.sched.groups.gang import Gang
from meshctl.sched.tick import Tick

# Every member hears of each survey, and a field changes with every load report.
RESURVEY_AFTER_S = 30.0
# How long a first placement waits for the figures.
ANSWER_WITHIN_S = 2.0


class Surveys:
    def __init__(self) -> None:
        self._asked_at: dict[str, float] = {}

    def ask(self, tick: Tick, gang: Gang, field: Field) -> None:
        if not (gang.is_wanted and len(field.names) > gang.size > 1):  # there is nothing to choose
            return
        name, old = gang.name, tick.doc.surveys.get(gang.name)
        due = old is None or tick.now - self._asked_at.get(name, -math.inf) >= RESURVEY_AFTER_S
        if due and not (old and set(old.members).issuperset(field.names)):
            tick.stage(tick.edit().overwrite(Survey(name, tuple(sorted(field.names)))))
            self._asked_at[name] = tick.now

    def is_awaited(self, tick: Tick, name: str, field: Field) -> bool:
        """Not for members that have entered the field since it was asked."""
        survey, recent = tick.doc.surveys.get(name), tick.now - self._asked_at.get(name, -math.inf) < ANSWER_WITHIN_S
        return survey is not None and recent and not field.is_measured(survey.members)

    def close(self, tick: Tick, name: str) -> None:
        self._asked_at.pop(name, None)
        if name in tick.doc.surveys:
            tick.stage(tick.edit().drop(Survey.key_of(name)))
