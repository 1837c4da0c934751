"""Every operator's change leaves one note, which says who made it."""

import os
import pwd
import socket

import pytest

from meshctl.base.accounts import operator_name
from meshctl.model.groups import Group, Proposal
from meshctl.model.members import Marks, OwnerClaim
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


def test_under_sudo_the_caller_is_named(monkeypatch):
    monkeypatch.setenv("SUDO_USER", "ana")
    monkeypatch.setattr(os, "getuid", lambda: 0)
    assert operator_name() == f"ana@{HOST}"
    monkeypatch.setattr(os, "getuid", lambda: 3_999_999)  # only root's is believed, and this account has no name
    assert operator_name() == f"3999999@{HOST}"
