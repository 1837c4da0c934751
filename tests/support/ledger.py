"""The judge: what counter.py wrote outside the mesh."""

import sys
from pathlib import Path
from typing import NamedTuple

COUNTER = Path(__file__).with_name("counter.py")


class Step(NamedTuple):
    at: float
    member: str
    epoch: int
    pid: int
    count: int


def _step(line):
    at, member, *rest = line.split()
    return Step(float(at), member, *map(int, rest))


class Ledger:
    def __init__(self, path):
        self.path = Path(path)

    def command(self, step_s=0.01, mib=0):
        return [sys.executable, "-IS", str(COUNTER), str(self.path), str(step_s), str(mib)]

    def torn(self):
        """What a counter with a large state has found wrong in it."""
        path = Path(f"{self.path}.torn")
        return path.read_text().splitlines() if path.exists() else []

    def spec(self):
        """It is ready at its first step in each epoch. Its state is no sign of that, as it comes with a move."""
        stepped = ["grep", "-q", "^[^ ]* ${MESH_MEMBER} ${MESH_EPOCH} ", str(self.path)]
        return {"command": self.command(), "ready": {"command": stepped}}

    def durable_spec(self, kind):
        """`kind` is "sqlite" or "mmap"."""
        command = [sys.executable, "-IS", str(COUNTER.with_name("durable_counter.py")), str(self.path), kind]
        return {"command": command, "ready": {"command": ["test", "-e", "ready-${MESH_EPOCH}"]}}

    def steps(self):
        return list(map(_step, self._lines()))

    def last(self):
        lines = self._lines()
        return _step(lines[-1]) if lines else Step(0.0, "", 0, 0, 0)

    def route(self):
        """The members that it has run on, in order."""
        members = [step.member for step in self.steps()]
        return [member for member, before in zip(members, [None, *members], strict=False) if member != before]

    def hold_stops(self, held=True):
        self._flag("hold", held)

    def refuse_on(self, member, refuses=True):
        self._flag(f"{member}.refuse", refuses)

    def assert_counts_by_one(self):
        counts = [step.count for step in self.steps()]
        assert counts and counts == list(range(1, len(counts) + 1))

    def assert_one_writer(self):
        """No process writes again once another has."""
        writers = [(step.epoch, step.pid) for step in self.steps()]
        turns = [writer for writer, before in zip(writers, [None, *writers], strict=False) if writer != before]
        assert len(turns) == len(set(turns))
        assert [epoch for epoch, _ in turns] == sorted(epoch for epoch, _ in turns)

    def _lines(self):
        return self.path.read_text().split("\n")[:-1] if self.path.exists() else []

    def _flag(self, suffix, present):
        flag = Path(f"{self.path}.{suffix}")
        flag.touch() if present else flag.unlink(missing_ok=True)
