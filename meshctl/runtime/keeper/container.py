"""Running a program from an image, with its processes under its warden and in its cgroup like any other's.

    warden --> attendant --> conmon --> the container's first process

Left to itself, podman puts a container in cgroups of its own. So the attendant has podman prepare one, moves its
waiting first process into the tree's cgroups, and only then has it started. Podman stays outside them: it is not
charged to the program's limits, and is never frozen or killed with its locks held.
"""

import contextlib
import os
import signal

from meshctl.runtime.keeper import linux, podman_options, priority, procs
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.spawn import CANNOT_EXECUTE, TREE_VARIABLE, Driver, Pipes, check_state, detach, tell
from meshctl.runtime.keeper.users import account_of
from meshctl.runtime.keeper.wire import Message, Refused, step

_ABORT = signal.SIGTERM
_AWAITED = {_ABORT, signal.SIGCHLD, signal.SIGALRM}
_CLEAN_UP_S = 20  # after an abort, podman is waited for no longer
_KEPT_FLAGS = os.ST_RDONLY | os.ST_NOSUID | os.ST_NOEXEC  # mount(2) has the same numbers


def driver_for(launch: Message, token: str, enclosure: Enclosure) -> Driver:
    if not launch.get("image"):
        return Driver(launch, token, enclosure)
    if launch.get("hook") and not launch.get("trial"):
        command = [*launch["podman"], "exec", "--", launch["container"], *launch["command"]]
        outside: Message = {"user": None, "cwd": "/", "env": {}, "state_dir": None, "state_path": None, "hide": ()}
        return _Podman(launch | outside | {"command": command}, token, enclosure)
    return _Container(launch, token, enclosure)


class _Podman(Driver):
    """A hook, which has its variables from the container."""

    def spawn(self, secrets: dict[str, str], pipes: Pipes) -> int:
        return super().spawn({}, pipes)


class _Container(Driver):
    def spawn(self, secrets: dict[str, str], pipes: Pipes) -> int:
        podman_options.check_secrets(secrets)
        env = secrets | self._launch["env"] | {TREE_VARIABLE: self._token}
        id_file = os.path.abspath(f"{self._token}.id")
        attendant, warden = _Attendant(self._launch, env, self._enclosure, pipes, id_file), os.getpid()
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _AWAITED)  # so that an early abort is not lost
        try:
            return linux.fork_to(lambda: os._exit(attendant.run(warden)), pipes)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def main_pid(self, first: int) -> int:
        found = _first_process(self._enclosure.pids())
        return found.pid if found else first

    def send_signal(self, number: int) -> None:
        self._enclosure.freeze()
        procs.send_signal(_contained(self._enclosure.pids()), number)
        self._enclosure.thaw()

    def kill(self, first: int | None) -> None:
        if first:
            procs.send_signal([first], _ABORT)
            self.send_signal(signal.SIGKILL)
        else:
            self._enclosure.kill()
            Enclosure(os.getpid()).kill()  # what podman has left behind

    def outlives_first(self) -> bool:
        return False


