"""Every operator's change leaves one note, which says who made it."""

import itertools
import json
import os
import pwd
import socket

import pytest

from meshctl.base.accounts import operator_name
from meshctl.client import Client
from meshctl.model.codec import encode
from meshctl.model.groups import Group, Proposal
from meshctl.model.members import Marks, OwnerClaim
from meshctl.sched.batches import MAX_KEYS
from meshctl.store.interface import MAX_TXN_BYTES
from meshctl.store.mesh import MeshStore
from tests.support.seeding import member, on_store, placed, seed

HOST = socket.gethostname().partition(".")[0]
ME = f"{pwd.getpwuid(os.getuid()).pw_name}@{HOST}"


@pytest.fixture
def left(store, monkeypatch):
    """Gives the notes that wait for a leader, in the order in which it would publish them."""
    monkeypatch.delenv("SUDO_USER", raising=False)
    seed(
        store,
        *(*member("a"), *member("b"), *member("gone", up=False), Marks("b", cordoned=True, claim=OwnerClaim("c"))),
        *(*placed("web", "a"), *placed("lost", "gone"), *placed("also", "gone")),
        *placed("gang", "a", lockstep=True, group_size=1),
        Group("gang", proposal=Proposal(("b",), "why")),
    )

    def read():
        doc = on_store(store, lambda mesh: mesh.read())
        pending = sorted(doc.pending_notes.values(), key=lambda each: (doc.revision_of(each.key), each.id))
        return [each.note for each in pending]

    return read


@pytest.mark.parametrize(
    ("line", "programs", "member"),
    [
        ("stop web", "web", None),
        ("rm web", "web", None),
        ("move web b", "web", "b"),
        ("pin web a b", "web", None),
        ("cordon a", "", "a"),
        ("uncordon b", "", "b"),
        ("drain a", "", "a"),
        ("owner busy --member a --for 2h", "", "a"),
        ("owner auto --member b", "", "b"),
        ("sched set hold=30s min_gain=0.1", "", None),
        ("sched pause", "", None),
        ("sched autoreform on", "", None),
        ("group reform gang", "gang", None),
        ("recover lost --empty --yes", "lost", None),
        ("member forget gone --yes", "also lost", "gone"),
    ],
)
def test_a_change_leaves_one_note_ahead_of_its_effects(cli, left, line, programs, member):
    cli.ok(*line.split())
    note, *effects = left()
    assert (note.kind, note.by, note.text) == ("command", ME, f"{ME}: {line.removesuffix(' --yes')}")
    assert (note.program or " ".join(note.programs), note.member) == (programs, member)
    assert "command" not in [each.kind for each in effects]


def test_undoing_is_noted_too(cli, left):
    lines = ["stop web", "start web", "pin web a", "unpin web", "sched pause", "sched resume"]
    for line in lines:
        cli.ok(*line.split())
    assert [note.text for note in left() if note.kind == "command"] == [f"{ME}: {line}" for line in lines]
    assert [(note.kind, note.by) for note in left() if note.kind != "command"] == [("paused", ME), ("resumed", ME)]


def test_what_changes_nothing_leaves_no_note(cli, left):
    for line in ("start web", "unpin web", "cordon b", "uncordon a", "move web a", "sched resume", "sched set hold=10"):
        cli.ok(*line.split())
    assert (cli("recover", "lost").status, cli("stop", "nobody").status) == (1, 2)
    assert left() == []


def test_apply_and_run_name_what_they_change_but_no_value(cli, left):
    text = """
        policy.hold = "1m"
        programs.web = { command = ["true"], cpu = 1, env = { TOKEN = "hunter2" } }
        programs.db = { command = ["db", "--password=hunter2"], env = { TOKEN = "hunter2" } }
    """
    for options in (["--dry-run"], [], []):
        cli.apply(text, *options)
    cli.ok("run", "fit", "--env", "TOKEN=hunter2", "--", "fit", "hunter2")
    applied, ran = left()
    assert applied.text == f"{ME}: apply {cli.file('')}: hold=1m, db (new), web (cpu, env.TOKEN)"
    assert (applied.programs, ran.text, ran.program) == (("db", "web"), f"{ME}: run fit", "fit")


def test_an_apply_of_many_transactions_leaves_one_small_note_even_if_it_has_to_try_again(store, left, monkeypatch):
    commit, count = MeshStore.commit, itertools.count()

    async def second_conflicts(mesh, edit):
        return None if next(count) == 1 else await commit(mesh, edit)

    monkeypatch.setattr(MeshStore, "commit", second_conflicts)
    programs = {f"{number:0128}": {"command": ["true"]} for number in range(300)}
    assert len(Client(store).apply(json.dumps({"programs": programs}), "caf\udce9").programs) == 300
    [note] = left()
    assert "caf\\udce9" in note.text and len(encode(note)) * MAX_KEYS < MAX_TXN_BYTES * 0.8


def test_under_sudo_the_caller_is_named(monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ana")
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert operator_name() == f"ana@{HOST}"
    monkeypatch.setattr(os, "getuid", lambda: 3_999_999)  # only root's is believed, and this account has no name
    assert operator_name() == f"3999999@{HOST}"
