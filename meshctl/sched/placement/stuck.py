"""Units that fit nowhere. They keep their reason, and are not tried again until something changes that could help."""

import math
from collections.abc import Iterable, KeysView, Mapping
from itertools import islice
from typing import NamedTuple

import numpy as np

from meshctl.sched.score.filter import Rejection, Rejections, needs
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.view.member_table import DISK, FREE_MEM, Floats
from meshctl.sched.view.unit_replica import UnitReplica

# Time or load alone may open a way to make room, so each tick tries the oldest again in any case.
RETRY_AFTER_S = 10.0

_BY_LOAD = {FREE_MEM: Rejection.FREE_MEM, DISK: Rejection.DISK}
_BY_TIME = (Rejection.FAILED, Rejection.KEPT)


class _Entry(NamedTuple):
    since: float
    programs: set[str]


class Stuck:
    def __init__(self) -> None:
        self._entries: dict[str, _Entry] = {}  # by anchor, the oldest first
        self._explanations: dict[str, Explanation] = {}
        self._version = -1  # of the view
        self._wanted: Floats | None = None  # like `room`: the least that would let one of them in

    @property
    def anchors(self) -> KeysView[str]:
        return self._entries.keys()

    def add(self, tick: Tick, replica: UnitReplica, found: Rejections | None, why: Mapping[str, Explanation]) -> None:
        codes = set() if found is None else set(found.tobytes())
        if not codes.isdisjoint(_BY_TIME):
            tick.view.unsettled.add(replica.anchor)
            return
        self._entries.setdefault(replica.anchor, _Entry(tick.now, set())).programs.update(why)
        for name, explanation in why.items():
            self._explanations.setdefault(name, explanation)
        for column, rejection in _BY_LOAD.items():
            if rejection in codes:
                if self._wanted is None:
                    self._wanted = np.full_like(tick.view.table.room, math.inf)
                wanted = self._wanted[:, column]
                np.minimum(wanted, needs(tick.view, replica)[:, column], out=wanted, where=found == rejection.value)

    def wake(self, tick: Tick) -> None:
        view, wanted = tick.view, self._wanted
        if view.version != self._version or (wanted is not None and _has_room(view.table.room, wanted)):
            self._version, self._wanted = view.version, None
            view.unsettled.update(self._entries)
            self._entries, self._explanations = {}, {}
        oldest = islice(self._entries.items(), 1)
        view.unsettled.update(anchor for anchor, entry in oldest if tick.now - entry.since >= RETRY_AFTER_S)

    def forget(self, anchors: Iterable[str]) -> None:
        for anchor in anchors if self._entries else ():
            for name in self._entries.pop(anchor).programs if anchor in self._entries else ():
                self._explanations.pop(name, None)

    def explain(self, tick: Tick) -> None:
        tick.explanations = self._explanations | tick.explanations


def _has_room(room: Floats, wanted: Floats) -> bool:
    return bool((np.isfinite(wanted) & (room >= wanted)).any())
