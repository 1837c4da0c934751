"""A real agent whose scheduler is broken, in a copy of the package."""

import shutil
import signal
from pathlib import Path

import pytest

import meshctl
from tests.support.mesh import Mesh, wait_for

SLEEP = {"command": ["sleep", "600"]}


@pytest.fixture
def package(tmp_path):
    return shutil.copytree(Path(meshctl.__file__).parent, tmp_path / "site" / "meshctl")


@pytest.fixture
def mesh(tmp_path):
    with Mesh(f"sqlite://{tmp_path}/store.db", tmp_path) as mesh:
        mesh.ignore_real_load()
        yield mesh
    print(mesh.logs())


def spawn_from(mesh, package, name):
    mesh.spawn(name, prefix=["env", "-C", package.parent, f"PYTHONPATH={package.parent}"])
    mesh.until(lambda doc: name in doc.loads)


def add_to(file, code):
    file.write_text(f"{file.read_text()}\n{code}\n")


def test_a_fault_in_one_unit_is_shown_and_all_else_goes_on(mesh, package):
    add_to(
        package / "sched" / "placement" / "first.py",
        "place = Placer.place_unit\n"
        "Placer.place_unit = lambda self, anchor: 1 / 0 if anchor == 'cursed' else place(self, anchor)",
    )
    spawn_from(mesh, package, "a")
    mesh.apply(cursed=SLEEP, fenced=SLEEP | {"on_loss": "replace"})
    mesh.running("fenced")
    error = wait_for(lambda: mesh.status()["scheduler_fault"])
    assert "the scheduler on a" in error and "ZeroDivisionError" in error
    assert error in " ".join(mesh.cli("status").split())
    assert "ZeroDivisionError" in mesh.cli("doctor", status=1)
    wait_for(lambda: [note for note in mesh.notes("warning") if note.text == error])
    assert (mesh.directory / "a.log").read_text().count("Traceback") == 1 and mesh.agents["a"].poll() is None


def test_a_fault_in_the_workers_decision_for_one_instance_is_shown_and_the_others_are_tended(mesh, package):
    add_to(
        package / "sched" / "worker" / "steps.py",
        "_plain, _step = _step, lambda doc, has, id: 1 / 0 if id == 'cursed:0' else _plain(doc, has, id)",
    )
    spawn_from(mesh, package, "a")
    mesh.apply(cursed=SLEEP, fenced=SLEEP | {"on_loss": "replace"})
    mesh.running("fenced")
    wait_for(lambda: "ZeroDivisionError" in (mesh.status()["programs"]["cursed"]["instances"][0]["reason"] or ""))
    assert (mesh.directory / "a.log").read_text().count("cannot decide") == 1 and mesh.agents["a"].poll() is None


@pytest.mark.parametrize("fault", ["raise ImportError('broken')", "Term.absorb = None"], ids=["import", "view"])
def test_a_member_whose_scheduler_cannot_run_works_on_and_lets_another_lead(mesh, package, fault):
    add_to(package / "sched" / "term.py", fault)
    spawn_from(mesh, package, "a")
    assert "the scheduler on a" in wait_for(lambda: mesh.status()["scheduler_fault"])
    mesh.start("b")
    mesh.apply(fenced=SLEEP | {"on_loss": "replace", "pin": ["a"]})
    mesh.running("fenced", on="a")
    status = mesh.status()
    assert (status["leader"], status["scheduler_fault"]) == ("b", None) and mesh.agents["a"].poll() is None


def test_an_agent_leads_with_the_code_that_it_began_with(mesh, package):
    mesh.start("a")
    spawn_from(mesh, package, "b")
    assert "numpy" not in Path(f"/proc/{mesh.agents['b'].pid}/maps").read_text()
    shutil.rmtree(package)
    mesh.signal("a", signal.SIGTERM)
    mesh.apply(nap=SLEEP | {"pin": ["b"]})
    mesh.running("nap", on="b")
    status = mesh.status()
    assert (status["leader"], status["scheduler_fault"]) == ("b", None)
