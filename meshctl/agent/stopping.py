"""`agent stop`: ending a member's agent, programs and keeper."""

import fcntl
import os
import signal
from contextlib import suppress
from pathlib import Path

import psutil
import trio

from meshctl.agent.disk.data_dir import LOCK_FILE, MEMBER_FILE
from meshctl.model.errors import BadInput, MeshError
from meshctl.runtime.client import stop_keeper

STOP_MEMBER = signal.SIGUSR1
# How long an agent with no program left to wait for may take to exit.
_GRACE_S = 10.0


def stop_member(data_dir: Path) -> bool:
    """Returns whether anything was running."""
    try:
        if not (data_dir / MEMBER_FILE).exists():
            raise BadInput(f"--data-dir: {data_dir} is not a member's data directory")
        with open(data_dir / LOCK_FILE, "a+b") as lock:
            return trio.run(_stop, data_dir, lock.fileno())
    except PermissionError as error:
        raise MeshError(f"cannot stop the member in {data_dir}: {error.strerror}") from None


async def _stop(data_dir: Path, lock: int) -> bool:
    agent = _agent(lock)
    if agent:
        with suppress(psutil.NoSuchProcess):
            agent.send_signal(STOP_MEMBER)
            agent.resume()
        await _wait_for_exit(agent, lock)
    return await stop_keeper(data_dir) or agent is not None


def _agent(lock: int) -> psutil.Process | None:
    with suppress(psutil.NoSuchProcess, ValueError):
        return None if _take(lock) else psutil.Process(int(os.pread(lock, 16, 0)))
    return None


def _take(lock: int) -> bool:
    """Once it is taken, no agent starts until the keeper is gone too."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


async def _wait_for_exit(agent: psutil.Process, lock: int) -> None:
    """An agent that is still there after the grace is killed: its keeper then stops the programs without it."""
    deadline = trio.current_time() + _GRACE_S
    while not _take(lock):
        if trio.current_time() > deadline + _GRACE_S:
            raise MeshError("another agent has taken the data directory over: stop the service that restarts it")
        if trio.current_time() > deadline:
            with suppress(psutil.NoSuchProcess):
                agent.kill()
        await trio.sleep(0.02)
