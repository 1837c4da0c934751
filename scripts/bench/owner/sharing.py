"""The share of a core that its owner keeps beside two spinning guests."""

import os
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator

from bench.findings import Finding
from bench.owner.desk import SPIN, cpu_s, declare, keep_off_the_core, on_core, start_desk
from bench.rig import rig

from tests.support.machines import AS_NOBODY

SPIN_S = 1.5
ROUNDS = 3
OWNER = f"""
import time
began, used = time.monotonic(), time.process_time()
while time.monotonic() < began + {SPIN_S}: pass
print((time.process_time() - used) / (time.monotonic() - began))
"""


def share() -> Iterator[Finding]:
    keep_off_the_core()
    alone = _owner_gets()
    yield Finding(f"the owner alone gets {alone:.3f} of the core")
    cases = [("not --owned", (), (), None), ("--owned", ("--owned",), (), 0.9 if os.geteuid() else 0.95)]
    if os.geteuid() == 0:
        cases.append(("--owned, agent not root", ("--owned",), AS_NOBODY, 0.9))
    for what, options, prefix, target in cases:
        level, got, guests_got = _beside_guests(options, prefix)
        text = f"{what} ({level}): the guests get {guests_got:.3f}; the owner keeps {got / alone:.3f} of its own"
        yield Finding(f"{text} (target: at least {target})", got / alone >= target) if target else Finding(text)


def _owner_gets() -> float:
    command = on_core(sys.executable, "-ISc", OWNER)
    return statistics.median(float(subprocess.check_output(command, start_new_session=True)) for _ in range(ROUNDS))


def _beside_guests(options: tuple[str, ...], prefix: tuple[str, ...]) -> tuple[str, float, float]:
    """The level of containment, and the owner's and the guests' shares of the core."""
    with rig() as bench:
        mesh = bench.mesh
        if prefix:
            mesh.data_dir("desk").mkdir()
            os.chown(mesh.data_dir("desk"), 65534, 65534)
        guest = {"command": SPIN, "on_owner": "stay"}
        declare(mesh, {"owner_hold": "1h"}, one=guest, two=guest)
        start_desk(mesh, *options, prefix=prefix)
        guests = [mesh.pid("one"), mesh.pid("two")]
        began, before_s = time.monotonic(), sum(map(cpu_s, guests))
        got = _owner_gets()
        guests_got = (sum(map(cpu_s, guests)) - before_s) / (time.monotonic() - began)
        assert guests_got > 0, "the guests do not run"
        return mesh.doc().members["desk"].containment, got, guests_got
