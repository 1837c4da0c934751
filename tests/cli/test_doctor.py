import json
import socket
import time
from types import SimpleNamespace

import msgspec
import pytest
import trio

from meshctl.client.checks import clocks, members
from meshctl.client.checks.endpoints import Seen
from meshctl.model.errors import StoreFull
from meshctl.model.leading import Leader, MeshTime
from meshctl.model.members import Alive, Load, Member
from meshctl.peer.channel import listen, serve
from meshctl.peer.identity import load_identity
from meshctl.store.connect import open_store
from meshctl.store.interface import Put
from meshctl.store.settings import StoreSettings
from tests.support.etcd import EtcdCluster, require_etcd
from tests.support.seeding import document

A = Member("a", "id", 1, 1, address="127.0.0.2:1")


def told(findings):
    return [f"{finding.level}: {finding.text}" for finding in findings]


def test_a_missing_store_is_not_made(cli, tmp_path):
    ran = cli("doctor")
    assert ran.status == 1 and "To mend: start an agent" in ran.out
    assert not (tmp_path / "store.db").exists()


@pytest.mark.parametrize(("kinds", "level"), [(["autofs", "nfs4"], "warning"), (["nfs4", "ext4"], "ok")])
def test_a_sqlite_store_on_a_shared_filesystem_is_named(cli, tmp_path, monkeypatch, kinds, level):
    mounts = [("/", "ext4"), *((str(tmp_path), kind) for kind in kinds), (f"{tmp_path}/store", "nfs")]
    listing = [SimpleNamespace(mountpoint=path, fstype=kind) for path, kind in mounts]
    monkeypatch.setattr("psutil.disk_partitions", lambda all: listing)
    cli.ok("sched", "pause")
    finding = json.loads(cli("doctor", "--json").out)["findings"][0]
    assert (finding["level"], "on nfs4" in finding["text"]) == (level, level == "warning")


def test_a_silent_store_is_exit_3(cli, monkeypatch):
    monkeypatch.setattr("meshctl.client.checks.examine._WITHIN_S", 0.3)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        ran = cli("doctor", "--json", "--store", f"etcd://127.0.0.1:{silent.getsockname()[1]}")
    (finding,) = json.loads(ran.out)["findings"]
    assert ran.status == 3 and "cannot reach" in finding["text"] and "journalctl" in finding["mend"]


def test_a_full_database_is_a_problem(cli, tmp_path):
    async def fill(url):
        async with open_store(StoreSettings(url)) as store:
            for _ in range(1000):
                await store.txn([], [Put("/ballast", bytes(100_000))])

    require_etcd()
    with EtcdCluster(tmp_path, flags=["--quota-backend-bytes=1000000"]) as etcd:
        with pytest.raises(StoreFull):
            trio.run(fill, etcd.url)
        ran = cli("doctor", "--json", "--store", etcd.url)
    problems = {each["check"]: each for each in json.loads(ran.out)["findings"] if each["level"] == "problem"}
    assert ran.status == 1 and "alarm disarm" in problems["store"]["mend"]
    assert problems["leader"]["text"] == "no agent is running in this mesh"


async def listen_only(channel):
    await trio.sleep_forever()


async def test_peers_must_be_up_reachable_and_themselves(tmp_path, nursery):
    identity, listener = load_identity(tmp_path), await listen("127.0.0.1", 0)
    nursery.start_soon(serve, listener, identity, listen_only)
    with socket.socket() as refusing:
        refusing.bind(("127.0.0.1", 0))
        here, closed = (f"127.0.0.1:{port}" for port in (listener.port, refusing.getsockname()[1]))
        peers = {"a": (here, identity.fingerprint), "b": (here, "another"), "c": (closed, ""), "d": (closed, "")}
        records = [Member(name, "id", 1, 1, address=at, fingerprint=pin) for name, (at, pin) in peers.items()]
        doc, answers = document(*records, *(Alive(name, boot=name) for name in "abc")), {}
        await members.call_all(doc, answers)
    assert "Connection refused" in answers["c"]
    assert told(members.judge_peers(doc, answers)) == [
        "ok: a: reached from here, with the pinned certificate",
        f"problem: b: {here} is not the expected member: its certificate has another fingerprint",
        f"problem: c: {answers['c']}",
        "problem: d: down",
        "problem: a, b, c: on a loopback address, where other machines cannot fetch state",
    ]


def test_members_with_one_fault_share_a_finding():
    owned = [msgspec.structs.replace(A, name=name, owned=True, unenforced=("no limits",)) for name in "bc"]
    doc = document(A, *owned, *map(Alive, "abc"), *(Load(name, psi_cpu=0.0) for name in "abc"))
    assert told(members.judge_sensors(doc)) == [
        "ok: a: all answer",
        "warning: b, c: it is unknown whether the owner is there",
    ]
    assert told(members.judge_cgroups(doc)) == ["ok: a: every limit is enforced", "warning: b, c: no limits"]


@pytest.mark.parametrize(
    ("boot", "written_ago_s", "etcd", "said"),
    [
        ("there", -60, [], "ok: the leader runs here"),
        ("here", -60, [], "warning: the leader's clock is at least 60 s ahead"),
        ("here", 600, [], "ok: by its last write, the leader's clock is at most 60"),
        ("here", 600, [Seen("127.0.0.2:2379", ahead_s=-90)], "warning: the leader's clock is 90 s behind"),
        ("here", 600, [Seen("127.0.0.2:2379", ahead_s=0.3)], "ok: the leader's clock is within 1 s"),
    ],
)
def test_the_leaders_clock(boot, written_ago_s, etcd, said):
    now = time.time()
    doc = document(A, Alive("a", boot="there"), Leader("a"), MeshTime(wall=now - written_ago_s))
    finding = next(clocks.judge_clocks(doc, etcd, now, boot))
    assert told([finding])[0].startswith(said) and "decisions do not use" in (finding.mend or finding.text)
