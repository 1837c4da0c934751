"""A machine whose CPU is too old for its NumPy, for which a module that dies of SIGILL stands in."""

import json
import signal
import subprocess
import sys

import pytest

from tests.support.mesh import MESHCTL

OLD_CPU = "processor\t: 0\nflags\t\t: fpu cx8 cmov mmx fxsr sse sse2 lm pni cx16 hypervisor\n"
MEND = f"""run `{sys.executable} -m pip install "numpy<2.4"`"""


@pytest.fixture
def numpy(tmp_path):
    (file := tmp_path / "site" / "numpy.py").parent.mkdir()
    file.write_text("import signal; signal.raise_signal(signal.SIGILL)")
    return file


@pytest.fixture
def old(mesh, numpy, tmp_path):
    machine = mesh.add_machine("old")
    (tmp_path / "cpuinfo").write_text(OLD_CPU)
    subprocess.run([*machine.prefix, "mount", "--bind", tmp_path / "cpuinfo", "/proc/cpuinfo"], check=True)
    machine.prefix += ("env", f"PYTHONPATH={numpy.parent}:{mesh.env.get('PYTHONPATH', '')}")
    return machine


def findings_on_the_leader(mesh, status):
    findings = json.loads(mesh.cli("doctor", "--json", status=status))["findings"]
    return {each["level"]: f"{each['text']}; {each['mend']}" for each in findings if each["check"] == "leader"}


def test_it_works_as_a_member_and_leads_once_it_is_mended(mesh, old, numpy):
    mesh.spawn("old")
    mesh.until(lambda doc: "old" in doc.loads)
    assert "cannot lead" in (log := (mesh.directory / "old.log").read_text()) and MEND in log
    assert "no leader" in (said := mesh.cli("status")) and "old cannot lead" in said and MEND in said
    assert "none of the members that are up can lead" in findings_on_the_leader(mesh, status=1)["problem"]

    mesh.start("new")
    mesh.apply(nap={"command": ["sleep", "600"], "pin": ["old"]})
    mesh.running("nap", on="old")
    members = mesh.status()["members"]
    assert MEND in members["old"]["cannot_lead"] and members["new"]["cannot_lead"] is None
    assert MEND in findings_on_the_leader(mesh, status=1)["warning"]  # the problem: two boots on loopback

    numpy.unlink()
    for name in "new", "old":
        assert mesh.signal(name, signal.SIGTERM) == 0
    mesh.start("old")
    mesh.until(lambda doc: doc.mesh_time and any(note.member == "old" for note in mesh.notes("leader")))
    assert "cannot lead" not in mesh.cli("status")


def test_commands_work_or_say_how_to_mend_it(mesh, old):
    def run(*arguments):
        return subprocess.run([*old.prefix, *MESHCTL, *arguments], env=mesh.env, capture_output=True, text=True)

    assert run("--help").returncode == 0  # which imports every command
    for arguments in ["sim", "any.toml"], ["sched", "explain", "any"], ["sched", "plan"], ["demo"]:
        done = run(*arguments)
        assert done.returncode == 1 and MEND in done.stderr, arguments