class _Attendant:
    def __init__(self, launch: Message, env: dict[str, str], enclosure: Enclosure, pipes: Pipes, id_file: str) -> None:
        self._launch, self._env, self._enclosure, self._pipes = launch, env, enclosure, pipes
        self._id_file = id_file  # podman does not print the id of a container whose output it passes through
        self._id = ""  # of the container; its name may pass to a later one
        self._aborted = False
        self._statuses: dict[int, int] = {}  # of the children that have ended

    def run(self, warden: int) -> int:
        """Returns the program's exit status."""
        linux.become_subreaper("meshctl-podman")
        linux.die_with(warden, _ABORT)
        detach(self._pipes.output)
        os.chdir("/")
        try:
            conmon = self._start()
        except Refused as error:
            self._remove()
            tell(self._pipes, error)
            return CANNOT_EXECUTE
        os.close(self._pipes.errors)
        status = self._wait(conmon) if conmon else 0
        if status < 0 or not conmon:  # otherwise conmon has had it removed
            self._remove()
        return status if status >= 0 else 128 - status

    def _start(self) -> int | None:
        """Returns the pid of conmon, which exits as the container does. A trial stops short of the start."""
        trial = self._launch.get("trial")
        check_state(self._launch)
        self._create()
        if trial == "create":
            return None
        self._podman("init", self._id, output=self._pipes.output)  # the container inherits that
        self._drain(self._pipes.unread)
        if (first := _first_process(procs.Descendants(os.getpid()).scan())) is None:
            raise Refused("podman has not started the container beneath the keeper; it must not be a remote one")
        with step("take the container under its limits"):
            self._take_in(first.pid)
        if trial:
            return None
        self._take_signals(0)
        if self._aborted:
            raise Refused("it was stopped before it began")
        self._podman("start", self._id)
        return first.parent

    def _create(self) -> None:
        account = account_of(self._launch["user"])
        with step("describe the container"), open(linux.file_in_memory(b"env"), "wb") as env_file:
            os.fchmod(self._pipes.output, 0o666)  # lets whoever it runs as open /dev/stdout
            env_file.write(podman_options.env_lines(self._env))
            env_file.flush()
            arguments = podman_options.create_arguments(self._launch, account, self._env, "/dev/stdin")
            self._podman("create", f"--cidfile={self._id_file}", *arguments, stdin=env_file.fileno())
            self._id = procs.read(self._id_file).decode().strip()
            os.unlink(self._id_file)

    def _take_in(self, pid: int) -> None:
        if os.geteuid() == 0:
            _forbid_devices(pid)
        self._enclosure.admit(pid)
        for thread in procs.threads(pid):
            with contextlib.suppress(ProcessLookupError):
                os.sched_setaffinity(thread, self._launch["cpus"])
        if self._launch.get("yields"):
            priority.demote(pid)

    def _remove(self) -> None:
        self._kill_container()
        with contextlib.suppress(Refused):
            if self._id:
                self._podman("rm", "--force", "--ignore", "--time=0", self._id)

    def _podman(self, verb: str, *arguments: str, stdin: int = 0, output: int | None = None) -> None:
        command = [*self._launch["podman"], verb, *arguments]
        with step(f"execute {command[0]!r}"), open(linux.file_in_memory(b"said"), "rb") as said:
            ends = {0: stdin, 1: output or said.fileno(), 2: output or said.fileno()}
            actions = [(os.POSIX_SPAWN_DUP2, fd, number) for number, fd in ends.items()]
            pid = os.posix_spawn(command[0], command, self._launch["base_env"], file_actions=actions, setsigmask=[])
            status = self._wait(pid)
            said.seek(0)
            text = said.read().decode(errors="replace")
        if status:
            why = (text or self._drain(self._pipes.unread)).strip().rpartition("Error: ")[2]
            raise Refused(f"podman cannot {verb} the container: {' '.join(why.split()) or f'status {status}'}")

    def _drain(self, pipe: int) -> str:
        """Podman's own words, which are no part of the program's output."""
        with contextlib.suppress(BlockingIOError):
            return os.read(pipe, 1 << 20).decode(errors="replace")
        return ""

    def _wait(self, pid: int) -> int:
        while pid not in self._statuses:
            self._take_signals(None)
        return self._statuses.pop(pid)

    def _take_signals(self, timeout_s: float | None) -> None:
        came = signal.sigwaitinfo(_AWAITED) if timeout_s is None else signal.sigtimedwait(_AWAITED, timeout_s)
        while came:
            if came.si_signo == signal.SIGALRM:
                os._exit(128 + signal.SIGKILL)
            if came.si_signo == _ABORT and not self._aborted:
                self._aborted = True
                signal.alarm(_CLEAN_UP_S)
                self._kill_container()
            came = signal.sigtimedwait(_AWAITED, 0)
        with contextlib.suppress(ChildProcessError):
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                self._statuses[reaped[0]] = os.waitstatus_to_exitcode(reaped[1])

    def _kill_container(self) -> None:
        procs.send_signal(_contained(procs.Descendants(os.getpid()).scan()), signal.SIGKILL)
        self._enclosure.thaw()  # under cgroup v1 even SIGKILL waits for it


def _contained(pids: list[int]) -> list[int]:
    """Those that are in a PID namespace below ours."""
    depth = procs.pid_depth(os.getpid())
    return [pid for pid in pids if procs.pid_depth(pid) > depth]


def _first_process(pids: list[int]) -> procs.Stat | None:
    inside = _contained(pids)
    tops = [found for found in procs.stats(inside) if found.parent not in inside]
    return min(tops, key=lambda found: found.started, default=None)


def _forbid_devices(pid: int) -> None:
    """An image may hold a node for the member's disk, and under cgroup v2 podman's filter stays with its cgroup."""

    def remount() -> None:
        linux.join_namespace(f"/proc/{pid}/ns/mnt")
        kept = os.statvfs("/").f_flag & _KEPT_FLAGS
        linux.mount("", "/", linux.MS_REMOUNT | linux.MS_BIND | linux.MS_NODEV | kept)

    if os.waitpid(linux.fork_to(remount), 0)[1]:
        raise OSError("its devices cannot be shut off")
