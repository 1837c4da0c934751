"""A gang's rounds, with the test speaking for the holders; and the queue under a stream of jobs."""

import pytest
from msgspec.structs import replace

from meshctl.client.status import program_status
from meshctl.model.document import Document
from meshctl.model.errors import BadInput
from meshctl.model.groups import Survey
from meshctl.model.members import Alive, Member
from meshctl.model.meshfile import MeshFile, parse_program
from meshctl.model.ranks import Part
from meshctl.sched.commands import operators
from meshctl.sched.commands.applying import apply
from meshctl.sched.groups.field import EXTRA_CANDIDATES
from meshctl.sched.worker.surveyed import MAX_PEERS, is_news, peers_to_measure
from meshctl.sim.reading import scenario_of
from meshctl.sim.simulation import Simulation
from tests.support.seeding import document

GANG = {"lockstep": True, "group_size": 2, "cpu": 6}


class Mesh:
    def __init__(self, members="abc", **programs):
        tables = {"sim": {"duration": "1h"}, "members": {key: {"cpu": 8, "mem": "16GiB"} for key in members}}
        self.simulation = Simulation(scenario_of(tables | {"programs": programs}, "test"))
        self.ledger, self.doc = self.simulation.ledger, self.simulation.ledger.doc
        self.run_for(1)

    def run_for(self, seconds):
        until = self.simulation.now + seconds
        while self.simulation.now < until:
            self.simulation.advance()

    def apply(self, name, keys, like):
        self.simulation.scenario.habits[name] = self.simulation.scenario.habits[like]
        for edit in apply(self.doc, MeshFile({}, {name: parse_program(name, keys, need_command=False)}), "", "sim"):
            self.ledger.commit(edit)

    def exits(self, index, ending, code=None, reason=None):
        rank = self.doc.instances[f"g:{index}"]
        self.ledger.put(replace(rank, part=Part(rank.call.round, "", ending, code, reason), active=False))

    def shown(self):
        instances = program_status(self.doc, self.doc.programs["g"]).instances
        return [(each.state, each.exit_code, each.restarts) for each in instances]

    def running(self, name):
        return [each.holder for each in self.doc.replicas_of(name).values() if each.active]


def test_a_gang_job_is_done_only_with_its_last_rank_and_then_frees_its_members():
    mesh = Mesh(g=GANG | {"kind": "job"})
    mesh.exits(0, "done", 0)
    mesh.run_for(5)
    assert mesh.doc.groups["g"].round == 1 and mesh.running("g") == ["b"]
    mesh.exits(1, "done", 0)
    mesh.run_for(5)
    assert mesh.shown() == [("done", 0, 0)] * 2
    assert not any(each.reservation for each in mesh.doc.instances.values()) and not mesh.doc.surveys


def test_a_gang_job_is_done_however_late_its_last_rank_says_so():
    mesh = Mesh(g=GANG | {"kind": "job"})
    mesh.exits(0, "done", 0)
    mesh.ledger.put(replace(mesh.doc.instances["g:1"], missing=True, active=False))
    mesh.run_for(5)
    assert mesh.doc.groups["g"].phase == "idle"
    mesh.ledger.put(replace(mesh.doc.instances["g:1"], missing=False, part=Part(1, "", "done", 0)))
    mesh.run_for(5)
    assert mesh.shown() == [("done", 0, 0)] * 2 and mesh.doc.groups["g"].round == 1


def test_a_gang_job_fails_after_max_restarts_and_start_runs_it_again():
    mesh = Mesh(g=GANG | {"kind": "job", "max_restarts": 2})
    for round in (1, 2, 3):
        assert mesh.doc.groups["g"].round == round
        mesh.exits(1, "failed", 7)
        mesh.run_for(5)
    assert mesh.shown() == [("failed", 7, 2)] * 2 and not mesh.running("g")
    mesh.ledger.commit(operators.start(mesh.doc, "g"))
    mesh.run_for(5)
    assert len(mesh.running("g")) == 2 and mesh.doc.groups["g"].restarts == 0 and mesh.doc.groups["g"].epoch == 1


def test_a_failure_beside_a_rank_that_was_taken_away_is_not_counted():
    mesh = Mesh(g=GANG | {"kind": "job", "max_restarts": 0})
    mesh.exits(0, "failed", 1)
    mesh.exits(1, "stopped", reason="b was restarted")
    mesh.run_for(5)
    assert (mesh.doc.groups["g"].round, mesh.doc.groups["g"].restarts, len(mesh.running("g"))) == (2, 0, 2)


