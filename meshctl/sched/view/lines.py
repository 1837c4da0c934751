"""The tasks of arrays that wait to start. They are alike, so a tick need only look at the first of each line."""

import heapq
from collections import Counter, defaultdict
from typing import NamedTuple

from meshctl.model.arrays import array_of
from meshctl.model.document import Document
from meshctl.model.programs import Program


class Line(NamedTuple):
    array: str
    pin: tuple[str, ...] = ()
    holder: str | None = None  # of those that have state
    awaits_retry: bool = False
    is_stopped: bool = False  # and was never placed


class Lines:
    def __init__(self, doc: Document) -> None:
        self.touched: set[str] = set()
        self._doc = doc
        self._line_of: dict[str, Line] = {}
        self._heaps: dict[Line, list[tuple[int, str]]] = {}  # one that has left is dropped when it comes to the top
        self._lengths: Counter[Line] = Counter()
        self._started: defaultdict[str, set[str]] = defaultdict(set)  # by array: those that are booked or run

    def line_of(self, name: str) -> Line | None:
        self._refresh()
        return self._line_of.get(name)

    def first_of(self, line: Line) -> str | None:
        self._refresh()
        heap = self._heaps.get(line, [])
        while heap and self._line_of.get(heap[0][1]) != line:
            heapq.heappop(heap)
        return heap[0][1] if heap else None

    def firsts(self) -> set[str]:
        self._refresh()
        return {first for line in self._lengths if not line.is_stopped and (first := self.first_of(line))}

    def started(self, array: str) -> int:
        self._refresh()
        return len(self._started.get(array, ()))

    def awaiting_retry(self, array: str) -> Counter[str]:
        """By the member on which they failed."""
        self._refresh()
        counts = Counter[str]()
        for line, length in self._lengths.items():
            if line.awaits_retry and line.array == array:
                counts[line.holder or ""] += length
        return counts

    def _refresh(self) -> None:
        while self.touched:
            name = self.touched.pop()
            program, array = self._doc.programs.get(name), array_of(name)
            task = program if program and program.array and not program.removed else None
            instance = self._doc.replicas_of(name).get(0)
            if task and instance and instance.in_use:
                self._started[array].add(name)
            elif array in self._started:
                self._started[array].discard(name)
            self._put(name, self._line_for(task) if task else None, task.spec.task or 0 if task else 0)

    def _line_for(self, task: Program) -> Line | None:
        instance, line = self._doc.replicas_of(task.name).get(0), Line(task.array or "", task.spec.pin)
        if instance is None or instance.holder is None:
            return line._replace(is_stopped=task.stopped)
        if instance.in_use or not instance.wanted(task) or instance.ident in self._doc.move_of:
            return None
        return line._replace(holder=instance.holder, awaits_retry=instance.awaits_retry(task))

    def _put(self, name: str, line: Line | None, number: int) -> None:
        if line == (old := self._line_of.get(name)):
            return
        if old:
            del self._line_of[name]
            self._lengths[old] -= 1
            if not self._lengths[old]:
                del self._lengths[old], self._heaps[old]
        if line:
            self._line_of[name] = line
            self._lengths[line] += 1
            heapq.heappush(self._heaps.setdefault(line, []), (number, name))
