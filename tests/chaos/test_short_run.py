"""The chaos run in its short form, and what it leaves behind."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

from tests.support.etcd import require_etcd
from tests.support.mesh import wait_for
from tests.support.processes import processes_naming

ROOT = Path(__file__).parents[2]


@pytest.fixture(autouse=True)
def _needs_namespaces():
    require_etcd()
    if os.geteuid() != 0:
        pytest.skip("CHAOS RUN NOT TESTED: network namespaces need root")
    if missing := [tool for tool in ("ip", "nft", "nsenter", "unshare") if not shutil.which(tool)]:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"CHAOS RUN NOT TESTED: not on PATH: {missing}")
    if subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("CHAOS RUN NOT TESTED: this root may not make network namespaces (it needs CAP_SYS_ADMIN)")


@contextmanager
def chaos(directory, *options):
    env = os.environ | {"PYTHONPATH": str(ROOT), "TMPDIR": str(directory)}
    command = [sys.executable, "-m", "tests.chaos.rig", *options]
    with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as run:
        try:
            yield run
        finally:
            run.terminate()


def cgroups_of(processes):
    lines = []
    for process in processes:
        with suppress(OSError):
            lines += Path(f"/proc/{process.pid}/cgroup").read_text().split()
    return {part for line in lines for part in line.split("/") if part.startswith("meshctl-")}


def test_the_promises_hold_through_a_few_faults(tmp_path):
    with chaos(tmp_path, "--moves=10", "--faults=4", "--minutes=4") as run:
        output, _ = run.communicate(timeout=600)
    assert run.returncode == 0 and "no overlap, no count lost, no move left open" in output, output
    assert not processes_naming(tmp_path) and not list(tmp_path.iterdir())


def test_an_interrupt_during_a_fault_leaves_nothing(tmp_path):
    with chaos(tmp_path, "--minutes=4") as run:
        wait_for(lambda: any("FAULT" in story.read_text() for story in tmp_path.glob("*/story.log")), 240)
        cgroups = cgroups_of(processes_naming(tmp_path))
        run.send_signal(signal.SIGINT)
        output, _ = run.communicate(timeout=120)
    assert run.returncode == 130 and "Traceback" not in output, output
    assert not processes_naming(tmp_path) and not list(tmp_path.iterdir())
    assert not cgroups & {name for _, names, _ in os.walk("/sys/fs/cgroup") for name in names}
