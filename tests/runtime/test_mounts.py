"""`state_path` and `hide` under a real keeper, which is root or is not."""

import os
import pwd
import secrets
import shutil
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from meshctl.model.errors import BadInput
from meshctl.runtime.abilities import find_lacks
from meshctl.runtime.client import open_keeper
from meshctl.runtime.terms import Terms
from tests.runtime.rig import Rig
from tests.support.machines import AS_NOBODY, require_mounts

NOBODY = pwd.getpwnam("nobody")
pytestmark = pytest.mark.usefixtures("mounts")


@pytest.fixture
def mounts():
    require_mounts()


@pytest.fixture(params=["root", "root for nobody", "nobody"])
def who(request):
    """Whom the keeper runs as, and the program."""
    return request.param


@pytest.fixture
def opened(public, who, monkeypatch):
    @asynccontextmanager
    async def open_rig(*hidden):
        rig = Rig(public)
        rig.data_dir, rig.user = public / "data", "nobody" if who == "root for nobody" else None
        rig.cwd, rig.other = (rig.data_dir / "instances" / name for name in ("own", "other"))
        for state in (rig.cwd, rig.other):
            state.mkdir(parents=True)
            if who != "root":
                os.chown(state, NOBODY.pw_uid, NOBODY.pw_gid)
        if who == "nobody":
            os.chown(rig.data_dir, NOBODY.pw_uid, NOBODY.pw_gid)
            (python := public / "python").write_text(f'#!/bin/sh\nexec {" ".join(AS_NOBODY)} {sys.executable} "$@"')
            python.chmod(0o755)
            monkeypatch.setattr("sys.executable", str(python))
        async with open_keeper(rig.data_dir, lambda: None, Terms(hidden=tuple(map(str, hidden)))) as rig.keeper:
            try:
                yield rig
            finally:
                await rig.keeper.shutdown()

    return open_rig


def seeing(rig, state, path=None):
    fields = {"state_path": str(path), "state_dir": str(state)} if path else {}
    return fields | {"cwd": str(path or state), "env": {"MESH_STATE_DIR": str(path or state)}, "user": rig.user}


async def said(rig, script, path=None, **fields):
    launch = rig.launch("", **seeing(rig, rig.cwd, path) | fields)
    return (await rig.keeper.run_hook(launch, ("sh", "-c", script), 30))[1]


async def test_it_sees_its_state_at_the_path_and_others_at_most_an_empty_folder(opened, public, who):
    (public / "beside").write_text("neighbour\n")
    (public / "link").symlink_to("beside")
    path = public / "deep/er"
    async with opened() as rig:
        await rig.start(f"echo $PWD > {path}/seen; cat {public}/link; sleep 300", **seeing(rig, rig.cwd, path))
        await rig.says("neighbour")
        assert rig.read("seen") == await said(rig, f"cat {path}/seen", path) == f"{path}\n"
        assert list(path.iterdir()) == [] if who == "root" else not path.parent.exists()
        assert str(public) not in Path("/proc/self/mountinfo").read_text()


@pytest.mark.parametrize("who", ["root for nobody", "nobody"])
async def test_a_path_at_the_top_needs_no_right_to_make_it(opened):
    path = f"/meshctl-{secrets.token_hex(4)}/state"
    async with opened() as rig:
        assert await said(rig, f"echo kept > {path}/file; cat file; id -un", path) == "kept\nnobody\n"
        assert "Read-only" in await said(rig, f"mkdir {path}/../lost || mkdir /lost", path)
        assert rig.read("file") == "kept\n" and not os.path.exists(os.path.dirname(path))


async def test_what_lay_at_the_path_is_left_alone(opened, public):
    (path := public / "full").mkdir()
    (path / "theirs").touch()
    async with opened() as rig:
        (rig.cwd / ".env").write_text("A=own")
        assert await said(rig, "touch ours; ls; echo $A", path, env_file=f"{path}/.env") == "ours\nown\n"
        assert os.listdir(path) == ["theirs"]
        launch = rig.launch("", **seeing(rig, rig.cwd, path / "theirs"))
        assert "cannot mount its state at" in await rig.keeper.why_cannot_run(launch, ())


@pytest.mark.parametrize("who", ["root for nobody"])
async def test_a_user_who_chooses_a_path_gains_nothing_by_a_set_uid_program(opened, public):
    os.chmod(shutil.copy("/usr/bin/id", public), 0o4755)
    async with opened() as rig:
        assert await said(rig, f"{public}/id -un") == "root\n"
        assert await said(rig, f"{public}/id -un", public / "state") == "nobody\n"


@pytest.mark.parametrize("path", [None, "home/app"])
async def test_a_guest_sees_neither_what_is_hidden_nor_other_state(opened, public, path):
    (home := public / "home").mkdir()
    for file in (home / "diary", public / "key"):
        file.write_text("A=private\n")
    path = path and public / path
    async with opened(home, public / "key") as rig:
        (rig.other / "file").write_text("A=private\n")
        neighbour = await rig.start(["sleep", "300"], **seeing(rig, rig.other))
        ways = [f"{home}/diary", f"{public}/key", f"{rig.other}/file", f"/proc/{neighbour.pid}/cwd/file"]
        ways += [f"/proc/{pid}/root{home}/diary" for pid in (rig.keeper.pid, os.getpid())]
        reading = f"umount {home} {rig.data_dir}; cat {' '.join(ways)}"
        output = await said(rig, f"{reading}; unshare -Urm sh -c '{reading}'; echo own > $MESH_STATE_DIR/file", path)
        assert "private" not in output and rig.read("file") == "own\n"
        for file in ways[:3]:
            assert "this member hides it" in await said(rig, "echo $A", path, env_file=file)
        assert sorted(os.listdir(home)) == ["diary"]


@pytest.mark.parametrize("who", ["root"])
async def test_an_executable_that_is_hidden_is_named_before_a_move(opened, public):
    (public / "home").mkdir()
    (tool := public / "home/tool").symlink_to("/bin/sh")
    async with opened(public / "home") as rig:
        assert (
            await rig.keeper.why_cannot_run(rig.launch([str(tool)], cwd="/"), ()) == f"'{tool}' is hidden from guests"
        )


@pytest.mark.parametrize("who", ["root"])
async def test_a_member_that_may_not_mount_says_so(opened, public, monkeypatch):
    async with opened() as rig:
        assert "state_path" not in await find_lacks(rig.keeper)
    (python := public / "python").write_text(f'#!/bin/sh\nexec setpriv --bounding-set=-sys_admin {sys.executable} "$@"')
    python.chmod(0o755)
    monkeypatch.setattr("sys.executable", str(python))
    async with open_keeper(public / "limited", lambda: None, Terms(containers=("false",))) as keeper:
        try:
            assert await find_lacks(keeper) == {
                "state_path": "cannot make a mount namespace: Operation not permitted",
                "memory": "cannot make a mount namespace: Operation not permitted",
                "image": "false does not answer as podman does",
            }
            keeper.terms = Terms(hidden=(str(public),))
            with pytest.raises(BadInput, match="--hide: cannot make a mount namespace"):
                await find_lacks(keeper)
        finally:
            await keeper.shutdown()
