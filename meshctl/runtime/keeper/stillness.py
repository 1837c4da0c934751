"""Holding a tree still for the instant of a sync.

That comes every few seconds and takes milliseconds. So, unlike other freezes, it is neither recorded nor shown, and the
checks of readiness and health go on. One that lasts becomes an ordinary freeze, and none outlasts its limit.
"""

from collections.abc import Callable

from meshctl.runtime.keeper.loop import Alarm, Loop

_UNSEEN_S = 0.5


class Stillness:
    def __init__(self, loop: Loop, on_change: Callable[[], None]) -> None:
        self.holds = self.is_long = False
        self._on_change = on_change
        self._lasts, self._ends = Alarm(loop, self._show), Alarm(loop, self._run_out)

    def begin(self, limit_s: float) -> None:
        self.holds = True
        self._lasts.after(_UNSEEN_S)
        self._ends.after(limit_s)
        self._on_change()

    def drop(self) -> bool:
        """Returns whether it had held until now."""
        held, self.holds, self.is_long = self.holds, False, False
        self._lasts.cancel()
        self._ends.cancel()
        return held

    def end(self) -> bool:
        if held := self.drop():
            self._on_change()
        return held

    def _run_out(self) -> None:
        self.end()

    def _show(self) -> None:
        self.is_long = True
        self._on_change()
