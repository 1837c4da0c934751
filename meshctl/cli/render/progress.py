"""The progress of a move: a line for each phase, and on a terminal a live one for the copy."""

import shutil
import sys
from collections.abc import Callable

from meshctl.cli.render.output import complain, is_terminal, say
from meshctl.client.values import MoveProgress, MoveStatus
from meshctl.model.quantities import format_duration, format_size

NO_LEADER = "the mesh has no leader, so nothing moves until an agent leads"

_PHASES = {
    "copying": "copying state from {source} to {target}",
    "handoff": "handoff: stopping on {source}, and copying the last changes",
    "starting": "starting on {target}",
}
_BAR_WIDTH = 20
_ERASE_LINE = "\r\x1b[K"


class MoveDisplay:
    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._led = True
        self._said: str | None = None
        self._pass_began: tuple[float, int] | None = None  # when, and with how many bytes done
        self._done_bytes = 0

    def show(self, progress: MoveProgress) -> None:
        self.close()
        if self._led and not progress.leader:
            complain(NO_LEADER)
        self._led = bool(progress.leader)
        move, line = progress.move, progress.waits_for
        if move:
            line = _PHASES[move.phase].format(source=move.source, target=move.target)
        if line and line != self._said:
            say(line)
            self._said, self._pass_began = line, None
        if move and move.done_bytes < move.total_bytes:
            self._redraw(self._meter(move))

    def close(self) -> None:
        self._redraw("")

    def _redraw(self, line: str) -> None:
        if is_terminal(sys.stdout):
            print(_ERASE_LINE + line[: shutil.get_terminal_size().columns - 1], end="", flush=True)

    def _meter(self, move: MoveStatus) -> str:
        done, total, now = move.done_bytes, move.total_bytes, self._clock()
        if self._pass_began is None or done < self._done_bytes:
            self._pass_began = (now, done)
        self._done_bytes = done
        began, done_then = self._pass_began
        line = f"[{'#' * (_BAR_WIDTH * done // total):-<{_BAR_WIDTH}}] {format_size(done)} of {format_size(total)}"
        if done > done_then and now > began:
            rate = (done - done_then) / (now - began)
            line += f", {format_size(rate)}/s, {format_duration(round((total - done) / rate))} left"
        return line
