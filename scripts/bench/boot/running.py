"""The units, the limits and a reboot."""

from collections.abc import Iterator

from bench.boot.cuts import goes_on
from bench.boot.mesh import PYTHON, UNITS, WITNESS, Mesh, check
from bench.findings import Finding, at_least, at_most

_SPINNER = ["sh", "-c", "while :; do :; done"]
_SPIN_S = 4


@check
def units(mesh: Mesh) -> Iterator[Finding]:
    names = [f"{unit}{part}" for unit in UNITS.values() for part in ("", "-agent", "-programs")]
    yield _is("the six units", set(mesh.sh(f"systemctl is-active {' '.join(names)}", None).split()), {"active"})
    for name, member in mesh.json("status")["members"].items():
        yield _is(f"{name}'s containment", [member["containment"], *member["unenforced"]], ["cgroup2"])
    # The members' disks are small, and the emulated store is slow and has no roles.
    findings = [each for each in mesh.json("doctor")["findings"] if each["check"] not in ("sensors", "store", "roles")]
    yield _is("what doctor minds", [each["text"] for each in findings if each["level"] != "ok"], [])
    said = mesh.meshctl("agent unit --install --name a --data-dir /srv/a/meshctl --unit-name third", None)
    yield Finding("a second set of units for one data directory is refused", "give a second member its own" in said)
    mesh.apply("a", roots={"command": WITNESS})
    mesh.apply("b", guests={"command": WITNESS, "user": "guest"})
    yield _is("a program's HOME", mesh.until_told("roots", "start").home, "/root")
    yield _is("where a program with a user runs, under umask 027", mesh.until_told("guests", "step").member, "b")
    yield from _restarts(mesh)


def _restarts(mesh: Mesh) -> Iterator[Finding]:
    pid = mesh.until_instance("roots", state="running")["pid"]
    cgroup = mesh.sh(f"cat /proc/{pid}/cgroup").strip()
    yield Finding(f"its cgroup: {cgroup}", cgroup.startswith("0::/system.slice/meshctl-programs.service/meshctl-"))
    for joins, command in enumerate(("restart", "kill --kill-whom=main --signal=KILL"), mesh.joins("a") + 1):
        mesh.sh(f"systemctl {command} meshctl-agent")
        mesh.until_joined("a", joins)
        adopted = mesh.until_instance("roots", state="running")["pid"] == pid and not mesh.ledger("roots", "stopping")
        yield Finding(f"after `systemctl {command} meshctl-agent` an agent is back, and the program ran on", adopted)
    mesh.sh("systemctl stop meshctl")
    ended = [each.program for each in mesh.ledger(event="end") if each.program in ("roots", "guests")]
    yield _is("what `systemctl stop meshctl` stopped", ended, ["roots"])
    mesh.sh("systemctl start meshctl")
    yield from goes_on(mesh, "roots", farewell=True)


@check
def limits(mesh: Mesh) -> Iterator[Finding]:
    mesh.apply("a", spinner={"command": _SPINNER, "cpu_limit": 0.25})
    (share,) = _shares(mesh, mesh.until_instance("spinner", state="running")["pid"])
    yield Finding(f"a spinner with a cpu_limit of 0.25 gets {share:.2f} of an idle core", 0.2 <= share <= 0.28)
    mesh.clear()
    yield from _memory(mesh)
    yield from _weights(mesh)


def _memory(mesh: Mesh) -> Iterator[Finding]:
    def filler(mib: int) -> dict[str, object]:
        command = [*PYTHON, "-c", f"b'x' * ({mib} << 20)"]
        return {"command": command, "kind": "job", "max_restarts": 0, "mem_limit": "32MiB"}

    mesh.apply("a", modest=filler(16), greedy=filler(64))
    mesh.meshctl("wait modest --for done")
    yield Finding("a job that takes 16 MiB under a mem_limit of 32 MiB is done", True)
    said = mesh.meshctl("wait greedy --for done", None).strip()
    yield Finding(f"one that takes 64 MiB: {said}", "memory" in said)
    kills = mesh.sh("dmesg | grep -c 'Memory cgroup out of memory: Killed process.*python3'", None)
    yield Finding("it was the kernel that killed it", int(kills) > 0)


def _weights(mesh: Mesh) -> Iterator[Finding]:
    mesh.apply("b", visitor={"command": _SPINNER})
    guest = mesh.until_instance("visitor", state="running")["pid"]
    yield at_least("a guest of the owned member, alone, gets", _shares(mesh, guest)[0], 0.6, " of the core")
    mesh.sh(f"systemd-run --unit owner --slice user.slice --uid guest sh -c '{_SPINNER[-1]}'")
    guests, owners = _shares(mesh, guest, mesh.sh("systemctl show --value -p MainPID owner").strip())
    mesh.sh("systemctl stop owner")
    yield at_most("beside a busy owner, it gets", guests / owners, 0.06, " of what the owner does")


@check
def reboot(mesh: Mesh) -> Iterator[Finding]:
    feeder = {"command": WITNESS, "colocate_with": "fed", "feeds": ["fed"]}
    mesh.apply("a", fed={"command": WITNESS}, feeder=feeder)
    mesh.apply("b", beside={"command": WITNESS})
    for name in (names := ("fed", "feeder", "beside")):
        mesh.until_told(name, "step")
    mesh.sh("touch /run/feeder.slow")
    mesh.shut_down()
    ends = [each for each in mesh.ledger(event="end") if each.program in names]
    yield _is("those that ended in good order, with etcd still up", {e.program for e in ends if e.store}, set(names))
    order = [f"{e.program} {e.event}" for e in mesh.ledger() if e.program in names[:2] and e.event != "step"][-4:]
    yield _is("the order of the shutdown", order, ["feeder stopping", "feeder end", "fed stopping", "fed end"])
    mesh.boot()
    for name in names:
        yield from goes_on(mesh, name, farewell=True)


def _shares(mesh: Mesh, *pids: object) -> list[float]:
    """Of the processor, by the machine's own clock."""
    read = f"cut -d ' ' -f 1 /proc/uptime {' '.join(f'/proc/{pid}/schedstat' for pid in pids)}"
    figures = list(map(float, mesh.sh(f"{read}; sleep {_SPIN_S}; {read}").split()))
    seconds, *ran_ns = (after - before for before, after in zip(figures, figures[len(pids) + 1 :], strict=False))
    return [each / 1e9 / seconds for each in ran_ns]


def _is(what: str, found: object, wanted: object) -> Finding:
    return Finding(f"{what}: {found}" + (f" (wanted: {wanted})" if found != wanted else ""), found == wanted)
