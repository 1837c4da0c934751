"""The clock of fences and process timers."""

import time
from functools import cache


def boottime() -> float:
    """Seconds since boot. It never jumps, and it runs on through a suspend."""
    return time.clock_gettime(time.CLOCK_BOOTTIME)


@cache
def boot_id() -> str:
    """Names this run of `boottime`."""
    with open("/proc/sys/kernel/random/boot_id") as file:
        return file.read().strip()
