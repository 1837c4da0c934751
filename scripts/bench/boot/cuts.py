"""Power cuts. Each takes both members and the store at once."""

from collections.abc import Iterator
from itertools import pairwise

from bench.boot.mesh import WITNESS, Mesh, check
from bench.findings import Finding

_READY = {"command": ["test", "!", "-e", "/run/unready"]}
_DIGEST = """python3 -ISc 'import sys, zlib
data = open(sys.argv[1], "rb").read()
print(f"{len(data)}:{zlib.crc32(data):08x}")'"""


@check
def cut_copying(mesh: Mesh) -> Iterator[Finding]:
    _start(mesh, name := "copying")
    mesh.meshctl("sched set copy_rate=128KiB/s")
    mesh.meshctl(f"move {name} b")
    status = mesh.until(lambda status: any(move["done_bytes"] for move in status["moves"]))
    yield from _cut_in(mesh, "copying", status["moves"][0]["phase"])
    mesh.meshctl("sched set copy_rate=off")
    yield from _move_ends(mesh, name)


@check
def cut_handoff(mesh: Mesh) -> Iterator[Finding]:
    """The source has sealed its copy, and the target is kept from claiming."""
    _start(mesh, name := "handoff")
    mesh.sh("touch /run/linger")
    mesh.meshctl(f"move {name} b")
    mesh.until_told(name, "stopping")
    mesh.sh(
        "systemctl kill --kill-whom=main --signal=STOP second-agent; rm /run/linger\n"
        f"until [ -L {_copy('a', name)}/sealing ]; do sleep 0.05; done"
    )
    yield from _cut_in(mesh, "handoff", _phase(mesh))
    yield from _move_ends(mesh, name)


@check
def cut_starting(mesh: Mesh) -> Iterator[Finding]:
    _start(mesh, name := "starting")
    mesh.sh("touch /run/unready")
    mesh.meshctl(f"move {name} b")
    mesh.until_told(name, "start", times=2)
    yield from _cut_in(mesh, "starting", _phase(mesh))
    yield from _move_ends(mesh, name, farewell=True)


@check
def cut_after_a_move(mesh: Mesh) -> Iterator[Finding]:
    """As soon as the copy that it left behind counts."""
    _start(mesh, name := "moved")
    mesh.meshctl(f"move {name} b --wait")
    mesh.sh(f"until [ -L {_copy('a', name)}/sealed ]; do sleep 0.05; done")
    mesh.cut_power()
    mesh.boot()
    yield from goes_on(mesh, name, farewell=True)
    yield _is_whole(mesh, "the copy that it left behind", name, mesh.ledger(name, "end")[0].farewell)


@check
def cut_after_a_job(mesh: Mesh) -> Iterator[Finding]:
    mesh.apply("a", job={"command": [*WITNESS, "job"], "kind": "job"})
    mesh.meshctl("wait job --for done")
    mesh.cut_power()
    mesh.boot()
    mesh.until_both_joined()
    mesh.until_instance("job", state="done")
    yield Finding("the job is done, and ran once", len(mesh.ledger("job", "start")) == 1)
    yield _is_whole(mesh, "its result", "job", mesh.ledger("job", "end")[0].farewell)


def goes_on(mesh: Mesh, name: str, *, farewell: bool) -> Iterator[Finding]:
    """Waits until it is at rest in this boot, and judges its whole ledger."""
    mesh.until_both_joined()
    mesh.until_instance(name, state="running")
    mesh.until_told(name, "step", times=len(mesh.ledger(name, "step")) + 2)
    ledger, starts = mesh.ledger(name), mesh.ledger(name, "start")
    route = ", ".join(f"{each.member} in epoch {each.epoch}" for each in starts)
    yield Finding(f"{name} runs again; it started on {route}", len(starts) > 1)
    # A cut can fall between a step and its line.
    leaps = {then.count - before.count for before, then in pairwise(ledger) if then.event == "start"}
    in_turn = all(before.epoch <= then.epoch and before.count <= then.count for before, then in pairwise(ledger))
    intact = in_turn and leaps <= {0, 1} and len({each.bulk for each in starts}) == 1
    yield Finding("it had one writer, and each start found all that it had synced", intact)
    if farewell:
        written = [each.farewell for each in ledger if each.event == "end"][-1:]
        yield Finding("and what it wrote as it stopped, and never synced", written == [starts[-1].farewell])


def _start(mesh: Mesh, name: str) -> None:
    mesh.apply("a", **{name: {"command": WITNESS, "ready": _READY}})
    mesh.until_told(name, "step")
    mesh.until_instance(name, state="running")


def _phase(mesh: Mesh) -> str:
    return " ".join(move["phase"] for move in mesh.json("status")["moves"])


def _cut_in(mesh: Mesh, wanted: str, phase: str) -> Iterator[Finding]:
    mesh.cut_power()
    yield Finding(f"the power was cut in phase {phase or 'none'}", phase == wanted)
    mesh.boot()


def _move_ends(mesh: Mesh, name: str, *, farewell: bool = False) -> Iterator[Finding]:
    yield from goes_on(mesh, name, farewell=farewell)
    verdicts = mesh.meshctl(f"notes --program {name} --kind move_done --kind move_failed").splitlines()
    yield Finding(f"the move has a verdict: {' '.join(verdicts[:1])}", bool(verdicts))
    other = "a" if mesh.until_instance(name)["member"] == "b" else "b"
    mesh.meshctl(f"move {name} {other} --wait")
    yield from goes_on(mesh, name, farewell=True)


def _copy(member: str, name: str) -> str:
    return f"/srv/{member}/meshctl/instances/{name}/0/current"


def _is_whole(mesh: Mesh, what: str, name: str, digest: str) -> Finding:
    found = mesh.sh(f"{_DIGEST} {_copy('a', name)}/state/farewell 2>/dev/null || echo missing").strip()
    return Finding(f"{what} is whole: {found}, and it wrote {digest} (size:CRC)", found == digest)
