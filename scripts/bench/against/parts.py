"""The parts of the benchmarks that give figures, and how to find those in what any version prints.

Only meshctl's own figures are compared, and not their ratios to a peer, which would add the peer's noise.
"""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple


class Figure(NamedTuple):
    name: str  # `{}` stands for what `(*)` matched
    pattern: str  # a regular expression, in which `#` stands for the number
    more_is_better: bool = False

    def find(self, line: str) -> tuple[str, float] | None:
        pattern = self.pattern.replace("#", r"(?P<number>-?[0-9.]+(?:e[-+][0-9]+)?|inf)").replace(
            "(*)", "(?P<what>.+?)"
        )
        match = re.search(pattern, line)
        return match and (self.name.format(match.groupdict().get("what")), float(match["number"]))


class Short(NamedTuple):
    """A part's short form."""

    constants: Mapping[str, int] = {}  # of its module
    findings: int | None = None  # it ends after this many


class Part(NamedTuple):
    function: str  # under `bench`
    figures: tuple[Figure, ...]
    short: Short | None = Short()  # None: the short form leaves it out

    def read(self, lines: Iterable[str]) -> dict[tuple[str, bool], float]:
        """By name, which has the size of mesh last given, and whether more is better. Of two alike, the last counts."""
        found, size = {}, ""
        for line in lines:
            if given := _SIZE.match(line):
                size = f"{given[0]}: "
            for figure in self.figures:
                if hit := figure.find(line):
                    found[size + hit[0], figure.more_is_better] = hit[1]
        return found


_SIZE = re.compile(r"[0-9,]+ x [0-9,]+, [a-z]+(?=:)|[0-9,]+ programs(?= run on)")
_SECONDS = Figure("{}, s", r"^(*)(?: \(.*\))?: # s \(target")
_COMMAND = (_SECONDS, Figure("{}, s of CPU", r"^(*) \(# s of CPU"))

PARTS = {
    "scheduler.scale": Part(
        "scheduler.scale:run",
        (
            Figure("median tick, ms", ": median tick # ms"),
            Figure("worst tick, ms", "worst # ms"),
            Figure("first tick, ms", "first # ms"),
            Figure("peak memory, MiB", "peak memory.*: # MiB"),
        ),
    ),
    "scheduler.groups": Part(
        "scheduler.groups:run",
        (Figure("added to {}, ms", "^added to (*): # ms"), Figure("first call without them, ms", "first call # ms")),
    ),
    "scheduler.hbal": Part(
        "scheduler.balance:run",
        (
            Figure("{} against hbal's", "^(?=spread of|moves)(*) against hbal's: #x"),
            Figure("a decision, ms", "^50 x 500: # ms a move"),
        ),
        None,
    ),
    "scheduler.trace": Part(
        "scheduler.trace:run",
        (Figure("overload, s", "^default: # s of overload"), Figure("moves", "^default: .* # moves")),
    ),
    "scale.status": Part("scale.seeing:status", _COMMAND, Short({"RUNS": 3})),
    "scale.apply": Part("scale.applying:apply", _COMMAND),
    "scale.placing": Part("scale.applying:placing", (*_COMMAND, Figure("all placed, s", "all after # s")), None),
    "mesh.takeover": Part("mesh.faults:takeover", (_SECONDS,), Short({"ROUNDS": 3})),
    "mesh.idle": Part("mesh.cost:idle", (_SECONDS, Figure("idle {}", r"^idle (*): # (?:%|MiB)"))),
    "mesh.fence": Part("mesh.faults:fence", (_SECONDS,), None),
    "mesh.proxy": Part(
        "mesh.proxy:proxy",
        (Figure("longest wait, s", "^longest wait # s"), Figure("a call at rest, ms", "^a call at rest, median: # ms")),
    ),
    "state.gaps": Part("state.gaps:gaps", (Figure("{}, ms", "^(*): # ms, rsync"),), Short(findings=4)),
    "state.bulk": Part("state.bulk:bulk", (Figure("1 GiB, MiB/s", "^1 GiB at # MiB/s", True),), Short({"ROUNDS": 1})),
    "state.memory": Part("state.bulk:memory", (Figure("{}: growth, MiB", "^(*): the greater.*: # MiB"),), None),
    "state.files": Part(
        "state.bulk:files",
        (Figure("{}, s", r"^(*): # s \(rsync"), Figure("{}: down for, s", "^(*): .* down for # s")),
        Short(findings=1),
    ),
    "state.programs": Part("state.programs:programs", (Figure("{}: gap, ms", "^(*): .* median gap # ms"),), None),
    "owner.share": Part("owner.sharing:share", (Figure("{}: the owner keeps", r"^(*) \(.* keeps # of", True),)),
    "owner.latch": Part("owner.sensing:latch", (Figure("busy after, s", "busy after # s"),), None),
    "owner.leave": Part("owner.sensing:leave", (_SECONDS,)),
    "owner.cost": Part("owner.sensing:cost", (Figure("idle with every sensor, % CPU", r"CPU: # %"),), None),
}
