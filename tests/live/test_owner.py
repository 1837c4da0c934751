"""A member yields to its owner by itself."""

import os
import signal
import socket
import subprocess
from contextlib import ExitStack

import psutil

from meshctl.agent.owner import socket as owner_socket
from meshctl.client.status import status_of
from meshctl.sched import pause
from meshctl.sched.commands import operators
from meshctl.sched.members.owner_busy import why_busy
from tests.support.ledger import Ledger
from tests.support.mesh import MESHCTL, wait_for

QUICK = {"owner_hold": "250ms", "hold": "1h"}
# So that a test sees a freeze in /proc, wherever it runs.
BY_SIGNALS = {"MESHCTL_CONTAINMENT": "process"}


def probe(flag):
    return ("--owner-probe", f"test -e '{flag}'")


def is_frozen(pid):
    return psutil.Process(pid).status() == psutil.STATUS_STOPPED


def status(mesh):
    return status_of(mesh.doc(), "", "")


def shown(mesh, program):
    instance = status(mesh).programs[program].instances[0]
    return instance.state, instance.reason


def as_local_user(mesh, *arguments):
    """With no word of the store."""
    env = {name: value for name, value in mesh.env.items() if name != "MESHCTL_STORE"}
    env["XDG_STATE_HOME"] = os.devnull
    return subprocess.run([*MESHCTL, *arguments], env=env, check=True, capture_output=True, text=True).stdout


def tell(mesh, request):
    [agent] = wait_for(lambda: owner_socket.local_agents(mesh.name, mesh.url))
    return owner_socket.ask(agent, request)


def test_a_person_freezes_and_evicts_and_the_guests_leave_cleanly(mesh, ledger, counter, tmp_path):
    present, other = tmp_path / "present", Ledger(tmp_path / "other")
    frozen = other.spec() | {"on_owner": "freeze", "before_stop": ["touch", "saved"]}
    mesh.apply(policy=QUICK | {"moves_per_min": 0}, evicted=counter | {"on_owner": "evict"}, frozen=frozen)
    mesh.start("a", options=probe(present))
    pid = mesh.pid("evicted")
    mesh.running("frozen")
    present.touch()
    wait_for(lambda: shown(mesh, "frozen") == ("frozen", "frozen for: owner"))
    wait_for(lambda: shown(mesh, "evicted") == ("pending", "evicted, as a is busy: a person is at the machine"))
    wait_for(lambda: not psutil.pid_exists(pid))

    mesh.edit(pause.begin, "pause")
    mesh.start("b")
    mesh.until(lambda doc: "the mesh is paused" in doc.why("evicted"))
    mesh.edit(pause.resume, "resume")
    mesh.running("evicted", on="b")
    mesh.edit(operators.move, "frozen", "b", "request")
    mesh.running("frozen", on="b")
    assert (mesh.state_dir("b", "frozen") / "saved").exists()
    for each in (ledger, other):
        wait_for(lambda each=each: each.route() == ["a", "b"])
        each.assert_counts_by_one()


def test_the_owner_needs_no_store_and_outlasts_the_agent(own_etcd, mesh_on_own_etcd, tmp_path, ledger, counter):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    mesh.env |= BY_SIGNALS
    sleeper = {"command": ["sleep", "600"], "on_owner": "freeze"}
    mesh.apply(policy=QUICK, evicted=counter | {"on_owner": "evict"}, frozen=sleeper)
    mesh.start("a")
    evicted, frozen = mesh.pid("evicted"), mesh.pid("frozen")
    etcd.pause()
    assert as_local_user(mesh, "owner", "busy", "--for", "1h") == "a is its owner's for 1h\n"
    wait_for(lambda: is_frozen(frozen) and not psutil.pid_exists(evicted))

    mesh.signal("a", signal.SIGKILL)
    mesh.spawn("a")
    etcd.resume()
    claim = mesh.until(lambda doc: doc.marks_of("a").claim).marks["a"].claim
    assert 0 < claim.for_s <= 3600 and is_frozen(frozen)
    mesh.edit(operators.owner_auto, "a")
    wait_for(lambda: not is_frozen(frozen) and ledger.last().pid != evicted)
    assert mesh.pid("frozen") == frozen

    etcd.kill()
    tell(mesh, "busy")
    wait_for(lambda: is_frozen(frozen))
    mesh.signal("a", signal.SIGKILL)
    mesh.spawn("a", *probe(tmp_path / "present"))
    tell(mesh, "auto")
    wait_for(lambda: not is_frozen(frozen))
    (tmp_path / "present").touch()
    wait_for(lambda: is_frozen(frozen))
    ledger.assert_counts_by_one()


