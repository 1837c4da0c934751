"""Every command, and every table of the store, with each role's own certificate."""

import json

import click
import pytest
import trio

from meshctl.cli.joining.etcd_server import etcd_version
from meshctl.cli.main import meshctl
from meshctl.client.checks.roles import etcd_flaw
from meshctl.model.change import KINDS
from meshctl.model.errors import Forbidden
from meshctl.store.etcd.client import EtcdClient
from meshctl.store.etcd.rpc import rpc

ADMIN, OWN, OTHER, MEMBER = ROLES = "admin", "ana", "bob", "desk"
ANYONE, THEIRS, ADMINS = set(ROLES), {ADMIN, OWN}, {ADMIN}
# Who may. The admin goes last, so each command still has something to change when the others try it.
COMMANDS = [
    ("status", ANYONE),
    ("status ana.svc", ANYONE),
    ("notes", ANYONE),
    ("where ana.svc", ANYONE),
    ("wait ana.svc", ANYONE),
    ("export", ANYONE),
    ("renew", ANYONE),  # only an admin's makes new certificates
    ("sched status", ANYONE),
    ("sched plan", ANYONE),
    ("sched explain ana.svc", ANYONE),
    ("logs ana.svc", THEIRS),
    ("state get ana.svc {tmp}/got-{who}", THEIRS),
    ("run ana.new-{who} -- true", THEIRS),
    ("apply {tmp}/{who}.json", THEIRS),
    ("restart ana.svc", THEIRS),
    ("pin ana.svc hub desk", THEIRS),
    ("unpin ana.svc", THEIRS),
    ("move ana.svc desk", THEIRS | {MEMBER}),
    ("stop ana.svc", THEIRS),
    ("state put ana.idle {tmp}/files --replace", THEIRS),
    ("start ana.svc", THEIRS),
    ("rm ana.new-{ana_or_admin}", THEIRS),
    ("restart db", ADMINS),
    ("logs db", ADMINS),
    ("state get db {tmp}/db-{who}", ADMINS),
    ("sched set hold=11s", ADMINS),
    ("sched pause", ADMINS),
    ("sched resume", ADMINS),
    ("sched autoreform on", ADMINS),
    ("cordon hub", ADMINS),
    ("uncordon hub", ADMINS),
    ("drain gone", ADMINS),
    ("owner busy --member gone", ADMINS),
    ("owner auto --member gone", ADMINS),
    ("member label desk room=2", ADMINS),
    ("member accept gone --yes", ADMINS),
    ("recover lost --empty --yes", {ADMIN, MEMBER}),
    ("member forget gone --yes", ADMINS),
    ("invite eve --user --out {tmp}/eve-{who}", ADMINS),
    ("revoke eve", ADMINS),
]
# These need no rights, or run until they are interrupted and read what `status` reads. `group reform` writes `l/group`.
NOT_TRIED = {"demo", "agent", "agent stop", "agent unit", "init", "join", "sim", "completion", "top", "proxy", "web"}
NOT_TRIED |= {"group reform", "doctor"}


def _all_commands(group, above=""):
    context = click.Context(group)
    for name in group.list_commands(context):
        if isinstance(command := group.get_command(context, name), click.Group) and name != "agent":
            yield from _all_commands(command, f"{name} ")
        else:
            yield above + name


def test_the_table_has_every_command():
    tried = {" ".join(line.split()[:words]) for line, _ in COMMANDS for words in (1, 2)}
    assert set(_all_commands(meshctl)) <= tried | NOT_TRIED


def test_every_command_with_each_role(lab_apart, tmp_path):
    lab = lab_apart
    lab.init("hub")
    callers = {OTHER: lab.add_person(OTHER), MEMBER: None, OWN: lab.add_person(OWN), ADMIN: lab}
    lab.apply()
    for name in (MEMBER, "gone"):
        lab.add_member(name)
    callers[MEMBER] = lab.as_(MEMBER)
    lab.start("hub", MEMBER, "gone")
    sleep = {"command": ["sleep", "600"]}
    lab.apply(on="gone", lost=sleep)
    lab.apply(on="hub", db=sleep, **{"ana.svc": sleep | {"ports": {"main": "auto"}}, "ana.idle": sleep})
    lab.running("lost")
    lab.cli("stop", "ana.idle")
    lab.reboot("gone")
    lab.until(lambda doc: not doc.is_up("gone"))
    (tmp_path / "files").mkdir()
    for who in ROLES:
        (tmp_path / f"{who}.json").write_text(json.dumps({"programs": {f"ana.file-{who}": sleep}}))

    for line, allowed in COMMANDS:
        for who, caller in callers.items():
            words = line.format(tmp=tmp_path, who=who, ana_or_admin=ADMIN if who == ADMIN else OWN).split()
            if who not in allowed:
                said = caller.cli(*words, status=1)
                assert f"and {who} has the {'member' if who == MEMBER else 'user'} role" in said and "needs the" in said
            elif not (line.startswith("recover") and who == MEMBER):  # or the others would have nothing to refuse
                caller.cli(*words)
        if line.startswith(("restart", "move", "start")):
            lab.running(line.split()[1])

    lab.until(lambda doc: not doc.pending_notes)
    by = {(note.by, note.text.partition(": ")[2]) for note in lab.notes("command")}
    assert {(OWN, "restart ana.svc"), (ADMIN, "restart ana.svc"), (ADMIN, "revoke eve")} <= by
    assert OTHER not in {who for who, _ in by}


