"""NumPy on a CPU that is too old for it, as virtual machines often have. Importing it there ends the whole process."""

import functools
import signal
import subprocess
import sys
from contextlib import suppress

from meshctl.model.errors import MeshError

# Since 2.4, NumPy's wheels need these, which are part of x86-64-v2.
_NEEDED_FLAGS = {"ssse3", "sse4_1", "sse4_2", "popcnt"}
_TRIAL = "import resource, sys; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); sys.path = sys.argv[1:]; import numpy"


@functools.cache
def numpy_fault() -> tuple[str, ...]:
    """What is wrong and how to mend it, or nothing. Only an old CPU pays for the trial, in a process of its own."""
    trial = [sys.executable, "-Ic", _TRIAL, *map(str, sys.path)]
    if not _is_old() or subprocess.run(trial, capture_output=True).returncode != -signal.SIGILL:
        return ()
    older = f"""run `{sys.executable} -m pip install "numpy<2.4"`"""
    return "the CPU is too old for the installed NumPy", f"{older}, or give a virtual machine the CPU type `host`"


def require_numpy() -> None:
    """For a command, before it imports the scheduler."""
    if fault := numpy_fault():
        raise MeshError("; ".join(fault))


def _is_old() -> bool:
    with suppress(OSError), open("/proc/cpuinfo") as lines:
        for line in lines:
            if line.startswith("flags"):  # only x86 has this line
                return not _NEEDED_FLAGS.issubset(line.split())
    return False
