"""Ending a long run in good order."""

import signal
import sys
from collections.abc import Callable
from typing import NoReturn


def run_until_interrupted(main: Callable[[], int]) -> NoReturn:
    """SIGTERM and SIGHUP unwind it as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell starts background jobs with it ignored
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: signal.raise_signal(signal.SIGINT))
    try:
        sys.exit(main())
    except* KeyboardInterrupt:
        print("interrupted", file=sys.stderr)
    sys.exit(130)