# By table: the ids that ana and desk may write, of those below.
IDS = ("", "desk", "desk2", "hub", "desk@x:0", "hub@x:0", "ana.x", "ana@x", "anabel.x", "bob.x", "bob@x", "db")
OF_ANA = {
    "d/program": {"ana.x"},
    "c/env": {"ana.x"},
    "l/request": {"ana.x"},
    "d/ticket": {"ana@x"},
    "l/notice": {"ana@x"},
}
OF_DESK = dict.fromkeys(
    ["d/member", "d/alive", "d/marks", "l/release", "l/site", "l/load", "l/report", "l/rtt"], ("desk",)
)
OF_DESK |= dict.fromkeys(["l/leftover", "l/standby"], ("desk@x:0",))
OF_DESK |= dict.fromkeys(["d/leader", "d/catchup", "d/instance", "d/erasure", "d/move", "d/outcome", "d/survey"], IDS)
OF_DESK |= dict.fromkeys(["l/request", "l/notice", "l/group", "l/standing", "l/failing", "l/track", "l/tally"], IDS)
OF_DESK |= dict.fromkeys(["l/board", "l/clock", "l/fault", "l/timer", "n"], IDS)


def _may(settings, requests):
    async def tried():
        etcd, allowed = EtcdClient(settings), set()
        for name, (method, request) in requests.items():
            try:
                await etcd.call(method, request)
                allowed.add(name)
            except Forbidden:
                pass
        etcd.close()
        return allowed

    return trio.run(tried)


def _put(key):
    """Under a condition that fails. etcd checks the rights first, so nothing need be written."""
    never = rpc.Compare(key=b"/meshctl/default/d/control/", target=rpc.Compare.MOD, mod_revision=1)
    return rpc.TxnRequest(compare=[never], success=[rpc.RequestOp(request_put=rpc.PutRequest(key=key))])


def test_every_table_with_a_raw_client_of_each_role(lab):
    lab.init("hub")
    lab.add_member(MEMBER)
    lab.add_person(OWN)
    keys = {(table, id): f"/meshctl/default/{table}/{id}".encode() for table in [*KINDS, "n"] for id in IDS}
    writes = {name: ("Txn", _put(key)) for name, key in keys.items()}
    reads = {name: ("Range", rpc.RangeRequest(key=key)) for name, key in keys.items()}
    others = {
        "another mesh": ("Txn", _put(b"/meshctl/other/d/program/ana.x")),
        "all keys": ("Range", rpc.RangeRequest(key=b"\0", range_end=b"\0")),
        "a wide delete": ("DeleteRange", rpc.DeleteRangeRequest(key=keys["d/program", "ana.x"], range_end=b"/n")),
        "rights": ("UserGrantRole", rpc.AuthUserGrantRoleRequest(user="root", role="root")),
    }
    for who, own in ((OWN, OF_ANA), (MEMBER, OF_DESK)):
        settings = lab.as_(who)._settings
        assert _may(settings, writes) == {(table, id) for table, ids in own.items() for id in ids}
        closed = {name for name in keys if name[0] == "x/authority" or (who == OWN and name[0] == "c/env")}
        assert _may(settings, reads) == keys.keys() - closed | {("c/env", "ana.x")}
        assert not _may(settings, others)
    assert _may(lab._settings, writes) == keys.keys()


def test_doctor_warns_exactly_if_this_etcd_lets_a_nested_transaction_pass(lab):
    lab.init("hub")
    ana = lab.add_person(OWN)
    inner = _put(b"/meshctl/default/d/program/db")
    passes = bool(_may(ana._settings, {"nested": ("Txn", rpc.TxnRequest(success=[rpc.RequestOp(request_txn=inner)]))}))
    findings = json.loads(ana.cli("doctor", "--json", status=1))
    [finding] = [each for each in findings["findings"] if each["check"] == "roles"]
    assert ("can run commands on every member" in finding["text"]) == passes
    assert (finding["level"] == "ok") == (etcd_flaw(etcd_version()) is None)


@pytest.mark.parametrize(
    ("version", "words"),
    [("3.4.23", "run commands"), ("3.4.45", "env"), ("3.5.27", "run commands"), ("3.5.30", "env"), ("3.5.33", None),
     ("3.6.8", "run commands"), ("3.6.14", None), ("3.7.0", "env"), ("3.8.0", None)],
)  # fmt: skip
def test_what_each_release_of_etcd_lets_through(version, words):
    flaw = etcd_flaw(version)
    assert words in flaw.text if words else flaw is None
