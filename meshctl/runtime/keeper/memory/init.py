"""The first process of a program's namespaces. It is outside the program's cgroup, so a freeze does not reach it.

The warden sends it {"purpose"}, and gets {"obstacle"} once the tree may run again. It exits when the program's first
process has, and the kernel then ends the rest.
"""

import os
import signal
import socket

from meshctl.base.reserved import CHECKPOINT
from meshctl.base.tree_sync import sync_tree
from meshctl.runtime.keeper import cgroups, linux, mounts, priority, procs
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.loop import Channel, Loop
from meshctl.runtime.keeper.memory import criu, needs
from meshctl.runtime.keeper.memory.checkpoint import WHOLE, Checkpoint
from meshctl.runtime.keeper.spawn import CANNOT_EXECUTE, Driver, Pipes, tell
from meshctl.runtime.keeper.users import Account, account_of
from meshctl.runtime.keeper.wire import AHEAD, CANNOT_RESUME, DROP, Message, Refused, step

# The kernel gives out those below only once, so CRIU finds free numbers for itself when it restores the rest.
_FIRST_PID = 301


class _Inside(Driver):
    """Starts the command from the init, which has made its mounts."""

    def _surround(self, account: Account | None) -> None:
        with step("make a time namespace"):  # in which CRIU keeps its clocks from going back
            linux.unshare(linux.CLONE_NEWTIME)
            linux.join_namespace("/proc/self/ns/time_for_children")
        linux.become_subreaper("meshctl-program")  # a checkpoint is of one process and its descendants

    def _tie_to(self, parent: int) -> None:
        """The namespace ends with the init in any case."""


