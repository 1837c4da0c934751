"""The terminal under `top`: its keys, its size, and putting it back as it was."""

import os
import signal
import sys
import termios
import tty
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import trio
from rich.console import Console

from meshctl.cli.render.output import has_colour
from meshctl.cli.top.frame import frame
from meshctl.client import StoreSettings, connect
from meshctl.client.overview import Overview
from meshctl.wording.remarks import Lines

_LINES_OFF_A_TERMINAL = 60
_ENDINGS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)


def print_once(view: Overview) -> None:
    console = Console(color_system=None, force_terminal=False)
    with console.capture() as captured:
        console.print(frame(view, console.options, _LINES_OFF_A_TERMINAL, live=False))
    print("\n".join(line.rstrip() for line in captured.get().splitlines()), flush=True)


async def show_live(store: StoreSettings, mesh: str) -> int | None:
    """Returns the signal that ended it, or None for `q`."""
    with trio.open_signal_receiver(signal.SIGWINCH, signal.SIGTSTP, *_ENDINGS) as signals, ExitStack() as taken:
        screen = _Screen(taken)
        async with connect(store, mesh) as client, trio.open_nursery() as nursery:
            nursery.start_soon(client.follow_overview, screen.show)
            nursery.start_soon(_until_q, nursery.cancel_scope)
            async for number in signals:
                if number in _ENDINGS:
                    nursery.cancel_scope.cancel()
                    return number
                if number == signal.SIGTSTP:
                    screen.leave()
                    os.kill(os.getpid(), signal.SIGSTOP)
                screen.draw()
    return None


async def _until_q(scope: trio.CancelScope) -> None:
    while sys.stdin.isatty():
        await trio.lowlevel.wait_readable(sys.stdin)
        keys = os.read(sys.stdin.fileno(), 1024)
        if not keys or b"q" in keys.lower():
            scope.cancel()


class _Screen:
    """Takes the terminal only once there is something to show, so an error at the start is left in plain view."""

    def __init__(self, taken: ExitStack) -> None:
        self._taken = taken
        self._console = Console(color_system="standard" if has_colour() else None, force_terminal=True)
        self._view: Overview | None = None
        self._lines = Lines()
        self._entered = False

    def show(self, view: Overview) -> None:
        self._view = view
        self.draw()

    def draw(self) -> None:
        if self._view is None:
            return
        if not self._entered:
            self._taken.enter_context(_single_keys())
            self._taken.enter_context(self._console.screen())
            self._entered = True
        columns, lines = os.get_terminal_size(sys.stdout.fileno())  # not COLUMNS and LINES, which miss a resize
        self._console.size = (columns or 80, lines or 24)
        drawn = frame(self._view, self._console.options, self._console.height, live=True, kept=self._lines)
        self._console.update_screen(drawn)

    def leave(self) -> None:
        self._taken.close()
        self._entered = False


@contextmanager
def _single_keys() -> Iterator[None]:
    if not sys.stdin.isatty():
        yield
        return
    before = termios.tcgetattr(sys.stdin)
    tty.setcbreak(sys.stdin, termios.TCSANOW)
    try:
        yield
    finally:
        with suppress(termios.error):  # the terminal may be gone
            termios.tcsetattr(sys.stdin, termios.TCSAFLUSH, before)
