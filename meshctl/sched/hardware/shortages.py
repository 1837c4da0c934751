"""Which members lack the cores or GPUs for a replica. A member is planned again only when its bookings change."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import NDArray

from meshctl.model.document import Document
from meshctl.model.hardware import Allocation
from meshctl.sched.hardware.allotting import Ask, lack_on
from meshctl.sched.view.books import Books

_UNKNOWN = -1


class Shortages:
    def __init__(self, doc: Document, books: Books, names: list[str], slot: Mapping[str, int]) -> None:
        self._doc, self._books, self._names, self._slot = doc, books, names, slot
        self._lacks: dict[tuple[Ask, ...], NDArray[np.int8]] = {}
        self._planned_on: dict[str, dict[str, Allocation]] = {}

    def of(self, asks: tuple[Ask, ...]) -> NDArray[np.int8]:
        """A Lack for each member, or 0."""
        if asks not in self._lacks:
            self._lacks[asks] = np.full(len(self._names), _UNKNOWN, dtype=np.int8)
        lacks = self._lacks[asks]
        for slot in np.flatnonzero(lacks == _UNKNOWN).tolist():
            name = self._names[slot]
            booked = self._planned_on[name] = dict(self._books.allocations.get(name, {}))
            lacks[slot] = lack_on(self._doc.members[name], booked.values(), asks) or 0
        return lacks

    def refresh(self, members: Iterable[str]) -> bool:
        """Returns whether an earlier answer may have changed."""
        if not self._planned_on:
            return False
        booked, before = self._books.allocations, self._planned_on
        changed = [name for name in members if name in before and before[name] != booked.get(name, {})]
        for name in changed:
            del before[name]
            for lacks in self._lacks.values():
                lacks[self._slot[name]] = _UNKNOWN
        return bool(changed)
