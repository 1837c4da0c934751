"""Installing units, and moving the agent into the one that holds its programs."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import psutil

from meshctl.cli.config import user_config_dir
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.names import shown
from meshctl.runtime.keeper.cgroups import AGENT_LEAF

SYSTEM_UNITS = Path("/etc/systemd/system")
_SYSTEMCTL_S = 180.0
_HIERARCHY_OF_UNITS = {"cgroup2": "", "cgroup": "name=systemd"}  # by file system, as /proc/self/cgroup names it


def units_dir(*, user: bool) -> Path:
    return user_config_dir() / "systemd" / "user" if user else SYSTEM_UNITS


def install(units: Mapping[str, str], then: Sequence[list[str]], *, user: bool) -> Path:
    """`then` are commands for systemctl. Returns the units' directory."""
    directory = units_dir(user=user)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        for file, text in units.items():
            (directory / file).write_text(text, encoding="utf-8")
    except PermissionError:
        raise MeshError(
            f"cannot write to {directory}: {'permission denied' if user else 'use sudo, or --user-units'}"
        ) from None
    for words in (["daemon-reload"], *then):
        _run(["systemctl", *(["--user"] if user else []), *words], directory)
    return directory


def _run(command: list[str], directory: Path) -> None:
    try:
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=_SYSTEMCTL_S)
        cause = done.returncode and (" ".join(done.stderr.split()) or f"exit status {done.returncode}")
    except (OSError, subprocess.TimeoutExpired) as error:
        cause = str(error)
    if cause:
        raise MeshError(f"the units are in {directory}, but `{' '.join(command)}` failed: {cause}")


def command_line(words: Iterable[str]) -> str:
    program, *arguments = words
    # systemd has no way to write these in the first word.
    through = ["/usr/bin/env"] if re.search(r"""[$"'\\]""", program) else []
    return " ".join(quoted(word.replace("$", "$$")) for word in (*through, program, *arguments))


def quoted(word: str) -> str:
    if not word.isprintable():
        raise BadInput(f"{shown(word)} cannot go in a unit: it has a control character or an invisible one")
    escaped = re.sub(r'["\\]', r"\\\g<0>", word).replace("%", "%%")
    return escaped if re.fullmatch(r"[\w%$/=:,.@+-]+", word) else f'"{escaped}"'


def enter_unit(unit: str) -> None:
    """`unit` is in the same slice as this process's own. The keeper and the programs then start there too."""
    found = dict(_cgroups_of(unit))
    if not found:
        raise MeshError(f"--in-unit: {unit} is not running beside this process's unit")
    for cgroup, kind in found.items():
        _move(os.getpid(), _vacate(cgroup) if kind == "cgroup2" else cgroup)


def _cgroups_of(sibling: str) -> Iterator[tuple[Path, str]]:
    """In each hierarchy that has it, with that one's file system."""
    own = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype in _HIERARCHY_OF_UNITS and (path := own.get(_HIERARCHY_OF_UNITS[mount.fstype])):
            cgroup = Path(mount.mountpoint + os.path.dirname(path), sibling)
            if cgroup.is_dir():
                yield cgroup, mount.fstype


def _vacate(cgroup: Path) -> Path:
    """Moves its processes to a leaf, so that it may hand out controllers. `DelegateSubgroup=` needs systemd 254."""
    leaf = cgroup / AGENT_LEAF
    leaf.mkdir(exist_ok=True)
    for pid in (cgroup / "cgroup.procs").read_text().split():
        with suppress(ProcessLookupError):
            _move(int(pid), leaf)
    return leaf


def _move(pid: int, cgroup: Path) -> None:
    (cgroup / "cgroup.procs").write_text(str(pid))
