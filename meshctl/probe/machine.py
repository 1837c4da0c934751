"""What this machine offers the mesh."""

import os
import re

import psutil

from meshctl.model.errors import BadInput
from meshctl.model.frozen import Frozen
from meshctl.model.names import shown
from meshctl.model.quantities import format_size


class Machine(Frozen, frozen=True):
    cpu: float  # cores
    mem: int  # bytes
    arch: str


def usable_cpus() -> tuple[int, ...]:
    return tuple(sorted(os.sched_getaffinity(0)))


def parse_cpus(text: str) -> tuple[int, ...]:
    """The cores in a list such as "0-3,6", sorted. This process must be allowed on each."""
    usable = usable_cpus()
    cpus = sorted({cpu for part in text.split(",") for cpu in _cpu_range(part)})
    for cpu in cpus:
        if cpu not in usable:
            raise BadInput(f"core {cpu} is not one that this process may use: {','.join(map(str, usable))}")
    return tuple(cpus)


def describe(cpus: tuple[int, ...] | None, mem: int | None) -> Machine:
    """The given cores and memory, or all that this process may use."""
    total = psutil.virtual_memory().total
    if mem is not None and not 0 < mem <= total:
        raise BadInput(f"cannot offer {format_size(mem)} of memory: it must be over 0, and at most {total}B here")
    return Machine(cpu=float(len(cpus or usable_cpus())), mem=mem or total, arch=os.uname().machine)


def _cpu_range(part: str) -> range:
    match = re.fullmatch(r"\s*([0-9]{1,5})\s*(?:-\s*([0-9]{1,5})\s*)?", part)
    if match is None:
        raise BadInput(f'{shown(part)} is not a core or a range of cores; write a list like "0-3,6"')
    first, last = int(match[1]), int(match[2] or match[1])
    if last < first:
        raise BadInput(f"the range of cores {shown(part)} runs backwards")
    return range(first, last + 1)
