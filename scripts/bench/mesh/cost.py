"""What an idle agent uses, and how soon `status` and the demo answer."""

import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import psutil
from bench.findings import Finding, at_most
from bench.rig import agent_and_keeper, rig

from tests.support.mesh import MESHCTL, Mesh

IDLE_S = 30
ROOT = Path(__file__).parents[3]


def idle() -> Iterator[Finding]:
    with (
        rig() as bench,
        tempfile.TemporaryDirectory() as directory,
        Mesh(f"sqlite://{directory}/store.db", directory) as embedded,
    ):
        meshes = {"etcd": bench.mesh, "SQLite": embedded}
        for mesh in meshes.values():
            mesh.start("leader")
            mesh.start("follower")
        time.sleep(5)
        trees = {
            f"{name} on {store}": agent_and_keeper(mesh, name) for store, mesh in meshes.items() for name in mesh.agents
        }
        assert all(len(tree) == 2 for tree in trees.values()), trees
        before = {what: _cpu_s(tree) for what, tree in trees.items()}
        time.sleep(IDLE_S)
        for what, tree in trees.items():
            yield at_most(f"idle {what}, CPU", (_cpu_s(tree) - before[what]) / IDLE_S * 100, 1, " %")
            yield at_most(
                f"idle {what}, RSS with its keeper", sum(p.memory_info().rss for p in tree) / 2**20, 90, " MiB"
            )
        bare = _median_s([sys.executable, "-c", "import trio, click, msgspec, rich.table"], None)
        for store, mesh in meshes.items():
            took = _median_s([*MESHCTL, "status"], mesh.env)
            yield at_most(f"status on {store}, median ({took / bare:.1f}x its libraries' import)", took, 0.6, " s")


def _cpu_s(tree: list[psutil.Process]) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in tree)


def _median_s(command: list[str], env: dict[str, str] | None) -> float:
    return statistics.median(_seconds(command, env=env) for _ in range(9))


def _seconds(command: list[str], **options: object) -> float:
    began = time.monotonic()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, **options)
    return time.monotonic() - began


def demo() -> Iterator[Finding]:
    with tempfile.TemporaryDirectory() as directory:
        _seconds(
            [sys.executable, "-m", "build", "--wheel", "--outdir", directory, str(ROOT)], stderr=subprocess.DEVNULL
        )
        for what, source in (("a wheel", next(Path(directory).glob("*.whl"))), ("a git URL", f"git+file://{ROOT}")):
            programs = Path(tempfile.mkdtemp(dir=directory), "bin")
            _seconds([sys.executable, "-m", "venv", str(programs.parent)])
            _seconds([str(programs / "pip"), "install", "--quiet", str(source)], stderr=subprocess.DEVNULL)
            scratch = tempfile.mkdtemp(dir=directory)
            # Nothing but the installed programs is on the PATH, so there is no etcd.
            env = {"PATH": str(programs), "HOME": scratch, "TMPDIR": scratch}
            took = _seconds([str(programs / "meshctl"), "demo"], env=env, cwd=scratch)
            yield at_most(f"demo, installed from {what}", took, 40, " s")
            left = [p for p in psutil.process_iter(["cmdline"]) if directory in str(p.info["cmdline"])]
            yield Finding("it left no file and no process", not left and not list(Path(scratch).iterdir()))
