"""From a warden's fork to the program's exec: all that a program inherits is set here."""

import contextlib
import os
import pwd
import signal
import warnings  # noqa: F401  (os.execvpe would load it anew in every child, maybe as a user who cannot)
from collections.abc import Iterator

from meshctl.runtime.keeper import linux, priority
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.wire import Message, Refused

TREE_VARIABLE = "MESH_TREE"  # marks a tree's processes, for when there is neither a cgroup nor a warden
CANNOT_EXECUTE = 127

_CATCHABLE = [int(number) for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}]


def read_secrets(launch: Message) -> dict[str, str]:
    """The variables of its `env_file`."""
    if not launch.get("env_file"):
        return {}
    from meshctl.runtime.keeper import env_file

    return env_file.read(launch["env_file"], _account(launch["user"]))


def spawn(launch: Message, secrets: dict[str, str], token: str, enclosure: Enclosure, output: int, errors: int) -> int:
    """Returns the child's pid. `errors` is closed at its exec, or is told why there was none."""
    account = _account(launch["user"])
    names = {"HOME": account.pw_dir, "USER": account.pw_name, "LOGNAME": account.pw_name} if account else {}
    env = launch["base_env"] | names | secrets | launch["env"] | {TREE_VARIABLE: token}
    groups = os.getgrouplist(account.pw_name, account.pw_gid) if account else []
    if account:
        os.fchown(output, account.pw_uid, account.pw_gid)  # lets the program open /dev/stdout
    warden = os.getpid()
    if pid := enclosure.fork():
        return pid
    try:
        with _step("set up the process"):
            enclosure.enter()
            _detach(output, launch["cpus"])
            if launch.get("yields"):
                priority.demote_self()
        if state_dir := launch["env"].get("MESH_STATE_DIR"):
            with _step(f"find its state in {state_dir!r}"):  # it might make the directory anew, and start empty
                os.stat(state_dir)
        with _step(f"enter {launch['cwd']!r}"):
            os.chdir(launch["cwd"])
        if account:
            with _step(f"become user {account.pw_name!r}"):
                os.setgroups(groups)
                os.setgid(account.pw_gid)
                os.setuid(account.pw_uid)
        linux.die_with(warden)  # after the change of user, which would clear it
        with _step(f"execute {launch['command'][0]!r}"):
            os.execvpe(launch["command"][0], launch["command"], env)
    except Refused as error:
        os.write(errors, str(error).encode(errors="replace")[:4096])
    finally:
        os._exit(CANNOT_EXECUTE)


def _account(user: str | None) -> pwd.struct_passwd | None:
    """The account to change to, if any."""
    if user is None:
        return None
    try:
        account = pwd.getpwnam(user)
    except (KeyError, ValueError):
        raise Refused(f"there is no user {user!r}") from None
    if os.geteuid() not in (0, account.pw_uid):
        raise Refused(f"the agent is not root, so it cannot run programs as {user!r}")
    return None if account.pw_uid == os.geteuid() else account


def _detach(output: int, cpus: list[int]) -> None:
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.sched_setaffinity(0, cpus)


def default_signals() -> None:
    """Undoes what the keeper inherited: a blocked or ignored signal would stay so in every program."""
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    for number in _CATCHABLE:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # an exec resets a handler to the default


@contextlib.contextmanager
def _step(what: str) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        raise Refused(f"cannot {what}: {getattr(error, 'strerror', None) or error}") from None
