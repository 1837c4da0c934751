"""From a warden's fork to the program's exec: all that a program inherits is set here."""

import os
import signal
import warnings  # noqa: F401  (os.execvpe would load it anew in every child, maybe as a user who cannot)
from typing import NamedTuple

from meshctl.runtime.keeper import linux, mounts, priority, procs
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.users import Account, account_of, groups_of
from meshctl.runtime.keeper.wire import Message, Refused, step

TREE_VARIABLE = "MESH_TREE"  # marks a tree's processes, for when there is neither a cgroup nor a warden
CANNOT_EXECUTE = 127

_CATCHABLE = [int(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}]


class Pipes(NamedTuple):
    output: int
    unread: int  # its other end, which the warden leaves alone until the exec
    errors: int  # closed at the exec, or told why there was none


class Driver:
    """How a warden starts and reaches its tree. This one is for a plain command."""

    def __init__(self, launch: Message, token: str, enclosure: Enclosure) -> None:
        self._launch, self._token, self._enclosure = launch, token, enclosure

    def spawn(self, secrets: dict[str, str], pipes: Pipes) -> int:
        """Returns the pid of the warden's first child, whose exit status is the program's."""
        launch, account = self._launch, account_of(self._launch["user"])
        names = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name} if account else {}
        env = launch["base_env"] | names | secrets | launch["env"] | {TREE_VARIABLE: self._token}
        if setup_dir := launch.get("setup_dir"):
            env["PATH"] = f"{setup_dir}/bin:{env['PATH']}"
        groups, warden = groups_of(account), os.getpid()
        if account:
            os.fchown(pipes.output, account.pw_uid, account.pw_gid)  # lets the program open /dev/stdout
        if pid := self._enclosure.fork():
            return pid
        try:
            self._set_up(account, groups, pipes.output)
            self._tie_to(warden)  # after the change of user, which would clear it
            with step(f"execute {launch['command'][0]!r}"):
                os.execvpe(launch["command"][0], launch["command"], env)
        except Refused as error:
            tell(pipes, error)
        finally:
            os._exit(CANNOT_EXECUTE)

    def main_pid(self, first: int) -> int:
        return first

    def send_signal(self, number: int) -> None:
        self._enclosure.send_signal(number)

    def kill(self, first: int | None) -> None:
        """`first` is None once it has been reaped."""
        if first:
            procs.send_signal([first], signal.SIGKILL)  # it may not have entered its cgroup yet
        self._enclosure.kill()

    def outlives_first(self) -> bool:
        """Whether the program may go on in the background."""
        return not self._launch.get("hook")

    def _set_up(self, account: Account | None, groups: list[int], output: int) -> None:
        launch = self._launch
        with step("set up the process"):
            self._enclosure.enter()
            detach(output)
            os.sched_setaffinity(0, launch["cpus"])
            if launch.get("yields"):
                priority.demote(os.getpid())
        self._surround(account)
        first, rest = _way_to_cwd(launch)
        with step(f"enter {launch['cwd']!r}"):
            os.chdir(first)
        if account:
            with step(f"become user {account.pw_name!r}"):
                os.setgroups(groups)
                os.setgid(account.pw_gid)
                os.setuid(account.pw_uid)
        if launch.get("confined"):
            with step(f"enter {launch['cwd']!r}"):
                linux.gain_no_privileges()
                os.chdir(rest)
        if seen_at := launch.get("state_path"):
            with step(f"reach its state at {seen_at!r}"):
                os.stat(seen_at)

    def _surround(self, account: Account | None) -> None:
        check_state(self._launch)
        if mounts.are_wanted(self._launch):
            mounts.enter(self._launch, account)

    def _tie_to(self, parent: int) -> None:
        linux.die_with(parent)


def _way_to_cwd(launch: Message) -> tuple[str, str]:
    """The part that is entered with the keeper's rights, and the rest. A user's gets them only as far as its state."""
    cwd, state = launch["cwd"], launch["env"].get("MESH_STATE_DIR", "/")
    if not launch.get("confined"):
        return cwd, "."
    return (state, f"./{cwd.removeprefix(state)}") if mounts.is_under(cwd, [state]) else ("/", cwd)


def read_secrets(launch: Message) -> dict[str, str]:
    """The variables of its `env_file`."""
    if not launch.get("env_file"):
        return {}
    from meshctl.runtime.keeper import env_file

    path = mounts.on_member(launch, launch["env_file"])
    return env_file.read(path, account_of(launch["user"]), lambda real: mounts.is_hidden(launch, real))


def check_state(launch: Message) -> None:
    """A program might make the directory anew, and start empty."""
    if state_dir := mounts.state_dir_of(launch):
        with step(f"find its state in {state_dir!r}"):
            os.stat(state_dir)


def detach(output: int) -> None:
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)


def tell(pipes: Pipes, error: Refused) -> None:
    os.write(pipes.errors, str(error).encode(errors="replace")[:4096])


def default_signals() -> None:
    """Undoes what the keeper inherited: a blocked or ignored signal would stay so in every program."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in _CATCHABLE:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # an exec resets a handler to the default
