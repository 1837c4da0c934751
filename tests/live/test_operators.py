"""What operators say reaches the notes, also by way of an agent; and a pause outlasts its leader."""

import signal

from meshctl.base.accounts import operator_name
from tests.support.mesh import wait_for


def commands(mesh):
    return [(note.by, note.text.partition(": ")[2]) for note in mesh.notes("command")]


def test_changes_that_an_agent_commits_are_noted_too(mesh, tmp_path, monkeypatch):
    monkeypatch.delenv("SUDO_USER", raising=False)
    (tmp_path / "data").mkdir()
    mesh.start("a")
    mesh.apply(on="a", stopped=True, web={"command": ["true"]})
    mesh.cli("state", "put", "web", tmp_path / "data")
    for words in (["auto"], ["busy", "--for", "1h"], ["auto"]):
        mesh.cli("owner", *words)
        mesh.until(lambda doc, words=words: bool(doc.marks_of("a").claim) == ("busy" in words))
    wait_for(lambda: "owner auto" in commands(mesh)[-1][1])
    expected = ["state put web:0", "owner busy --member a --for 1h", "owner auto --member a"]
    assert [each for each in commands(mesh) if not each[1].startswith("apply")] == [
        (operator_name(), words) for words in expected
    ]


def test_a_timed_pause_is_ended_by_the_next_leader(mesh):
    mesh.start("a")
    mesh.cli("sched", "pause", "--for", "4s", "--reason", "why")
    until = mesh.until(lambda doc: doc.control.pause_until).control.pause_until
    mesh.signal("a", signal.SIGTERM)
    mesh.start("b")
    assert mesh.until(lambda doc: not doc.control.paused).mesh_time.now >= until
    [note] = mesh.notes("resumed")
    assert f"the pause of 4s by {operator_name()} is over" in note.text
