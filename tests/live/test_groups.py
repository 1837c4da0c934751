"""Lockstep groups of real ranks, judged by the ledger that the ranks write."""

import json
import signal
import sys
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import psutil
import pytest

from meshctl.sched.commands import operators
from tests.support.mesh import wait_for

ALLREDUCE = Path(__file__).parents[1] / "support" / "allreduce.py"
QUICK = {"hold": "300ms", "lease": "2s", "fence": "2s", "replace_after": "2.5s"}


class Beat(NamedTuple):
    at: float
    member: str
    epoch: int
    rank: int
    pid: int
    step: int


class Gang:
    """The job `sum`, placed away from the first leader, a."""

    def __init__(self, mesh, ledger):
        self.mesh, self.ledger, self.size = mesh, ledger, 0

    def start(self, size, **keys):
        self.size = size
        self.mesh.apply(policy=QUICK)  # first, as a new lease makes each member join again, and any may then lead
        self.mesh.start("a")
        self.mesh.edit(operators.cordon, "a")
        self.mesh.start("b", "c", "d")
        command = [sys.executable, "-IS", str(ALLREDUCE), str(self.ledger)]
        spec = {"command": command, "kind": "job", "lockstep": True, "group_size": size}
        self.mesh.apply(sum=spec | keys)
        return self.working(1)

    def flag(self, name):
        return Path(f"{self.ledger}.{name}")

    def beats(self):
        lines = self.ledger.read_text().split("\n")[:-1] if self.ledger.exists() else []
        return [Beat(float(at), member, *map(int, rest)) for at, member, *rest in map(str.split, lines)]

    def starts(self):
        """For each start of the gang, its ranks' first beats."""
        firsts = {beat.pid: beat for beat in reversed(self.beats())}
        ranks = [sorted(beat for beat in firsts.values() if beat.rank == rank) for rank in range(self.size)]
        return list(zip(*ranks, strict=False))

    def working(self, start):
        """Waits until each rank of that start, counted from 1, has made some steps, and returns their first beats."""
        ranks = wait_for(lambda: self.starts()[start - 1 :])[0]
        pids, enough = {rank.pid for rank in ranks}, max(rank.step for rank in ranks) + 5
        wait_for(lambda: pids <= {beat.pid for beat in self.beats() if beat.step >= enough})
        return ranks

    def reached(self, rank):
        return max(beat.step for beat in self.beats() if beat.pid == rank.pid)

    def assert_starts_never_overlapped(self, count):
        beats = self.beats()
        start_of = {rank.pid: number for number, ranks in enumerate(self.starts()) for rank in ranks}
        assert len({beat.pid for beat in beats}) == len(start_of) == count * self.size
        assert all(start_of[one.pid] <= start_of[then.pid] and one.epoch <= then.epoch for one, then in pairwise(beats))
        assert all(len({rank.epoch for rank in ranks}) == 1 for ranks in self.starts())

    def assert_exact_sum(self):
        for rank in self.starts()[-1]:
            saved = json.loads((self.mesh.state_dir(rank.member, "sum", rank.rank) / "checkpoint").read_text())
            steps = max(beat.step for beat in self.beats())
            total = sum(range(self.size + 1)) * sum(range(steps + 1))
            assert saved == {"step": steps, "total": total, "rank": rank.rank}


@pytest.fixture
def gang(mesh, tmp_path):
    return Gang(mesh, tmp_path / "ledger")


def test_a_gang_that_loses_a_member_is_reformed_and_goes_on_from_its_checkpoint(mesh, gang):
    old = gang.start(3, on_loss="replace", max_restarts=0)
    mesh.edit(operators.uncordon, "a")
    mesh.signal(old[0].member, signal.SIGKILL)
    psutil.Process(old[0].pid).kill()

    wait_for(lambda: mesh.notes("group_proposed"))
    group = mesh.doc().groups["sum"]
    assert list(group.proposal.members) == ["a", old[1].member, old[2].member] and group.epoch == old[0].epoch
    mesh.cli("group", "reform", "sum")
    new = gang.working(2)
    assert [rank.member for rank in new] == list(group.proposal.members) and new[0].epoch > old[0].epoch
    assert any("empty state" in note.text for note in mesh.notes("lost"))
    assert [rank.step for rank in new] == [0, gang.reached(old[1]), gang.reached(old[2])]
    resumed_at = min(beat.step for beat in gang.beats() if beat.pid == new[0].pid and beat.step)
    assert resumed_at == max(rank.step for rank in new) + 1

    gang.flag("2.linger").touch()
    gang.flag("finish").touch()
    wait_for(lambda: not psutil.pid_exists(new[0].pid) and not psutil.pid_exists(new[1].pid))
    assert "is not done" in mesh.cli("wait", "sum", "--for", "done", "--timeout", "500ms", status=1)
    gang.flag("2.linger").unlink()
    mesh.cli("wait", "sum", "--for", "done")
    mesh.until(lambda doc: not any(each.reservation for each in doc.instances.values()))
    assert len(mesh.notes("group_reformed")) == 1
    gang.assert_exact_sum()
    gang.assert_starts_never_overlapped(2)


def test_a_crash_restarts_every_rank_and_a_reform_outlives_its_leader(mesh, gang):
    first = gang.start(2, max_restarts=1)
    gang.flag("0.crash").touch()
    old = gang.working(2)
    assert [(rank.member, rank.epoch) for rank in old] == [(rank.member, rank.epoch) for rank in first]

    mesh.edit(operators.drain, old[0].member)
    wait_for(lambda: mesh.notes("group_proposed"))
    gang.flag("hold").touch()
    mesh.cli("sched", "autoreform", "on")
    doc = mesh.until_process("sum:0", lambda process: process.state == "stopping")
    assert doc.leader.name == "a"
    mesh.signal("a", signal.SIGKILL)
    assert mesh.until(lambda doc: doc.leader and doc.leader.name != "a").groups["sum"].target
    gang.flag("hold").unlink()

    new = gang.working(3)
    (spare,) = set("bcd") - {rank.member for rank in old}
    assert [rank.member for rank in new] == [spare, old[1].member] and new[0].epoch > old[0].epoch
    assert [rank.step for rank in new] == [gang.reached(rank) for rank in old]
    gang.flag("finish").touch()
    mesh.cli("wait", "sum", "--for", "done")
    assert len(mesh.notes("group_reformed")) == 1
    gang.assert_exact_sum()
    gang.assert_starts_never_overlapped(3)
