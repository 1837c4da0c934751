"""A real keeper and a real CRIU."""

import itertools
import os
import pwd
import shutil
import signal
import sys

import pytest
import trio

from meshctl.base.reserved import CHECKPOINT
from meshctl.model import process
from meshctl.runtime.client import KeeperError, open_keeper, stop_keeper
from meshctl.runtime.keeper import wire
from meshctl.runtime.keeper.wire import AHEAD, DROP, FOR_A_SYNC
from meshctl.runtime.terms import Terms
from tests.support.criu import GUEST, needs_criu
from tests.support.processes import until

pytestmark = needs_criu

TRUSTING = Terms(trusts_checkpoints=True)
COUNT = "exec 3>>ticks; i=0; while :; do i=$((i+1)); echo $i >&3; echo said $i; sleep 0.01; done"
# Each SIGUSR1 changes a few pages, maps more below them, and prints whether all is as it should be.
BIG = """
import hashlib, mmap, os, signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
data, more, began = bytearray(os.urandom(1 << 20) * 48), [], time.monotonic()
while True:
    digest = hashlib.sha256(data).digest()
    print("round", len(more), flush=True)
    signal.sigwait([signal.SIGUSR1])
    assert hashlib.sha256(data).digest() == digest and all(each[:] == b"x" * 4096 for each in more)
    assert began < (began := time.monotonic())
    data[len(more) << 20 : (len(more) + 1) << 20] = os.urandom(1 << 20)
    more.append(mmap.mmap(-1, 4096, mmap.MAP_PRIVATE))
    more[-1][:] = b"x" * 4096
"""


@pytest.fixture
async def rig(bare):
    async with open_keeper(bare.data_dir, lambda: None, TRUSTING) as bare.keeper:
        yield bare


def keeping(rig, **fields):
    env = {"MESH_STATE_DIR": "/state", "MESH_MEMBER": "a", "MESH_EPOCH": str(fields.get("epoch", 1))}
    return {
        "keeps_memory": True,
        "state_path": "/state",
        "state_dir": str(rig.cwd),
        "cwd": "/state",
        "env": env,
    } | fields


async def start(rig, command=COUNT, **fields):
    return await rig.start(command, **keeping(rig, **fields))


async def stop(rig):
    await rig.keeper.stop("p:0")
    await until(lambda: rig.process.state != "stopping")
    assert rig.process.state == "stopped", rig.process.obstacle


async def goes_on(rig):
    """From where it was: no number is missing or repeated."""
    await until(lambda: rig.process.state == "running" or rig.process.reason)
    assert rig.process.reason is None
    await rig.ticks()
    ticks = rig.read("ticks").split()
    assert ticks == [str(n) for n in range(1, len(ticks) + 1)]


def kept(rig):
    return sorted(os.listdir(rig.cwd / CHECKPOINT))


def test_the_keeper_and_the_agent_mean_the_same_words():
    assert wire.CANNOT_RESUME == process.CANNOT_RESUME


async def test_the_trial_passes_with_criu_and_says_why_it_does_not(rig, tmp_path, monkeypatch):
    assert await rig.keeper.why_criu_fails(str(rig.cwd)) is None
    (fake := tmp_path / "bin" / "criu").parent.mkdir()
    fake.write_text("#!/bin/sh\necho 'Error (criu/vdso.c:1): no vDSO'; exit 1\n")
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", f"{fake.parent}:{os.environ['PATH']}")
    (other := tmp_path / "other").mkdir()
    assert "no vDSO" in await rig.keeper.why_criu_fails(str(other))


@pytest.mark.parametrize("containment", ["cgroup2", "cgroup1"])
@pytest.mark.parametrize("user", dict.fromkeys([None, GUEST]))
async def test_it_goes_on_where_it_was_stopped_and_its_checkpoint_is_deleted(bare, monkeypatch, containment, user):
    monkeypatch.setenv("MESHCTL_CONTAINMENT", containment)
    os.chown(bare.cwd, pwd.getpwnam(user or "root").pw_uid, -1)
    async with open_keeper(bare.data_dir, lambda: None, TRUSTING) as bare.keeper:
        said = []
        for epoch in 1, 2, 3:
            pid = (await start(bare, user=user, epoch=epoch)).pid
            await goes_on(bare)
            await until(lambda: kept(bare) == ["run"])
            seen = f"/proc/{pid}/root/state/{CHECKPOINT}"
            assert os.listdir(seen) == ["variables"]
            assert bare.read(f"{seen}/variables") == f"MESH_MEMBER=a\nMESH_EPOCH={epoch}\n"
            assert os.stat(f"/proc/{pid}").st_uid == os.stat(bare.cwd).st_uid
            assert pid in await bare.keeper.pids()
            await stop(bare)
            assert not os.path.exists(f"/proc/{pid}")
            said += [line for line in bare.log.splitlines() if line.startswith("said")]
    assert said == [f"said {n}" for n in range(1, len(said) + 1)] and len(said) >= len(bare.read("ticks").split()) - 1


