"""A live mesh of 0.1.0 is upgraded one member at a time, and one member goes back."""

import json
import signal

import pytest

from meshctl import __version__
from tests.support.ledger import Ledger
from tests.support.mesh import QUIET_POLICY, Mesh, wait_for
from tests.support.processes import forebear
from tests.support.releases import ROOT, importing_from

OLD, NEW = "0.1.0", __version__
# However slowly an agent restarts, its member stays up, and the lead passes only when it is handed over.
POLICY = QUIET_POLICY | {"lease": "2m"}
SLEEP = {"command": ["sleep", "1h"], "ready": {"command": ["true"]}}
STAYERS = {
    "gang": SLEEP | {"lockstep": True, "group_size": 2},
    "fenced": SLEEP | {"replicas": 2, "on_loss": "replace", "ports": {"main": "auto"}},
}


class Machines(Mesh):
    """Each member has an installation of its own, whose files are replaced under its running keeper, as pip does."""

    def install(self, name, source):
        package = self.directory / f"{name}-site" / "meshctl"
        package.parent.mkdir(exist_ok=True)
        package.unlink(missing_ok=True)
        package.symlink_to(source / "meshctl")

    def spawn(self, name, *options):
        super().spawn(name, *options, prefix=importing_from(self.directory / f"{name}-site"))

    def restart(self, name, source):
        self.install(name, source)
        assert self.signal(name, signal.SIGTERM) == 0
        self.start(name)

    def versions(self):
        return {name: (each["version"], each["keeper_version"]) for name, each in self.status()["members"].items()}

    def pids(self):
        """Of the programs that never move, once all run unfrozen."""
        ids = [(name, index) for name in STAYERS for index in (0, 1)]
        return [self._at_rest(f"{name}:{index}", None)[1].pid for name, index in ids]


@pytest.fixture
def mesh(etcd_url, tmp_path):
    with Machines(etcd_url, tmp_path) as mesh:
        yield mesh
    print(mesh.logs())
    assert "Traceback" not in mesh.logs()


def test_a_rolling_upgrade(mesh, release, old_python, tmp_path):
    ledger = Ledger(tmp_path / "ledger")

    def old(*arguments, status=0):
        return old_python("-m", "meshctl", *arguments, env=mesh.env, status=status)

    def old_apply(**file):
        (tmp_path / "mesh.json").write_text(json.dumps(file))
        old("apply", tmp_path / "mesh.json")

    def there_and_back(leader, command):
        assert mesh.doc().leader.name == leader
        for target in "ba":
            command("move", "count", target, "--wait")
            mesh.running("count", on=target)

    old_apply(policy=POLICY)
    for name in "ab":
        mesh.install(name, release)
    mesh.start("a")
    old_apply(programs={"count": ledger.spec(), "once": {"command": ["sh", "-c", "echo ran >> runs"], "kind": "job"}})
    mesh.running("count", on="a")
    mesh.until(lambda doc: "once:0" in doc.instances and doc.instances["once:0"].result)
    mesh.start("b")
    old_apply(programs=STAYERS)
    pids = mesh.pids()

    mesh.restart("b", ROOT)
    assert mesh.versions() == {"a": (OLD, OLD), "b": (NEW, OLD)}
    there_and_back("a", mesh.cli)
    mesh.restart("a", release)
    there_and_back("b", old)
    assert_the_old_commands_read_it(old, mesh)
    assert f"min_running needs a later meshctl on a ({OLD})" in run_gated(mesh, status=1)
    assert f"move_cost needs a later meshctl on a ({OLD})" in mesh.cli("sched", "set", "move_cost=7", status=1)

    counting = mesh.pid("count")
    mesh.restart("a", ROOT)
    assert mesh.versions() == {"a": (NEW, OLD), "b": (NEW, OLD)}
    assert_the_old_commands_read_it(old, mesh)

    run_gated(mesh)
    assert "upgrade meshctl" in old("status", status=1)
    assert_an_old_agent_stops(mesh, "a", release)
    mesh.cli("rm", "gated")
    mesh.start("a")
    assert mesh.versions() == {"a": (OLD, OLD), "b": (NEW, OLD)}
    assert [mesh.doc().alive[name].knows_leftovers for name in "ab"] == [False, True]
    assert f"on a ({OLD})" in run_gated(mesh, status=1)

    assert mesh.pids() == pids and mesh.pid("count") == counting
    assert (mesh.state_dir("a", "once") / "runs").read_text() == "ran\n"
    assert ledger.route() == list("ababa") and len({step.pid for step in ledger.steps()}) == 5
    ledger.assert_counts_by_one()
    ledger.assert_one_writer()

    keeper_of(mesh, "b").kill()
    wait_for(lambda: mesh.versions() == {"a": (OLD, OLD), "b": (NEW, NEW)})


def keeper_of(mesh, name):
    """The parent of the warden of a program there."""
    doc = mesh.doc()
    rank = next(each for each in doc.held_by(name).values() if each.program == "gang")
    keeper = forebear(doc.process_of(rank).pid, "meshctl-keeper")
    assert str(mesh.data_dir(name)) in keeper.cmdline()
    return keeper


def run_gated(mesh, status=0):
    options = ["--service", "--stopped", "--set", "replicas=2", "--set", "min_running=2"]
    return mesh.cli("run", "gated", *options, "--", "sleep", "1h", status=status)


def assert_the_old_commands_read_it(old, mesh):
    def places(status):
        return {name: [each["member"] for each in program["instances"]] for name, program in status["programs"].items()}

    status = json.loads(old("status", "--json"))
    assert not status["unreadable"] and places(status) == places(mesh.status())
    written = [note.text for note in mesh.notes()]
    assert [json.loads(line)["text"] for line in old("notes", "--json").splitlines()][: len(written)] == written
    assert "[programs.gang]" in old("export")


def assert_an_old_agent_stops(mesh, name, release):
    before = mesh.doc().instances["count:0"]
    mesh.install(name, release)
    mesh.signal(name, signal.SIGTERM)
    mesh.spawn(name)
    assert mesh.agents[name].wait(60) == 1
    assert "record d/program/gated has format 2" in (mesh.directory / f"{name}.log").read_text()
    assert mesh.doc().instances["count:0"] == before