class Init:
    def __init__(self, launch: Message, token: str, enclosure: Enclosure, checkpoint: Checkpoint, pipes: Pipes) -> None:
        self._launch, self._token, self._enclosure = launch, token, enclosure
        self._checkpoint, self._pipes = checkpoint, pipes
        self._first = 0
        self._is_tracked = False  # the kernel knows which pages have been written since the checkpoint `base`

    def run(self, secrets: dict[str, str], warden: socket.socket) -> int:
        """Returns the program's exit status, which is negative for a signal."""
        linux.become_subreaper("meshctl-init")
        linux.die_with(0)  # its parent has no number here
        try:
            run = self._checkpoint.read("run")
            self._surround(run["setup_path"] if run else self._launch.get("setup_dir"))
            self._resume() if run else self._begin(secrets)
            if self._launch.get("trial"):
                return self._try_out()
        except (Refused, OSError, ValueError) as error:
            tell(self._pipes, Refused(f"{CANNOT_RESUME * self._checkpoint.has_begun}{error}"))
            return CANNOT_EXECUTE
        os.close(self._pipes.errors)
        self._checkpoint.drop()
        return self._serve(warden)

    def _surround(self, setup_path: str | None) -> None:
        import hashlib  # noqa: F401  (a folder that is about to be hidden may hold Python)

        launch, account = self._launch, account_of(self._launch["user"])
        mounts.enter(launch | {"setup_path": setup_path}, account, locked=False)
        with step("set up its mounts"):
            linux.mount("proc", "/proc", linux.MS_NOSUID | linux.MS_NODEV, "proc")
            # It covers the checkpoint, and has what the environment of a resumed process cannot say.
            linux.mount("tmpfs", cover := f"{launch['state_path']}/{CHECKPOINT}", linux.MS_NODEV, "tmpfs", "mode=755")
            with open(f"{cover}/variables", "w") as file:
                file.writelines(f"{name}={launch['env'].get(name, '')}\n" for name in ("MESH_MEMBER", "MESH_EPOCH"))
                os.fchmod(file.fileno(), 0o644)
            linux.mount("", cover, linux.MS_REMOUNT | linux.MS_RDONLY | linux.MS_NODEV)
            os.dup2(os.open(os.devnull, os.O_RDONLY), 0)  # CRIU cannot place one that was opened outside
            os.chdir("/")
        if account:
            os.fchown(self._pipes.output, account.pw_uid, account.pw_gid)

    def _begin(self, secrets: dict[str, str]) -> None:
        cgroups.write(criu.LAST_PID, str(_FIRST_PID - 1))
        told, errors = os.pipe()
        driver = _Inside(self._launch, self._token, self._enclosure)
        self._first = driver.spawn(secrets, self._pipes._replace(errors=errors))
        os.close(errors)
        with open(told, "rb") as file:
            if error := file.read():
                raise Refused(error.decode(errors="replace"))
        run = {"generation": self._launch["generation"], "setup_path": self._launch.get("setup_dir")}
        self._checkpoint.write("run", run)

    def _resume(self) -> None:
        launch, checkpoint = self._launch, self._checkpoint
        whole, needed = checkpoint.read(WHOLE), checkpoint.read("needs")
        if not (whole and needed):
            raise Refused("its memory was lost")
        if whole["files"] != checkpoint.digest_of_files():
            raise Refused("its files have changed since its checkpoint")
        if why := needs.why_unmet(needed, launch["user"]):
            raise Refused(why)
        criu.restore(launch, checkpoint, whole, self._pipes.output, self._enclosure)
        self._first = whole["first"]
        if launch.get("yields"):
            priority.demote_all(self._pids())
        elif whole["yields"]:
            priority.restore(self._pids(), fully=True)

    def _serve(self, connection: socket.socket) -> int:
        loop = Loop()

        def obey(order: Message) -> None:
            warden.send({"obstacle": (obstacle := self._why_fails(order["purpose"]))})
            if order["purpose"] == AHEAD and not obstacle:
                self._write_back()

        warden: Channel = Channel(loop, connection, obey, lambda: None)
        loop.on_signal(signal.SIGCHLD, lambda: None)
        while (code := self._reap()) is None:
            loop.run_once()
        return code

    def _reap(self) -> int | None:
        while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
            if reaped[0] == self._first:
                return os.waitstatus_to_exitcode(reaped[1])
        return None

    def _why_fails(self, purpose: str) -> str | None:
        since_base, self._is_tracked = self._is_tracked, False  # any dump makes it forget, even one that fails
        try:
            if purpose == DROP:
                self._checkpoint.drop()
            else:
                self._take(is_last=purpose != AHEAD, since_base=since_base and purpose != AHEAD)
        except Refused as error:
            return str(error)
        except OSError as error:
            return f"its checkpoint cannot be written: {error.strerror}"
        return None

    def _take(self, *, is_last: bool, since_base: bool = False) -> None:
        launch, checkpoint, pids = self._launch, self._checkpoint, self._pids()
        if any(found.parent == 1 and found.pid != self._first for found in procs.stats(pids)):
            raise Refused("one of its processes no longer descends from the first")
        needed = needs.needs_of(pids, launch["user"], os.path.realpath(launch["state_path"]), is_last=is_last)
        facts = {"first": self._first, "last_pid": max(int(procs.read(criu.LAST_PID)), _FIRST_PID)}
        facts |= {"output": os.fstat(self._pipes.output).st_ino, "yields": bool(launch.get("yields"))}
        with checkpoint.taking(in_full=not is_last) as folder:
            tracks = not is_last and criu.tracks_pages(launch, folder)
            criu.dump(launch, self._first, folder, self._enclosure.freezer, tracks=tracks, since_base=since_base)
        self._is_tracked = tracks
        checkpoint.write("needs", needed)
        if is_last:
            checkpoint.mark_whole(facts | {"tracked": since_base})

    def _write_back(self) -> None:
        """While the program runs, or its last checkpoint would wait for this. An error shows there."""
        try:
            sync_tree(self._checkpoint.folder)
        except OSError:
            return

    def _try_out(self) -> int:
        self._take(is_last=True)
        os.kill(self._first, signal.SIGKILL)
        os.waitpid(self._first, 0)
        self._resume()
        return 0

    def _pids(self) -> list[int]:
        return [found.pid for found in procs.stats(procs.all_pids()) if found.pid != 1 and found.alive]
