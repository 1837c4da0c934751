"""A user's programs, on real members."""

import json

import pytest
import trio
from msgspec.structs import replace

from meshctl.model.edit import Edit
from meshctl.model.moves import Ticket
from meshctl.model.programs import Program
from meshctl.model.roles import Env
from meshctl.model.spec import Spec
from meshctl.peer.calls import LogPiece, ReadLog
from meshctl.peer.channel import PeerError, dial
from meshctl.peer.identity import digest
from meshctl.store.interface import Put
from tests.support.mesh import wait_for

SLEEP = "--", "sleep", "600"


def _two_users(lab, *members):
    lab.init("hub")
    ana, bob = lab.add_person("ana"), lab.add_person("bob")
    lab.apply()
    for name in members:
        lab.add_member(name)
    lab.start("hub", *members)
    return ana, bob


def _all_that_is_readable(person):
    entries = person.call(lambda mesh: mesh.store.range("/meshctl/default/d/", "/meshctl/default/o")).entries
    return b"".join(entry.value for entry in entries)


def test_a_users_folder_runs_as_the_guest_and_its_env_and_files_are_theirs(lab_apart, tmp_path):
    ana, bob = _two_users(lab := lab_apart, "desk")
    (folder := tmp_path / "project").mkdir()
    (folder / "job.sh").write_text('id -un > who; echo "$TOKEN" > token; cat "$MESH_SETUP_DIR/seen" >> token\n')
    setup = "--setup", """sh -c 'echo "$TOKEN" > $MESH_SETUP_DIR/seen'"""
    job = "--dir", folder, *setup, "--env=TOKEN=hunter2", "--out", tmp_path / "out", "--", "sh", "job.sh"
    assert "ana.fit: created" in ana.cli("run", "fit", *job)
    assert [(tmp_path / "out" / name).read_text() for name in ("who", "token")] == ["guest\n", "hunter2\n" * 2]

    assert b"hunter2" not in _all_that_is_readable(bob) and "ana.fit" not in bob.cli("export")
    (exported := tmp_path / "ana.toml").write_text(ana.cli("export"))
    assert "hunter2" in exported.read_text() and "hunter2" in lab.cli("export")
    assert ana.cli("apply", exported) == lab.cli("apply", exported) == "nothing to change\n"
    assert list(json.loads(ana.cli("status", "--mine", "--json"))["programs"]) == ["ana.fit"]
    assert not json.loads(bob.cli("status", "--mine", "--json"))["programs"] and "ana.fit" in ana.cli("status", "fit")

    bundle = lab.doc().programs["ana.fit"].spec.files
    bob.cli("run", "thief", f"--set=files={bundle}", "--", "cat", "job.sh")
    wait_for(lambda: "were not submitted for bob" in bob.cli("status", "thief", "--json"))

    lab.cli("sched", "set", "keep_copies_for=0")
    ana.cli("rm", "fit")
    lab.until(lambda doc: "ana.fit" not in doc.histories)
    lab.cli("rm", "bob.thief")
    assert not {Program.key_of("ana.fit"), Env.key_of("ana.fit")} & lab.doc().entries.keys()


def test_what_a_user_may_not_ask_for_is_refused_and_never_runs_if_written_anyway(lab_apart, public):
    ana, _ = _two_users(lab := lab_apart)
    for option in ("--user=root", "--priority=1", "--set=state_path=/opt", '--set=apart_from=["bob.x"]'):
        assert "needs the admin role" in ana.cli("run", "x", option, *SLEEP, status=1)
    lab.cli("sched", "set", "user_priority=1")
    ana.cli("run", "x", "--priority=1", "--wait", "--", "true")

    public.chmod(0o777)
    touch = Spec(("touch", str(public / "ran")), kind="job")
    for name, spec in {"ana.own": touch, "ana.root": replace(touch, user="root")}.items():
        ana.edit(lambda doc, program: Edit(doc).put(program), Program(name, "L", spec))
    ana.call(lambda mesh: mesh.store.txn([], [Put("/meshctl/default/d/program/ana.later", b"\x92\x63\x80")]))
    wait_for(lambda: len([note for note in lab.notes("warning") if "d/program/ana." in note.text]) == 3)

    (closed := public / "closed" / "open").mkdir(parents=True)
    closed.parent.chmod(0o700)
    said = ana.cli("run", "peek", f"--set=cwd={closed}", "--max-restarts=0", "--wait", "--", "ls", status=1)
    assert "Permission denied" in said
    assert not (public / "ran").exists() and lab.agents["hub"].poll() is None


def test_revoke_ends_a_users_access_and_the_output_that_they_follow(lab_apart):
    ana, _ = _two_users(lab := lab_apart)
    ana.cli("run", "talk", "--service", "--wait", "--", "sh", "-c", "while :; do echo $((n += 1)); sleep 0.05; done")
    pid = lab.pid("ana.talk")
    ana.edit(lambda doc: Edit(doc).put(Ticket(digest(b"secret"), "ana")))
    hub, epoch = lab.doc().members["hub"], lab.running("ana.talk").epoch

    async def follow():
        async with dial(hub.address, hub.fingerprint) as channel:
            await channel.send(ReadLog(b"secret", "ana.talk:0", epoch, 0, None))
            await channel.receive(LogPiece)
            await trio.to_thread.run_sync(lab.cli, "revoke", "ana")
            while True:
                await channel.receive(LogPiece)

    with pytest.raises(PeerError, match="the access of ana has been revoked"):
        trio.run(follow)
    assert not lab.doc().table(Ticket)
    assert "has been revoked" in ana.cli("status", status=1) and lab.pid("ana.talk") == pid

    old = ana._settings.login
    lab.cli("invite", "ana", "--user", "--out", lab.directory / "again")
    assert "has been revoked" in ana.cli("status", status=1)
    assert lab.add_person("ana").cli("stop", "talk") and ana._settings.login != old


def test_the_second_users_first_job_starts_before_the_first_users_backlog(lab_apart):
    ana, bob = _two_users(lab := lab_apart)
    half = lab.doc().members["hub"].cpu * 45  # with the tests' overcommit, two fit
    ana.cli("run", "sweep", "--array=0-9", f"--cpu={half}", *SLEEP)
    lab.running("ana.sweep.1")
    bob.cli("run", "one", f"--cpu={half}", *SLEEP)
    ana.cli("stop", "sweep.0")
    lab.running("bob.one")
    assert "ana.sweep.2:0" not in lab.doc().instances
