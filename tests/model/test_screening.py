"""What users and members can write where etcd lets them, and what every reader makes of it."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from meshctl.model.codec import encode
from meshctl.model.errors import NewerFormat
from meshctl.model.hardware import Allocation
from meshctl.model.leading import Control
from meshctl.model.members import Member
from meshctl.model.moves import Move, Request
from meshctl.model.notes import Note, PendingNote
from meshctl.model.process import Image
from meshctl.model.program_input import parse_programs
from meshctl.model.programs import Erasure, FreshStart, Instance, Origin, Program, Recall
from meshctl.model.ranks import Call
from meshctl.model.roles import Env, Grant
from meshctl.model.screening import Screen
from meshctl.model.spec import Ready, Spec

ANA = Grant("ana", "user", "0" * 8, account="guest")
SPEC = Spec(("true",), user="guest")
INSTANCE = Instance("db", 0, "0a1b", "a", 1)
LATER = b"\x92\x63\x80"


def screen_of(*grants):
    screen = Screen(has_roles=False)
    for grant in grants:
        screen.learn(grant.key, encode(grant))
    return screen


def read(record, screen=None):
    return (screen or screen_of(ANA)).read(record.key, encode(record), 1)


@pytest.mark.parametrize(
    "keys",
    [
        {"user": None}, {"user": "root"}, {"publish": {"a": 22}, "ports": {"a": "auto"}}, {"state_path": "/tmp/link"},
        {"colocate_with": "db"}, {"apart_from": ("bob.x",)}, {"feeds": ("anabel.x",)}, {"replicas": 10**9},
        {"cpu": -1.0}, {"cpu": float("nan")}, {"ready_timeout": float("inf")}, {"image": "oci:/root/x"},
        {"image": "--privileged"}, {"image": "x", "state_path": "/a:/b"}, {"stop_signal": "SIGSTOP"}, {"command": ()},
        {"files": "../../etc"}, {"cwd": "relative"}, {"ready": Ready()}, {"task": 3}, {"lockstep": True},
    ],
    ids=str,
)  # fmt: skip
def test_a_users_program_that_no_command_would_write_is_refused(keys):
    change = read(Program("ana.x", "L", replace(SPEC, **keys)))
    assert change.record is None and "is refused" in change.error


@pytest.mark.parametrize(
    "keys",
    [
        {}, {"image": "redis", "state_path": "/data"},
        {"cpu_limit": 0.3, "mem": "1.5GiB", "time_limit": "90.5s", "kind": "job"},
        {"array": "0-3", "files": f"sha256:{'0' * 64}", "setup": "make", "standbys": 0}, {"migrate": "stateless"},
        {"lockstep": True, "group_size": 2}, {"migrate": "memory", "ready": {"command": "true"}, "feeds": ["ana.y"]},
    ],
    ids=str,
)  # fmt: skip
def test_one_from_a_mesh_file_passes_and_is_marked_as_theirs(keys):
    screen = screen_of(ANA)
    for name, spec in parse_programs("ana.x", {"command": "true", "user": "guest", **keys}).items():
        written = Program(name, "L", spec, former_user="root", belongs_to=None)
        assert read(written, screen).record == Program(name, "L", spec, belongs_to="ana")


def test_a_task_is_not_taken_on_the_word_of_the_one_before():
    screen, task = screen_of(ANA), replace(SPEC, kind="job", cpu=1.0, task=0)
    assert read(Program("ana.x.0", "L", task), screen).record
    assert read(Program("ana.x.1", "L", replace(task, task=1, replicas=9)), screen).error
    assert read(Program("ana.x.2", "L", replace(task, task=7)), screen).error


def test_a_removed_program_keeps_its_bounds_and_nothing_that_could_run():
    removed = Program("ana.x", "L", Spec(("x",), before_stop=("id",), pin=("a",)), removed=True)
    assert read(removed).record.spec == Spec(user="guest", pin=("a",))


def test_programs_stay_a_users_when_the_grant_is_revoked_or_damaged_and_an_admins_are_not_touched():
    as_root, screen = Program("ana.x", "L", Spec(("id",))), screen_of()
    screen.learn(ANA.key, b"damaged")
    assert read(as_root, screen).error and read(as_root, screen_of(replace(ANA, revoked=True))).error
    for name in ("ana", "anabel.x", "db"):
        assert read(program := replace(as_root, name=name)).record == program


@pytest.mark.parametrize(
    "record",
    [
        replace(INSTANCE, program=".."), replace(INSTANCE, index=-1), replace(INSTANCE, lineage="../../x"),
        replace(INSTANCE, origin=Origin("a/b", 1)), replace(INSTANCE, recall=Recall("a", Origin("/", 1))),
        replace(INSTANCE, fresh_start=FreshStart(1, Origin("..", 1))), replace(INSTANCE, arrived_by="a b"),
        replace(INSTANCE, call=Call(1, 2, "$(reboot)", 1)), replace(INSTANCE, call=Call(1, 2, "-oProxy", 1)),
        replace(INSTANCE, allocation=Allocation(gpus=("x,/dev/sda",))), replace(INSTANCE, image=Image("x", "--rm")),
        Move("m1", ("../x",), 0, "a", "b"),
        Move("m1", ("db",), 0, "a", "b", on_target={"db:0": Allocation(gpus=(";",))}),
        Erasure("..:0", "L", 1, ()), Member("a", "id", 1, 1, address="a;b:1"), Request("ana.x:0", "m7", "a"),
        Member("a", "id", 1, 1, address="a:x"),
        Env("ana.x", {"A=B": "c"}), Env("ana.x", {"A": "\0"}), Env("ana.x", {"A": "x" * 20_000}),
        Program("ana..x", "L", SPEC), Program("ana.x", "../L", SPEC), Program("ana.x", "L", SPEC, generation=0),
    ],
)  # fmt: skip
def test_no_record_can_choose_a_path_or_a_word_of_a_command(record):
    assert read(record).error


@pytest.mark.parametrize(
    "record",
    [
        replace(INSTANCE, call=Call(1, 2, "fe80::1%eth0", 1), allocation=Allocation(gpus=("GPU-8f1c-aa",))),
        replace(INSTANCE, origin=Origin("put0a1b", 1), arrived_by="m7-back", image=Image("x", "0f" * 32)),
        Member("a", "id", 1, 1, address="[::1]:7946"), Member("a", "id", 1, 1, address="desk.local:1"),
        PendingNote("a-ana.x:0-1", Note("exited", "words")),
    ],
)  # fmt: skip
def test_what_agents_write_passes(record):
    assert read(record).record == record


def test_a_users_note_is_small_and_says_who_left_it():
    forged = PendingNote("ana@1", Note("lost", "admin: " + "x" * 10**6, by="admin", programs=("p",) * 10**4, seq=9))
    note = read(forged).record.note
    assert (note.kind, note.by, note.text[:12]) == ("command", "ana", "ana: admin: ") and len(encode(note)) < 1000


def test_only_the_policy_can_stop_an_agent_by_its_format():
    assert "format 99" in screen_of(ANA).read("d/program/ana.x", LATER, 1).error
    with pytest.raises(NewerFormat):
        screen_of(ANA).read(Control.key_of(), LATER, 1)


@given(st.data())
def test_no_change_of_a_byte_gets_past_with_an_error_or_another_account(data):
    raw = bytearray(encode(Program("ana.x", "L", replace(SPEC, cpu=0.5, ports={"a": 80}, stop_timeout=2.5, mem=99))))
    raw[data.draw(st.integers(0, len(raw) - 1))] = data.draw(st.integers(0, 255))
    change = screen_of(ANA).read("d/program/ana.x", bytes(raw), 1)
    assert change.error or change.record.spec.user == "guest"
