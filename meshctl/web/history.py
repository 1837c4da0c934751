"""Each member's load over the last hour. The store keeps no history, so this begins when the server does."""

from collections.abc import Mapping
from typing import NamedTuple

STEP_S = 2
KEPT_S = 3600
POINTS = 150  # in a chart, at most
_SPANS_S = (120, 180, 300, 600, 900, 1200, 1800, 2700, KEPT_S)
_UNKNOWN = 255
_MOST_MISSED = 2  # steps that a slow overview may skip without leaving a gap


class Sample(NamedTuple):
    """In percent, so that each figure is kept in one byte."""

    owner_cpu: int
    mesh_cpu: int
    owner_mem: int
    mesh_mem: int
    busy: int  # 100 or 0


_WIDTH = len(Sample._fields)
_GAP = bytes([_UNKNOWN]) * _WIDTH


class Window(NamedTuple):
    """Steps are counted from 1970, and a point begins at a multiple of its length, so that past points hold still."""

    first: int
    stride: int
    points: int

    @property
    def start(self) -> int:
        return self.first * STEP_S

    @property
    def span_s(self) -> int:
        return self.stride * self.points * STEP_S


class History:
    def __init__(self) -> None:
        self._rows: dict[str, bytearray] = {}  # each ends at step `_last`
        self._last = 0

    def is_due(self, time: float) -> bool:
        return time // STEP_S != self._last

    def record(self, time: float, samples: Mapping[str, Sample | None]) -> None:
        """`samples` has every member. A clock that is set back begins the history again."""
        step = int(time // STEP_S)
        missed, self._last = step - self._last - 1, step
        before = self._rows if 0 <= missed < KEPT_S // STEP_S else {}
        self._rows = {name: before.get(name, bytearray()) for name in samples}
        for name, sample in samples.items():
            row, now = self._rows[name], _GAP if sample is None else bytes(sample)
            if row:
                row += (now if missed <= _MOST_MISSED else _GAP) * missed
            row += now
            del row[: -KEPT_S // STEP_S * _WIDTH]

    def window(self) -> Window:
        """The shortest that shows all there is."""
        known_s = max(map(len, self._rows.values()), default=0) // _WIDTH * STEP_S
        steps = next(span for span in _SPANS_S if span >= known_s) // STEP_S
        stride = -(-steps // POINTS)
        return Window((self._last // stride + 1) * stride - steps, stride, steps // stride)

    def series(self, member: str, figure: str, window: Window) -> list[int | None]:
        """The mean of one of `Sample`'s figures for each point, or None where nothing is known."""
        known = self._rows.get(member, bytearray())[Sample._fields.index(figure) :: _WIDTH]
        shown = self._last + 1 - window.first
        known = known[-shown:].rjust(shown, _GAP[:1])
        parts = (known[at : at + window.stride].replace(_GAP[:1], b"") for at in range(0, shown, window.stride))
        return [round(sum(part) / len(part)) if part else None for part in parts]
