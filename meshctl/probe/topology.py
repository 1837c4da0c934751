"""The machine's NUMA nodes, as far as a member may use them."""

import re
from collections.abc import Collection
from pathlib import Path

from meshctl.model.hardware import NumaNode

NODES = Path("/sys/devices/system/node")


def numa_nodes(cpus: Collection[int], root: Path = NODES) -> tuple[NumaNode, ...]:
    """Those that have any of `cpus`. None at all where there is no choice to make, or no way to tell."""
    try:
        folders = sorted(root.glob("node[0-9]*"), key=lambda folder: int(folder.name[4:]))
        nodes = [node for folder in folders if (node := _node(folder, cpus)).cpus]
    except (OSError, ValueError):
        return ()
    return tuple(nodes) if len(nodes) > 1 else ()


def _node(folder: Path, cpus: Collection[int]) -> NumaNode:
    ranges = re.findall(r"(\d+)(?:-(\d+))?", (folder / "cpulist").read_text())
    own = [core for first, last in ranges for core in range(int(first), int(last or first) + 1) if core in cpus]
    total = re.search(r"MemTotal:\s*(\d+) kB", (folder / "meminfo").read_text())
    return NumaNode(tuple(own), int(total[1]) << 10 if total else 0)