async def test_a_later_checkpoint_has_only_the_pages_that_changed(rig):
    rounds = itertools.count(1)

    async def change():
        os.kill(rig.process.pid, signal.SIGUSR1)
        await rig.says(f"round {next(rounds)}")

    def size(name):
        return sum(each.stat().st_size for each in (rig.cwd / CHECKPOINT / name).iterdir())

    await start(rig, [sys.executable, "-c", BIG])
    await rig.says("round 0")
    await rig.keeper.checkpoint("p:0", AHEAD)
    assert "whole" not in kept(rig)
    await change()
    await change()
    await stop(rig)
    assert size("base") > 48 << 20 and 2 << 20 <= size("top") < 6 << 20
    await start(rig, [sys.executable, "-c", BIG])
    await change()
    await rig.keeper.checkpoint("p:0", AHEAD)
    await rig.keeper.checkpoint("p:0", DROP)
    assert kept(rig) == ["run"] and rig.process.restarts == 0


async def test_a_checkpoint_for_a_sync_is_whole_only_while_the_tree_is_still(rig, tmp_path):
    await start(rig)
    await rig.ticks()
    async with rig.keeper.held_still("p:0", 60):
        await rig.keeper.checkpoint("p:0", FOR_A_SYNC)
        assert not await rig.keeper.has_lost_memory(str(rig.cwd))
        shutil.copytree(rig.cwd, tmp_path / "copy", symlinks=True)
    await goes_on(rig)
    assert "whole" not in kept(rig)
    await rig.keeper.kill("p:0")
    await rig.reaches("stopped")
    rig.cwd = tmp_path / "copy"
    await start(rig)
    await goes_on(rig)


async def test_one_that_is_frozen_is_stopped_as_it_is(rig):
    await start(rig)
    await rig.ticks()
    await rig.keeper.freeze("p:0", "owner")
    await rig.falls_silent()
    before = rig.read("ticks")
    await rig.keeper.checkpoint("p:0", AHEAD)
    await stop(rig)
    assert len(rig.read("ticks").split()) <= len(before.split()) + 1
    await start(rig)
    await goes_on(rig)


async def test_one_that_starts_processes_all_the_time_is_never_caught_half_way(rig):
    await start(rig, COUNT.replace("echo said $i; sleep 0.01", "/bin/true"))
    await rig.ticks()
    for _ in range(6):
        await rig.keeper.checkpoint("p:0", AHEAD)
    await goes_on(rig)


async def test_what_cannot_be_dumped_runs_on_and_says_why(rig):
    await start(rig, f"exec 4</dev/kmsg; {COUNT}")
    await rig.ticks()
    with pytest.raises(KeeperError, match="it has the device /dev/kmsg open"):
        await rig.keeper.checkpoint("p:0", AHEAD)
    pid = rig.process.pid
    await rig.keeper.stop("p:0")
    await until(lambda: rig.process.stuck)
    await goes_on(rig)
    assert rig.process.pid == pid and "/dev/kmsg" in rig.process.obstacle
    await rig.keeper.stop("p:0", for_good=True)
    await rig.reaches("stopped")
    assert not (rig.cwd / CHECKPOINT).exists()


async def test_a_connection_is_in_the_way_and_outlasts_the_try(rig):
    talk = (
        "import socket, time; s = socket.create_server(('127.0.0.1', 0)); c = socket.create_connection(s.getsockname())"
    )
    talk += "; a = s.accept()[0]\nwhile True: c.send(b'x'); open('ticks', 'ab').write(a.recv(1)); time.sleep(0.01)"
    await start(rig, [sys.executable, "-c", talk])
    await rig.ticks()
    await rig.keeper.stop("p:0")
    await until(lambda: rig.process.stuck)
    await rig.ticks()
    assert rig.process.restarts == 0 and kept(rig) == ["run"]


@pytest.mark.parametrize("what", ["state", "library", "outside"])
async def test_it_is_resumed_only_with_the_files_that_it_had(rig, tmp_path, what):
    shutil.copy("/bin/sh", shell := tmp_path / "sh")
    (table := tmp_path / "table").write_text("abc")
    command = [str(shell), "-c", f"exec 4<{table}; {COUNT}"]
    await start(rig, command)
    await rig.ticks()
    await stop(rig)
    file = {"state": rig.cwd / "ticks", "library": shell, "outside": table}[what]
    shutil.copy2(file, tmp_path / "original")
    content = file.read_bytes()
    file.write_bytes(content + b"1" if what == "state" else content[:-1] + b"?")
    if what != "state":
        why = await rig.keeper.why_cannot_resume(rig.launch(command, **keeping(rig)), str(rig.cwd))
        assert why == f"it uses {file}, which differs here"
    await start(rig, command, job=True, max_restarts=0)
    await until(lambda: rig.process.restarts)
    assert rig.process.reason.startswith("cannot resume: ") and rig.process.unready and not rig.process.over
    await stop(rig)
    shutil.copy2(tmp_path / "original", file)
    await start(rig, command)
    await goes_on(rig)


