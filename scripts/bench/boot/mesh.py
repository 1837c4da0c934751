"""Two members under their systemd units in one machine, which the checks use in turn.

Member b is owned, and hides /home.
"""

import atexit
import json
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, wraps
from pathlib import Path
from typing import Any

from bench.boot import image
from bench.boot.machine import PATIENCE_S, Machine
from bench.findings import Finding

from tests.support.mesh import wait_for

PYTHON = ["/usr/bin/python3", "-IS"]
WITNESS = [*PYTHON, "/opt/inside/witness.py"]
UNITS = {"a": "meshctl", "b": "second"}

_INSTALL = """
meshctl agent unit --install --name a --data-dir /srv/a/meshctl --trust-checkpoints
mkdir /etc/systemd/system/second-agent.service.d
printf '[Service]\\nUMask=027\\n' > /etc/systemd/system/second-agent.service.d/umask.conf
meshctl agent unit --install --name b --data-dir /srv/b/meshctl --unit-name second --owned --hide /home \\
    --trust-checkpoints
"""


class Mesh(Machine):
    def set_up(self) -> None:
        self.boot()
        # The members share one processor, so each would take the other for its owner.
        self.meshctl("sched set owner_cpu=1 owner_psi=1 min_gain=1000")
        self.sh(_INSTALL)
        self.until_both_joined()
        self.sh("sync")

    def joins(self, member: str) -> int:
        """In this boot. The store cannot tell: it is in the machine too, so a lease outlasts a boot."""
        return self.console().count(f"INFO {member} joined mesh")

    def until_joined(self, member: str, times: int = 1) -> None:
        wait_for(lambda: self.joins(member) >= times, PATIENCE_S, 0.5)
        self.until(lambda status: status["leader"] and status["members"][member]["up"])

    def until_both_joined(self) -> None:
        for member in UNITS:
            self.until_joined(member)

    def apply(self, on: str, **programs: dict[str, object]) -> None:
        """Returns when each has been placed."""
        others = UNITS.keys() - {on}
        self.meshctl(f"cordon {min(others)}")
        self.sh(f"printf %s {shlex.quote(json.dumps({'programs': programs}))} > /run/mesh.json")
        self.meshctl("apply /run/mesh.json")
        for name in programs:
            self.until_instance(name, member=on)
        self.meshctl(f"uncordon {min(others)}")

    def until(self, condition: Callable[[Any], object]) -> Any:
        """Returns the first status that meets the condition."""
        return wait_for(lambda: status if condition(status := self.json("status")) else None, PATIENCE_S, 1)

    def until_instance(self, program: str, **fields: object) -> dict[str, Any]:
        """Returns it, once it has these fields and nothing moves."""

        def found(status: Any) -> list[dict[str, Any]]:
            instances = [] if status["moves"] else status["programs"][program]["instances"]
            return [each for each in instances if fields.items() <= each.items()]

        return found(self.until(found))[0]

    def clear(self) -> None:
        for name in self.json("status")["programs"]:
            self.meshctl(f"stop {name}", None)  # one that was removed is still listed
        self.until(lambda status: not any(each["pid"] for each in _instances(status)))


def _instances(status: Any) -> list[dict[str, Any]]:
    return [each for program in status["programs"].values() for each in program["instances"]]


def check(steps: Callable[[Mesh], Iterator[Finding]]) -> Callable[[], Iterator[Finding]]:
    """After one that fails, the machine's files are kept, and the next gets a new machine."""

    @wraps(steps)
    def run() -> Iterator[Finding]:
        mesh, passed = _mesh(), True
        try:
            if not (mesh.directory / "console").exists():
                mesh.set_up()
            for finding in steps(mesh):
                passed &= finding.met is not False
                yield finding
            mesh.clear()
        except (AssertionError, OSError, subprocess.TimeoutExpired) as error:
            passed = False
            yield Finding(f"it could not go on: {error}", False)
        if not passed:
            mesh.cut_power()
            _mesh.cache_clear()
            atexit.unregister(shutil.rmtree)
            yield Finding(f"its disks, console and ledger are in {mesh.directory}")

    return run


@cache
def _mesh() -> Mesh:
    image.prepare()
    directory = Path(tempfile.mkdtemp(prefix="meshctl-boot-"))
    atexit.register(shutil.rmtree, directory)
    atexit.register((mesh := Mesh(directory)).cut_power)
    return mesh
