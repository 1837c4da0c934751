"""`agent stop`: ending a member's agent, programs and keeper."""

import fcntl
import os
import re
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from meshctl.agent.disk.data_dir import MEMBER_FILE, open_lock
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.standbys import LAST_SYNCS_S
from meshctl.runtime.client import KeeperError, stop_keeper

STOP_MEMBER = signal.SIGUSR1
# How long an agent with no program left to wait for may take to exit.
_GRACE_S = 10.0


def stop_member(data_dir: Path) -> bool:
    """Returns whether anything was running."""
    try:
        if not (data_dir / MEMBER_FILE).exists():
            raise BadInput(f"--data-dir: {data_dir} is not a member's data directory")
        with open(open_lock(data_dir), "rb") as lock:
            return trio.run(_stop, data_dir, lock.fileno())
    except OSError as error:
        raise MeshError(f"cannot stop the member in {data_dir}: {error.strerror}") from None


async def _stop(data_dir: Path, lock: int) -> bool:
    agent = _agent(lock)
    if agent:
        with suppress(psutil.NoSuchProcess):
            agent.send_signal(STOP_MEMBER)
            agent.resume()
        await _wait_for_exit(data_dir, agent, lock)
    return await stop_keeper(data_dir) or agent is not None


def _agent(lock: int) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess, ValueError):
        return None if _take(lock) else psutil.Process(_holder_of(lock))
    return None


def _holder_of(lock: int) -> int:
    """An agent that could not write its process id has left an earlier agent's in the file, so the kernel is asked."""
    file = os.fstat(lock)
    with suppress(OSError):
        # By inode alone, and then by what is open: on Btrfs this list has another device than `stat` gives.
        row = rf"^\d+: FLOCK +\w+ +WRITE +(\d+) +\w+:\w+:{file.st_ino} "
        for pid in re.findall(row, Path("/proc/locks").read_text(), re.MULTILINE):
            if _has_open(pid, file):
                return int(pid)
    return int(os.pread(lock, 16, 0))


def _has_open(pid: str, file: os.stat_result) -> bool:
    for descriptor in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            if os.path.samestat(descriptor.stat(), file):
                return True
    return False


def _take(lock: int) -> bool:
    """Once it is taken, no agent starts until the keeper is gone too."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _wait_for_exit(data_dir: Path, agent: psutil.Process, lock: int) -> None:
    """The agent stays while its programs stop, to confirm their fences and keep them from being replaced.

    Then it syncs them to their standbys.
    """
    if await _is_released(lock):
        return
    with suppress(KeeperError):  # an agent that has yet to heed the signal starts another
        await stop_keeper(data_dir)
    if await _is_released(lock, _GRACE_S + LAST_SYNCS_S):
        return
    with suppress(psutil.NoSuchProcess):
        agent.kill()
    if not await _is_released(lock):
        raise MeshError("another agent has taken the data directory over: stop the service that restarts it")


async def _is_released(lock: int, within_s: float = _GRACE_S) -> bool:
    with trio.move_on_after(within_s):
        while not _take(lock):  # noqa: ASYNC110
            await trio.sleep(0.02)
    return _take(lock)