async def test_a_restore_that_fails_leaves_the_checkpoint_whole(rig, tmp_path):
    (folder := tmp_path / "folder").mkdir()
    command = f"exec 3>>ticks; cd {folder}; {COUNT.partition('; ')[2]}"
    await start(rig, command)
    await rig.ticks()
    await stop(rig)
    folder.rmdir()
    await start(rig, command)
    assert "cannot resume: CRIU says" in await until(lambda: rig.process.reason)
    await stop(rig)
    folder.mkdir()
    await start(rig, command)
    await goes_on(rig)


@pytest.mark.parametrize("word", ["restart", "on_loss"])
async def test_lost_memory_waits_for_somebodys_word(rig, word):
    await start(rig, "echo began; exec sleep 300")
    await rig.says("began")
    os.kill(rig.process.pid, signal.SIGKILL)
    await until(lambda: rig.process.reason == "cannot resume: its memory was lost")
    assert rig.log.count("began") == 1 and await rig.keeper.has_lost_memory(str(rig.cwd))
    await stop(rig)
    await start(
        rig, "echo began; exec sleep 300", **{"generation": 2} if word == "restart" else {"may_begin_again": True}
    )
    await until(lambda: rig.log.count("began") == 2)
    assert word == "restart" or "goes back to the beginning" in rig.process.reason


async def test_a_job_that_ends_leaves_only_its_own_files(rig):
    await start(rig, "echo >> tries; [ $(wc -l < tries) = 2 ] || exit 3", job=True)
    assert (await rig.reaches("done")).restarts == 1
    assert os.listdir(rig.cwd) == ["tries"]


async def test_a_checkpoint_that_the_programs_user_could_have_written_is_not_believed(rig):
    await start(rig)
    await rig.ticks()
    await stop(rig)
    await trio.run_process(["chown", "-R", "nobody", rig.cwd])
    await start(rig, "id -un; exec sleep 300", user="nobody")
    await rig.says("nobody")


async def test_another_users_checkpoint_is_not_resumed(rig):
    await start(rig)
    await rig.ticks()
    await stop(rig)
    await start(rig, user="nobody")
    assert "it runs with the user and group ids [0]" in await until(lambda: rig.process.reason)


@pytest.mark.parametrize("fence_s", [None, 600.0])
@pytest.mark.parametrize("when", ["running", "stopping"])
async def test_it_outlives_its_keeper(rig, when, fence_s):
    await rig.confirm()
    await start(rig, fence_s=fence_s)
    await rig.ticks()
    if when == "stopping":
        await rig.keeper.stop("p:0")
    await rig.replace_keeper(signal.SIGKILL)
    await rig.confirm()
    if when == "stopping":
        await rig.reaches("stopped")
        await start(rig, fence_s=fence_s)
    await goes_on(rig)


async def test_a_shutdown_takes_a_checkpoint(bare):
    for _ in range(2):
        async with open_keeper(bare.data_dir, lambda: None, TRUSTING) as bare.keeper:
            await start(bare)
            await goes_on(bare)
        await stop_keeper(bare.data_dir)
        assert "whole" in kept(bare)


async def test_it_takes_on_the_priority_and_the_hiding_of_each_member(bare, tmp_path):
    (secret := tmp_path / "secret").mkdir()
    (secret / "file").touch()
    shutil.chown(bare.cwd, "nobody")
    for owned in False, True, False:
        terms = TRUSTING._replace(yields=owned, hidden=(str(secret),) if owned and GUEST else ())
        async with open_keeper(bare.data_dir, lambda: None, terms) as bare.keeper:
            pid = (await start(bare, user=GUEST)).pid
            await goes_on(bare)
            assert (os.sched_getscheduler(pid) == os.SCHED_IDLE) == owned
            await bare.keeper.checkpoint("p:0", AHEAD)
            assert (os.sched_getscheduler(pid) == os.SCHED_IDLE) == owned
            assert os.path.exists(f"/proc/{pid}/root/{secret}/file") != bool(terms.hidden)
            await stop(bare)


async def test_a_member_that_hides_takes_none_that_runs_as_root(bare, tmp_path):
    async with open_keeper(bare.data_dir, lambda: None, TRUSTING._replace(hidden=(str(tmp_path),))) as bare.keeper:
        assert await bare.keeper.why_cannot_run(bare.launch(COUNT, **keeping(bare)), ()) == wire.ROOT_UNHELD
        assert (await start(bare)).reason == wire.ROOT_UNHELD


async def test_a_member_that_does_not_trust_checkpoints_refuses_it(bare):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        with pytest.raises(KeeperError, match="--trust-checkpoints"):
            await start(bare)
