"""Each unit's hold timer. A unit goes by the row of its first replica."""

import numpy as np

from meshctl.sched.view.member_table import Indices

_NO_SOURCE = -1


class Holds:
    def __init__(self) -> None:
        self.since = np.empty(0)
        self._source = np.empty(0, dtype=np.intp)

    def grow_to(self, count: int) -> None:
        more = (0, count - len(self.since))
        self.since, self._source = np.pad(self.since, more), np.pad(self._source, more, constant_values=_NO_SOURCE)

    def end(self, unit: int) -> None:
        self._source[unit] = _NO_SOURCE

    def update(self, units: Indices, sources: Indices, now: float) -> None:
        """These are the candidates. A hold starts for a new one, and for one from a new source."""
        self.since[units[self._source[units] != sources]] = now
        self._source[:] = _NO_SOURCE
        self._source[units] = sources
