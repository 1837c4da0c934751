"""Whether a person is at the machine. Each sensor answers True, False, or None if it cannot tell."""

import contextlib
import logging
import os
import resource
import signal
import subprocess
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from pathlib import Path

import psutil
import trio

from meshctl.base import pidfd

TERMINAL_IDLE_S = 120.0
ANSWER_WITHIN_S = 5.0
# What one sensor's commands may cost, in cores. A costly one is asked less often.
_BUDGET = 0.001
_SHORTEST_PAUSE_S = {"terminals": 5.0, "seat": 5.0, "probe": 2.0}
_LONGEST_PAUSE_S = 30.0
_SHELL_CANNOT_RUN = 126
_LOGIND = Path("/run/systemd")
_LOGIN_DEPTH = 3  # from a session's first process to its shell: sshd has one more between them
_PTS_MAJOR = 136

Sensor = Callable[[], Awaitable[bool | None]]

log = logging.getLogger(__name__)


class Presence:
    def __init__(self, *, owned: bool, probe: Sequence[str]) -> None:
        self._sensors: dict[str, Sensor] = {"terminals": _terminals, "seat": seat_in_use} if owned else {}
        if probe:
            self._sensors["probe"] = OwnerProbe(probe).ask
        self._answers: dict[str, bool | None] = dict.fromkeys(self._sensors)

    @property
    def person(self) -> bool | None:
        """The built-in sensors cannot vouch for what the owner's own probe would have seen."""
        if any(self._answers.values()):
            return True
        return self._answers.get("probe", False if False in self._answers.values() else None)

    async def watch(self) -> None:
        async with trio.open_nursery() as nursery:
            for name in self._sensors:
                nursery.start_soon(self._keep_asking, name)

    async def _keep_asking(self, name: str) -> None:
        while True:
            before_s = _children_cpu_s()
            self._answers[name] = answer = await self._sensors[name]()
            pause_s = max((_children_cpu_s() - before_s) / _BUDGET, _SHORTEST_PAUSE_S[name])
            await trio.sleep(min(pause_s * (5 if answer is None else 1), _LONGEST_PAUSE_S))


class OwnerProbe:
    def __init__(self, command: Sequence[str], within_s: float = ANSWER_WITHIN_S) -> None:
        self._command, self._within_s = command, within_s
        self._trouble: str | None = None

    async def ask(self) -> bool | None:
        try:
            status, _ = await _run(self._command, self._within_s, subprocess.DEVNULL)
        except OSError as error:
            return self._unknown(f"cannot be run: {error.strerror}")
        if status is None:
            return self._unknown(f"took longer than {self._within_s:g} s")
        if not 0 <= status < _SHELL_CANNOT_RUN:
            return self._unknown(f"ended with status {status}")
        self._trouble = None
        return status == 0

    def _unknown(self, trouble: str) -> bool | None:
        if trouble != self._trouble:
            log.warning("--owner-probe %s, so it is unknown whether the owner is there", trouble)
        self._trouble = trouble
        return None


async def seat_in_use(logind: Path = _LOGIND) -> bool | None:
    """The idle hint of the session in front. The seat's own also counts login screens, which may never be idle."""
    if not (logind / "seats" / "seat0").exists():
        return None
    seat = _fields(logind / "seats" / "seat0")
    active = seat.get("ACTIVE")
    if active and not _is_a_persons(_fields(logind / "sessions" / active)):
        return False
    if not active and seat.get("SESSIONS"):  # an empty console is in front
        return False
    subject = ("show-session", active) if active else ("show-seat", "seat0")
    try:
        _, said = await _run(("loginctl", *subject, "-p", "IdleHint"), ANSWER_WITHIN_S, subprocess.PIPE)
    except OSError:
        return None
    return {b"IdleHint=no": True, b"IdleHint=yes": False}.get(said.strip())


def login_terminals(logind: Path = _LOGIND) -> set[str]:
    """Not every terminal, since a guest may open its own."""
    names = {user.terminal or "" for user in psutil.users()}
    for session in filter(_is_a_persons, map(_fields, (logind / "sessions").glob("*"))):
        if "TTY" in session:
            names.add(session["TTY"])
        elif "LEADER" in session and "SEAT" not in session and session.get("STATE") != "closing":
            names.update(_terminals_below(session["LEADER"], _LOGIN_DEPTH))
    return {os.path.join("/dev", name) for name in names if name}


def _fields(path: Path) -> dict[str, str]:
    """Of one of logind's records. Beside them lie FIFOs, which must not be opened."""
    with contextlib.suppress(OSError):
        if path.is_file():
            return dict(line.partition("=")[::2] for line in path.read_text(errors="replace").splitlines())
    return {}


def _is_a_persons(session: dict[str, str]) -> bool:
    return session.get("CLASS", "user").startswith("user")


def _terminals_below(pid: str, depth: int) -> Iterator[str]:
    """sshd opens a session before its terminal, so logind does not learn that; and there may be no utmp."""
    with contextlib.suppress(OSError):
        device = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[4]) & 0xFFFFFFFF
        if os.major(device) == _PTS_MAJOR:
            yield f"pts/{os.minor(device)}"
        elif depth:
            for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
                yield from _terminals_below(child, depth - 1)


def typed_lately(terminals: Iterable[str]) -> bool:
    """Input sets a terminal's access time; output does not."""
    for terminal in terminals:
        with contextlib.suppress(OSError):
            if abs(time.time() - os.stat(terminal).st_atime) < TERMINAL_IDLE_S:
                return True
    return False


async def _terminals() -> bool | None:
    try:
        return typed_lately(login_terminals())
    except OSError:
        return None


async def _run(command: Sequence[str], within_s: float, stdout: int) -> tuple[int | None, bytes]:
    """The exit status, or None if it took too long. Nothing of its process group is left."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("MESHCTL_")}

    def spawn() -> subprocess.Popen[bytes]:
        nothing = subprocess.DEVNULL
        return subprocess.Popen(command, stdin=nothing, stdout=stdout, stderr=nothing, env=env, start_new_session=True)

    process = await trio.to_thread.run_sync(spawn)
    with trio.move_on_after(within_s) as patience:
        try:
            with pidfd.open_process(process.pid) as exited:
                await trio.lowlevel.wait_readable(exited)
        finally:
            # Before it is reaped, while the number cannot be anyone else's.
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
    with process.stdout or contextlib.nullcontext() as pipe:
        if patience.cancelled_caught:
            return None, b""  # one that hangs in the kernel cannot be waited for; `subprocess` reaps it later
        if pipe:
            os.set_blocking(pipe.fileno(), False)
        return process.poll(), (pipe and pipe.read()) or b""


def _children_cpu_s() -> float:
    use = resource.getrusage(resource.RUSAGE_CHILDREN)
    return use.ru_utime + use.ru_stime
