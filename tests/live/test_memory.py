"""Programs with `migrate = "memory"`, between real agents, with a real CRIU."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from meshctl.base.reserved import CHECKPOINT
from meshctl.runtime.keeper.memory.needs import cpu_features
from tests.support.criu import TRUST, needs_criu
from tests.support.mesh import wait_for

pytestmark = needs_criu

SIMULATION = Path(__file__).parents[1] / "support" / "simulation.py"
# Its number is in its memory alone, and `began` says how often it was started.
COUNT = "echo >> began; exec 3>>ticks; i=0; while :; do i=$((i+1)); echo $i >&3; sleep 0.02; done"
COUNTER = {"command": ["sh", "-c", COUNT], "migrate": "memory"}
PIPELINE = """echo began; i=0; while [ $i -lt 1500 ]; do i=$((i+1)); echo $i; [ -e "$0" ] || sleep 0.5; done |
    while read n; do sum=$((sum + n * n)); echo $sum; done | tee trace | sort -r | sha256sum"""


def goes_on(mesh, on, program="p"):
    """It runs there, was started once, and has neither missed nor repeated a number."""
    mesh.running(program, on)
    ticks = mesh.state_dir(on, program) / "ticks"
    before = wait_for(lambda: ticks.exists() and ticks.stat().st_size)
    wait_for(lambda: ticks.stat().st_size > before)
    numbers = ticks.read_text().split()
    assert numbers == [str(n) for n in range(1, len(numbers) + 1)]
    assert ticks.with_name("began").read_text() == "\n"


def kept(mesh, member, program="p"):
    return sorted(os.listdir(mesh.state_dir(member, program) / CHECKPOINT))


def shown(mesh, program="p"):
    instance = mesh.status()["programs"][program]["instances"][0]
    return f"{instance['state']}: {instance['reason']}"


def seeing(source, at):
    return ["unshare", "-m", "sh", "-c", f'mount --bind {source} {at} && exec "$@"', "-"]


def cpu_without_a_feature(cpuinfo):
    """Returns the feature."""
    cpuinfo.write_text(Path("/proc/cpuinfo").read_text().replace(f" {(first := cpu_features()[0])} ", " "))
    return first


def copies_running(mesh):
    """The PID namespaces in which this mesh has a counter."""
    found = set()
    for each in psutil.process_iter(["cmdline"]):
        with contextlib.suppress(psutil.Error, OSError):
            if "began" in str(each.info["cmdline"]) and any(
                str(mesh.directory) in str(p.cmdline()) for p in each.parents()
            ):
                found.add(os.readlink(f"/proc/{each.pid}/ns/pid"))
    return found


def test_moved_ten_times_they_end_as_undisturbed_runs_do(mesh, tmp_path):
    """Other tests load this machine, so here a probe sees the owner. `scripts/bench-memory` has a real one."""
    present = tmp_path / "present"

    @contextlib.contextmanager
    def owner():
        present.touch()
        yield
        present.unlink()

    move_ten_times(
        mesh,
        tmp_path,
        owner,
        {"a": ("--owner-probe", f"test -e '{present}'"), "b": ()},
        {"owner_hold": "250ms", "hold": "1s"},
    )


def move_ten_times(mesh, tmp_path, owner_of_a, options, policy):
    hurry = tmp_path / "hurry"
    commands = {
        "numpy": [sys.executable, str(SIMULATION), "1000", str(hurry)],
        "pipeline": ["sh", "-c", PIPELINE, str(hurry)],
    }
    mesh.start("leader")
    for name in "ab":
        mesh.start(name, options=(*TRUST, *options[name]))
    jobs = {name: {"command": command, "kind": "job", "migrate": "memory"} for name, command in commands.items()}
    jobs["pipeline"]["colocate_with"] = "numpy"
    mesh.apply(on="b", policy=policy | {"dwell": 0, "moves_per_min": 60}, **jobs)
    for name in jobs:
        wait_for(lambda name=name: (trace := mesh.state_dir("b", name) / "trace").exists() and trace.stat().st_size)
    for target in "ab" * 4:
        mesh.cli("move", "numpy", target, "--wait")
    mesh.cli("move", "numpy", "a")
    mesh.until(lambda doc: doc.moves)
    mesh.signal("leader", signal.SIGKILL)
    mesh.running("numpy", "a")
    with owner_of_a():
        wait_for(lambda: any(note.member == "a" for note in mesh.notes("busy")))
        mesh.cli("sched", "set", "min_gain=0.05")
        mesh.until(lambda doc: doc.instances["numpy:0"].holder == "b" and not doc.moves, 120)
        mesh.cli("sched", "pause")
    assert len(mesh.notes("move_done")) == 10 and mesh.notes("move_resumed") and not mesh.notes("move_failed")
    hurry.touch()
    for name, command in commands.items():
        (folder := tmp_path / name).mkdir()
        undisturbed = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=True).stdout
        mesh.cli("wait", name, "--for", "done")
        assert [
            line for line in mesh.run("logs", name).splitlines() if not line.startswith("--")
        ] == undisturbed.splitlines()
        assert os.listdir(state := mesh.state_dir("b", name)) == ["trace"]
        assert (state / "trace").read_text() == (folder / "trace").read_text()


def test_a_stop_and_an_eviction_free_its_memory_and_it_goes_on_here_or_elsewhere(mesh, tmp_path):
    present = tmp_path / "present"
    mesh.start("a", options=(*TRUST, "--owner-probe", f"test -e '{present}'"))
    mesh.apply(policy={"owner_hold": "250ms"}, p=COUNTER | {"on_owner": "evict"})
    goes_on(mesh, "a")
    mesh.cli("stop", "p")
    mesh.until(lambda doc: not doc.instances["p:0"].active)
    assert not copies_running(mesh) and "whole" in kept(mesh, "a")
    mesh.cli("state", "get", "p", tmp_path / "got")
    assert sorted(os.listdir(tmp_path / "got")) == ["began", "ticks"]
    mesh.cli("start", "p")
    goes_on(mesh, "a")
    present.touch()
    wait_for(lambda: not copies_running(mesh))
    mesh.start("b", options=TRUST)
    goes_on(mesh, "b")
    assert (
        Path(f"/proc/{mesh.pid('p')}/root/state/{CHECKPOINT}/variables").read_text() == "MESH_MEMBER=b\nMESH_EPOCH=2\n"
    )
    mesh.cli("restart", "p")
    wait_for(lambda: (mesh.state_dir("b", "p") / "began").read_text() == "\n\n")


def test_what_cannot_be_dumped_stays_and_is_frozen_for_the_owner(mesh):
    mesh.start("a", "b", options=TRUST)
    mesh.apply(on="a", p=COUNTER | {"command": ["sh", "-c", f"exec 4</dev/kmsg; {COUNT}"]})
    goes_on(mesh, "a")
    pid = mesh.pid("p")
    assert "it has the device /dev/kmsg open" in mesh.cli("move", "p", "b", "--wait", status=1)
    wait_for(lambda: "its memory could not be saved, as it has the device /dev/kmsg open" in mesh.cli("status"))
    mesh.cli("owner", "busy", "--member", "a")
    wait_for(lambda: shown(mesh).startswith("frozen"))
    mesh.cli("owner", "auto", "--member", "a")
    goes_on(mesh, "a")
    assert mesh.pid("p") == pid
    mesh.cli("rm", "p")
    wait_for(lambda: not copies_running(mesh))


def test_an_obstacle_that_comes_after_the_first_checkpoint_fails_the_move_and_stops_nothing(mesh):
    mesh.start("a", "b", options=TRUST)
    command = ["sh", "-c", COUNT.replace("sleep 0.02", "[ -e open ] && exec 4</dev/kmsg && : > opened; sleep 0.02")]
    hook = ["sh", "-c", "touch open; until [ -e opened ]; do sleep 0.02; done"]
    mesh.apply(on="a", p=COUNTER | {"command": command, "before_stop": hook})
    pid = mesh.pid("p")
    assert "its memory could not be saved" in mesh.cli("move", "p", "b", "--wait", status=1)
    goes_on(mesh, "a")
    assert mesh.pid("p") == pid
    wait_for(lambda: kept(mesh, "a") == ["run"])


def test_a_target_that_differs_fails_the_move_before_the_stop(mesh, tmp_path):
    shutil.copy("/bin/sh", shell := tmp_path / "sh")
    (other := tmp_path / "other").write_bytes(shell.read_bytes() + b"rebuilt")
    other.chmod(0o755)
    mesh.start("a", options=TRUST)
    first = cpu_without_a_feature(tmp_path / "cpuinfo")
    mesh.spawn("old", *TRUST, prefix=seeing(tmp_path / "cpuinfo", "/proc/cpuinfo"))
    mesh.start("plain")
    mesh.spawn("rebuilt", *TRUST, prefix=seeing(other, shell))
    mesh.until(lambda doc: {"rebuilt", "old"} <= doc.loads.keys())
    mesh.apply(on="a", p=COUNTER | {"command": [str(shell), "-c", COUNT]})
    pid = mesh.pid("p")
    assert f"it uses {shell}, which differs here" in mesh.cli("move", "p", "rebuilt", "--wait", status=1)
    assert f"the CPU lacks {first}," in mesh.cli("move", "p", "old", "--wait", status=1)
    findings = mesh.run("doctor", "--json")
    assert "plain: ruled out for programs with memory: its agent was not started with" in findings
    assert "a, old" in findings and "CRIU dumped and restored a process" in findings
    goes_on(mesh, "a")
    assert mesh.pid("p") == pid


def test_a_restore_that_fails_goes_back_with_the_checkpoint(mesh, tmp_path):
    (folder := tmp_path / "only-on-a" / "folder").mkdir(parents=True)
    cpu_without_a_feature(tmp_path / "cpuinfo")  # it goes back even to an older CPU
    mesh.spawn("a", *TRUST, prefix=seeing(tmp_path / "cpuinfo", "/proc/cpuinfo"))
    (empty := tmp_path / "empty").mkdir()
    mesh.spawn("b", *TRUST, prefix=seeing(empty, folder.parent))
    mesh.until(lambda doc: {"a", "b"} <= doc.loads.keys())
    mesh.apply(on="a", p=COUNTER | {"command": ["sh", "-c", COUNT.replace("i=0", f"cd {folder}; i=0")]})
    goes_on(mesh, "a")
    assert "cannot resume: CRIU says" in mesh.cli("move", "p", "b", "--wait", status=1)
    mesh.until(lambda doc: doc.instances["p:0"].epoch == 3)
    goes_on(mesh, "a")


def test_a_folder_and_its_setup_move_with_it(mesh, tmp_path):
    (folder := tmp_path / "project").mkdir()
    (folder / "count.sh").write_text(COUNT)
    mesh.start("a", options=TRUST)
    setup = "sh -c 'mkdir $MESH_SETUP_DIR/bin && cp /bin/sh $MESH_SETUP_DIR/bin/own-shell'"
    mesh.cli("run", "p", "--dir", folder, "--setup", setup, "--migrate", "memory", "--", "own-shell", "count.sh")
    goes_on(mesh, "a")
    mesh.start("b", options=TRUST)
    for target in "bab":
        mesh.cli("move", "p", target, "--wait")
        goes_on(mesh, target)


@pytest.mark.parametrize("loss", ["machine", "process"])
def test_it_goes_on_from_a_standbys_checkpoint(mesh, loss):
    mesh.start("b", "a", options=TRUST)
    mesh.apply(on="a", policy={"lease": "3s"}, p=COUNTER | {"standbys": 1, "sync_every": "0.2s"})
    goes_on(mesh, "a")
    mesh.until(lambda doc: doc.standbys_of("p:0").get("b"))
    os.kill(mesh.pid("p"), signal.SIGKILL)
    wait_for(lambda: "cannot resume: its memory was lost" in shown(mesh))
    if loss == "machine":
        mesh.signal("a", signal.SIGKILL)
        mesh.until(lambda doc: not doc.is_up("a"))
    else:
        wait_for(lambda: any("the standby keeps the last copy" in each.text for each in mesh.notes("warning")), 120)
    mesh.cli("recover", "p", "--from", "b", "--yes")
    goes_on(mesh, "b")


@pytest.mark.parametrize("phase", ["copying", "handoff", "starting"])
@pytest.mark.parametrize("victim", ["source", "target", "source's keeper", "target's keeper", "leader"])
def test_a_death_in_a_move_neither_doubles_nor_loses_it(mesh, victim, phase):
    mesh.start("leader")
    mesh.start("source", "target", options=TRUST)
    mesh.apply(on="source", policy={"lease": "4s"}, p=COUNTER)
    goes_on(mesh, "source")
    name = victim.partition("'")[0]
    keeper = psutil.Process(mesh.agents[name].pid) if name == victim else keeper_of(mesh, name)
    mesh.cli("move", "p", "target")
    phases = ["copying", "handoff", "starting"]
    wait_for(
        lambda: (
            any(each.phase in phases[phases.index(phase) :] for each in mesh.doc().moves.values())
            or mesh.notes("move_done")
        ),
        every_s=0.002,
    )
    keeper.kill()
    if name == victim:
        mesh.agents[name].wait()
        mesh.spawn(name, *TRUST)

    def has_ended():
        assert len(copies_running(mesh)) <= 1
        return mesh.notes("move_done", "move_failed")

    wait_for(has_ended, 90)
    goes_on(mesh, mesh.running("p").holder)
    assert len(copies_running(mesh)) == 1


def keeper_of(mesh, name):
    named = (each for each in psutil.process_iter(["name", "cmdline"]) if each.info["name"] == "meshctl-keeper")
    return next(each for each in named if str(mesh.data_dir(name)) in str(each.info["cmdline"]))