def test_a_service_restarts_at_any_exit_with_a_growing_back_off():
    mesh, waits = Mesh(g=GANG), []
    for _ in range(9):
        mesh.exits(0, "done", 0)
        mesh.run_for(1)
        waits.append(mesh.doc.groups["g"].backoff_s)
        mesh.run_for(waits[-1] + 1)
    assert waits == [0.25, 0.5, 1, 2, 4, 8, 16, 30, 30] and len(mesh.running("g")) == 2


def test_a_running_gang_grows_by_a_proposal_and_shrinks_at_once():
    mesh = Mesh(g=GANG)
    mesh.apply("g", GANG | {"group_size": 4}, like="g")
    mesh.run_for(15)
    assert "goes on with 2 of its 4 ranks" in mesh.doc.why("g")
    mesh.apply("g", GANG | {"group_size": 3}, like="g")
    mesh.run_for(15)
    assert mesh.doc.groups["g"].proposal.members == ("a", "b", "c") and mesh.doc.groups["g"].round == 1
    mesh.ledger.commit(operators.set_autoreform(mesh.doc, True))
    mesh.run_for(2)
    assert {each.call.size for each in mesh.doc.instances.values()} == {3}
    mesh.apply("g", GANG | {"group_size": 1}, like="g")
    mesh.run_for(2)
    assert mesh.running("g") == ["a"] and mesh.doc.groups["g"].epoch == 3


def test_a_stopped_gang_books_nothing_until_it_can_start_whole():
    mesh = Mesh("ab", g=GANG)
    mesh.ledger.commit(operators.stop(mesh.doc, "g"))
    mesh.apply("other", {"cpu": 6}, like="g")
    mesh.run_for(2)
    mesh.ledger.commit(operators.start(mesh.doc, "g"))
    mesh.run_for(2)
    assert not any(each.reservation for each in mesh.doc.replicas_of("g").values())
    assert "not enough cpu" in mesh.doc.why("g")


@pytest.mark.parametrize("size", [2, 3])
def test_a_stream_of_small_jobs_does_not_starve_a_gang(size):
    """Each second a job ends and two arrive, all with names ahead of the gang's."""
    small = {"kind": "job", "cpu": 3}
    mesh = Mesh(**{f"a{n:03}": small for n in range(6)})
    mesh.apply("g", GANG | {"group_size": size}, like="a000")
    for second in range(7):
        oldest = min(name for name in mesh.doc.programs if mesh.running(name))
        if oldest == "g" or mesh.running("g"):
            break
        mesh.ledger.commit(operators.stop(mesh.doc, oldest))
        for n in (6, 7):
            mesh.apply(f"a{2 * second + n:03}", small, like="a000")
        mesh.run_for(1)
    assert len(mesh.running("g")) == size


def test_a_group_with_what_is_colocated_must_fit_one_transaction():
    keys = {"g": {"lockstep": True, "group_size": 17}, "h": {"colocate_with": "g", "replicas": 17}}
    file = MeshFile({}, {name: parse_program(name, each, need_command=False) for name, each in keys.items()})
    with pytest.raises(BadInput, match=r"programs\.g\.group_size: .* 34 instances"):
        apply(Document(), file, "", "")


def test_the_largest_group_is_placed_and_started():
    assert len(Mesh([f"m{n}" for n in range(33)], g=GANG | {"group_size": 32}).running("g")) == 32


def test_what_is_measured_does_not_grow_with_the_mesh():
    mesh = Mesh([f"m{n}" for n in range(150)], g=GANG)
    field = 2 + EXTRA_CANDIDATES
    assert sum(len(each.seconds) for each in mesh.doc.round_trips.values()) == field * (field - 1)


def test_a_member_measures_a_bounded_number_of_peers_and_writes_only_news():
    names = [f"m{n}" for n in range(200)]
    records = [Survey("g", tuple(names)), *(Member(name, "", 1, 1) for name in names), *map(Alive, names)]
    doc = document(*records)
    assert (len(peers_to_measure(doc, "m0")), peers_to_measure(doc, "stranger")) == (MAX_PEERS, {})
    news = [is_news({"a": 0.01}, now) for now in ({"a": 0.011}, {"a": 0.02}, {}, {"a": 0.01, "b": 0.01})]
    assert news == [False, True, True, True]