def test_the_members_rule_beats_its_guests_with_no_store(own_etcd, mesh_on_own_etcd, ledger, counter):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    mesh.env |= BY_SIGNALS
    stubborn = {"on_owner": "stay", "rebalance": False}
    mesh.apply(policy=QUICK, movable=counter | stubborn, rooted={"command": ["sleep", "600"], "migrate": "never"})
    mesh.start("a", options=("--on-owner", "freeze"))
    movable, rooted = mesh.pid("movable"), mesh.pid("rooted")
    etcd.pause()
    tell(mesh, "busy")
    wait_for(lambda: is_frozen(movable) and is_frozen(rooted))
    etcd.resume()
    mesh.start("b")
    mesh.running("movable", on="b")
    assert 'a has on_owner = "freeze"' in mesh.notes("move_done")[0].text
    wait_for(lambda: shown(mesh, "rooted") == ("frozen", 'frozen for: owner, and a has on_owner = "freeze"'))
    assert 'its owner has claimed it; on_owner = "freeze"' in mesh.cli("status")
    wait_for(lambda: 'a has on_owner = "freeze"' in " ".join(mesh.cli("sched", "explain", "rooted").split()))

    mesh.signal("a", signal.SIGTERM)
    mesh.start("a", options=("--on-owner", "evict"))
    wait_for(lambda: not psutil.pid_exists(rooted))
    mesh.edit(operators.owner_auto, "a")
    wait_for(lambda: mesh.pid("rooted") != rooted)
    ledger.assert_counts_by_one()


def test_either_way_of_auto_lifts_either_claim_and_a_claim_ends_by_itself(mesh):
    mesh.apply(guest={"command": ["sleep", "600"], "on_owner": "freeze"})
    mesh.start("a")
    mesh.running("guest")
    mesh.edit(operators.owner_busy, "a", "remote")
    wait_for(lambda: shown(mesh, "guest")[0] == "frozen")
    tell(mesh, "auto")
    mesh.until(lambda doc: not doc.marks["a"].claim)
    mesh.running("guest")
    tell(mesh, "busy")
    mesh.until(lambda doc: doc.marks["a"].claim)
    wait_for(lambda: shown(mesh, "guest")[0] == "frozen")
    tell(mesh, "busy 0.2")
    mesh.until(lambda doc: not doc.marks["a"].claim)
    mesh.running("guest")


def exchange(agent, data):
    with socket.socket(socket.AF_UNIX) as call:
        call.connect(f"\0{agent}")
        try:
            call.sendall(data)
            call.shutdown(socket.SHUT_WR)
            return call.recv(1024)
        except ConnectionError:
            return b""


def busy_as_nobody(agent):
    talk = f"import socket; s = socket.socket(socket.AF_UNIX); s.connect('\\0{agent}'); s.send(b'busy\\n')"
    script = f"import os, socket; os.setuid(65534); {talk}; print(s.recv(64))"
    return subprocess.run([MESHCTL[0], "-ISc", script], capture_output=True, text=True, check=True).stdout


def test_the_socket_takes_nothing_else_and_a_member_takes_only_allowed_users(mesh):
    mesh.apply(policy={"owner_hold": "1h"}, guest={"command": ["sleep", "600"]})
    mesh.start("a", options=("--owned", "--allow-user", "nobody"))
    member = status(mesh).members["a"]
    assert member.owned and member.allowed_users == ("nobody",)
    assert "; ".join((f"containment: {member.containment}", *member.unenforced)) in mesh.logs()
    mesh.until(lambda doc: "a: its user is not in --allow-user" in doc.why("guest"))

    [agent] = owner_socket.local_agents(mesh.name, None)
    for data in (b"", b"drain\n", b"busy 0\n", b"busy -1\n", b"busy nan\n", b"auto\nbusy\n", b"\xff" * 64):
        assert wait_for(lambda data=data: exchange(agent, data)).startswith(b"no the requests are")
    assert not mesh.doc().marks_of("a").claim
    if os.geteuid() == 0:
        with ExitStack() as silent:
            for _ in range(2 * owner_socket.CALLS_A_USER):
                silent.enter_context(socket.socket(socket.AF_UNIX)).connect(f"\0{agent}")
            assert "ok a" in busy_as_nobody(agent)
        mesh.until(lambda doc: why_busy(doc, "a") == "its owner has claimed it")


def test_a_program_leaves_a_member_that_no_longer_allows_its_user(mesh):
    mesh.apply(guest={"command": ["sleep", "600"]})
    mesh.start("a")
    pid = mesh.pid("guest")
    mesh.signal("a", signal.SIGTERM)
    mesh.start("a", options=("--allow-user", "nobody"))
    wait_for(lambda: "--allow-user names only nobody" in (shown(mesh, "guest")[1] or ""))
    assert not psutil.pid_exists(pid)
    mesh.start("b")
    mesh.running("guest", on="b")
