"""A new key is refused while a member lacks it, and is stored so that an older agent cannot misread it."""

import json
import secrets

import msgpack
import pytest

from meshctl.cli.main import run
from meshctl.client import AsyncClient, MeshError
from meshctl.client.checks.versions import judge_versions
from meshctl.model import capabilities
from meshctl.model.change import read_change
from meshctl.model.codec import encode
from meshctl.model.errors import NewerFormat
from meshctl.model.members import Member, Release
from meshctl.model.programs import Program
from meshctl.model.spec import Spec
from meshctl.runtime.keeper import wire
from meshctl.sched.commands.gate import check_members
from tests.support.seeding import damage, document, member, open_mesh, seed, write

PLAIN = {"command": ["true"], "replicas": 3}
GATED = PLAIN | {"min_running": 1}
WEB = Program("web", "line", Spec(("true",), replicas=3, min_running=1))


def upgraded(name, version="0.2.0", keeper="0.2.0", **fields):
    return [*member(name, **fields), Release(name, version, keeper, capabilities.OF_AGENT)]


def file(**programs):
    return json.dumps({"programs": programs})


async def formats(mesh):
    return {key: entry.raw[1] for key, entry in (await mesh.read()).entries.items() if entry.raw[1:2] != b"\x01"}


@pytest.fixture
async def mesh(store_url):
    async with open_mesh(store_url, secrets.token_hex(4)) as opened:
        await write(opened, *upgraded("a"), *upgraded("b", keeper="0.1.0"))
        yield opened


async def test_every_way_in_is_refused_whole_and_names_the_members(mesh):
    await write(mesh, *member("old"), *member("off", up=False))
    client, before = AsyncClient(mesh), (await mesh.read()).entries
    many = {f"p{number}": PLAIN for number in range(200)}  # more than one transaction
    for need, command in (
        ("min_running", lambda: client.apply(file(**many, web=GATED))),
        ("min_running", lambda: client.apply(file(web=GATED), dry_run=True)),
        ("min_running", lambda: client.run("web", ["true"], {"replicas": 3, "min_running": 1})),
        ("publish", lambda: client.run("web", ["true"], {"ports": {"http": "auto"}, "publish": {"http": 80}})),
        ("move_cost", lambda: client.apply('{"policy": {"move_cost": 0}}')),
        ("move_cost", lambda: client.set_policy({"move_cost": 0})),
    ):
        with pytest.raises(
            MeshError, match=rf"^{need} needs .* on off \(0.1.0, down\), old \(0.1.0\): .*member forget"
        ):
            await command()
    assert (await mesh.read()).entries == before


@pytest.mark.parametrize("key", [{"stop_scope": "main"}, {"env_file": "/etc/web.env"}, {"unhealthy_after": 5}])
async def test_a_key_that_the_keeper_carries_out_is_refused_while_a_keeper_is_old(mesh, key):
    await write(mesh, *member("a"), Release("a", "0.2.0", "0.2.0", (*capabilities.OF_AGENT, *wire.CAPABILITIES)))
    with pytest.raises(MeshError, match=rf"^{next(iter(key))} needs a later meshctl on b \(keeper 0.1.0\): "):
        await AsyncClient(mesh).run("web", ["true"], key | {"ready": {"tcp": 80}})


async def test_a_member_that_went_back_or_cannot_be_read_lacks_it(mesh):
    await write(mesh, *member("a"))  # as 0.1.0 joins
    await damage(mesh, Member.key_of("b"))
    with pytest.raises(MeshError, match=r"on a \(0.1.0\), b "):
        await AsyncClient(mesh).apply(file(web=GATED))


async def test_only_records_that_use_a_new_key_leave_format_1_and_only_meanwhile(mesh):
    client = AsyncClient(mesh)
    await client.apply(file(plain=PLAIN, web=GATED, db=GATED))
    await client.set_policy({"move_cost": 0})
    assert await formats(mesh) == {"d/program/web": 2, "d/program/db": 2, "d/control/": 2}
    await client.apply(file(web=PLAIN))
    await client.remove("db")
    await client.set_policy({"move_cost": 3})
    assert await formats(mesh) == {}
    assert b"min_running" not in b"".join(each.raw for each in (await mesh.read(Program)).entries.values())


async def test_an_old_member_that_joins_during_the_command_is_one_that_joins_later(mesh):
    client, commit = AsyncClient(mesh), mesh.commit

    async def after_a_join(edit):
        mesh.commit = commit
        await write(mesh, *member("late"))
        return await commit(edit)

    mesh.commit = after_a_join
    await client.apply(file(web=GATED))
    assert await client.stop("web") and await formats(mesh) == {"d/program/web": 2}
    with pytest.raises(MeshError, match="on late"):
        await client.apply(file(db=GATED))


def test_a_later_versions_need_stops_this_one():
    _, (needs, fields) = msgpack.unpackb(encode(WEB))
    with pytest.raises(NewerFormat, match="record d/program/web needs 'teleport', which this meshctl lacks"):
        read_change(WEB.key, msgpack.packb([2, [[*needs, "teleport"], fields]]), 1)


def test_a_later_versions_harmless_field_is_kept_in_either_format():
    _, (needs, fields) = msgpack.unpackb(encode(WEB))
    stored = msgpack.packb([2, [needs, fields | {"colour": "red"}]])
    assert read_change(WEB.key, stored, 1).record == WEB and encode(WEB, stored) == stored
    version, fields = msgpack.unpackb(encode(Program("web", "line", Spec(("true",))), stored))
    assert (version, fields["colour"], fields["spec"]) == (1, "red", {"command": ["true"]})


def test_what_the_keeper_lacks_is_laid_at_its_door():
    doc = document(*upgraded("a", keeper="0.1.0"), *member("b"), Release("b", "0.3.0", "0.3.0", ("keeper.x",)))
    with pytest.raises(MeshError, match=r"^x needs a later meshctl on a \(keeper 0.1.0\): .*drain"):
        check_members(doc, ["keeper.x"])


@pytest.mark.parametrize(
    ("members", "said"),
    [
        ([], ["ok: every agent and keeper is 0.2.0"]),
        (member("b", up=False), ["warning: a mixed mesh: b on 0.1.0, behind 0.2.0"]),
        (upgraded("b", keeper="0.1.0"), ["warning: b: the keeper is still 0.1.0"]),
        (
            upgraded("b", "0.10.0", "0.10.0"),
            ["warning: a mixed mesh: a on 0.2.0, behind 0.10.0", "warning: this command is 0.2.0, behind 0.10.0"],
        ),
    ],
)
def test_doctor_names_who_is_behind(members, said):
    findings = judge_versions(document(*upgraded("a"), *members), "0.2.0")
    assert [f"{each.level}: {each.text}"[: len(start)] for each, start in zip(findings, said, strict=True)] == said
    assert all(each.mend or each.level == "ok" for each in findings)


def test_status_says_each_members_version(tmp_path, capsys):
    url = f"sqlite://{tmp_path}/store.db"
    seed(url, *upgraded("a"), *upgraded("b", keeper="0.1.0"), *member("c"))
    assert run(["status", "--store", url]) == 0
    lines = [line for line in capsys.readouterr().out.splitlines() if line.startswith("version")]
    assert lines == ["version on a: 0.2.0", "version on b: 0.2.0; the keeper is 0.1.0", "version on c: 0.1.0"]
