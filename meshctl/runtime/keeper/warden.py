"""The parent of one process tree. It lives exactly as long as the tree does.

Each order from the keeper states all that is wanted: {"deadline", "hold", "signal", "kill", "sync"}. The warden starts
nothing before the first, which the keeper sends once it has recorded the warden. It reports {"pid", "started_at"} at
the exec and when the program moves into the background, {"crashed"} if the first process fails and leaves others, and
{"end"}. An order with a new "asked" is answered with {"output"}, the tail so far, and one with a new
"thaw" with {"thawed"}, once it has been obeyed.
"""

import contextlib
import json
import os
import resource
import signal
import socket

from meshctl.base.clock import boottime
from meshctl.base.tree_sync import sync_tree
from meshctl.runtime.keeper import files, linux, mounts, procs
from meshctl.runtime.keeper.cgroups import Paths
from meshctl.runtime.keeper.container import driver_for
from meshctl.runtime.keeper.enclosure import enclose
from meshctl.runtime.keeper.loop import Alarm, Channel, Loop
from meshctl.runtime.keeper.output import Output
from meshctl.runtime.keeper.patrol import Patrol
from meshctl.runtime.keeper.spawn import CANNOT_EXECUTE, Driver, Pipes, read_secrets
from meshctl.runtime.keeper.wire import Message, Refused

_PIPE_BYTES = 1 << 20  # the most that a pipe holds, so one read empties it


class Warden:
    """With a `listener` it guards a program, and a later keeper can connect. Without, a hook, which is short-lived."""

    _outlives_its_keeper_when_fenced = False

    def __init__(
        self, launch: Message, token: str, cgroups: Paths, keeper: socket.socket, listener: socket.socket | None
    ) -> None:
        os.setsid()
        linux.become_subreaper("meshctl-warden")
        self._launch = launch
        self._token = token
        self._listener = listener
        self._enclosure = enclose(os.getpid(), cgroups)
        self._driver = self._driver_for(launch, token)
        self._output = Output(launch["log"] if listener else None, launch.get("epoch", 0), _rerun_of(launch))
        self._loop = Loop()
        self._loop.on_signal(signal.SIGCHLD, self._reap)
        self._keeper = Channel(self._loop, keeper, self._take_order, self._lose_keeper)
        self._expiry = Alarm(self._loop, self._obey)
        self._patrol = Patrol(self._loop, launch, cgroups, self._enclosure, self._order_kill)
        self._order: Message = {"deadline": None, "hold": True, "signal": None, "kill": False}
        self._frozen = self._signalled = self._ended = False
        self._secrets: dict[str, str] | None = None
        self._first: int | None = None
        self._status: Message = {}
        self._end: Message = {"code": None, "error": None}
        self._output_pipe = self._error_pipe = -1

    def run(self) -> None:
        while not self._ended:
            self._loop.run_once()
        self._take_errors()
        self._take_output()
        spent = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
        self._end |= {"at": boottime(), "cpu_s": sum(use.ru_utime + use.ru_stime for use in spent)}
        self._end["peak_mem"] = spent[1].ru_maxrss << 10  # of the largest process
        self._wind_up()
        if self._end["code"] != 0 or self._launch.get("mem_limit") is not None:
            self._end["oom"] = self._patrol.ran_out_of_memory()
        if self._listener:
            self._sync_state()
            with contextlib.suppress(OSError):  # for the next keeper, should this one not live to record it
                files.write(f"{self._token}.end", json.dumps(self._end))
        self._keeper.send({"end": self._end | {"output": self._output.tail()}})

    def _driver_for(self, launch: Message, token: str) -> Driver:
        return driver_for(launch, token, self._enclosure)

    def _wind_up(self) -> None:
        """When no process is left, and before the state is synced."""

    def _sync_state(self) -> None:
        """Before the keeper records a job's result, which outlasts a reboot, and when the member shuts down.

        After any other stop it is for the agent to sync, as it knows whether a move is waiting.
        """
        self._end["unasked"] = not (self._order["signal"] or self._order["kill"])
        wanted = self._order.get("sync") or (self._launch["job"] and self._end["unasked"])
        if wanted and self._status and (state := mounts.state_dir_of(self._launch)):
            try:
                sync_tree(state)
            except OSError as error:
                self._end["error"] = f"what it wrote cannot be synced to disk: {error.strerror}"

    def _take_order(self, order: Message) -> None:
        if order.get("asked") not in (None, self._order.get("asked")):
            self._keeper.send({"output": self._output.tail()})
        is_a_thaw = order.get("thaw") not in (None, self._order.get("thaw"))
        self._order = order | {"kill": order["kill"] or self._order["kill"]}
        self._obey()
        if is_a_thaw:
            self._keeper.send({"thawed": order["thaw"]})

    def _order_kill(self) -> None:
        self._take_order(self._order | {"kill": True})

    def _obey(self) -> None:
        order = self._order
        expired = order["deadline"] is not None and boottime() >= order["deadline"]
        self._expiry.cancel()
        if order["deadline"] is not None and not expired:
            self._expiry.at(order["deadline"])
        if self._first is None and (order["kill"] or order["signal"]):
            self._ended = True
        elif order["kill"]:
            self._kill()
        elif order["hold"] or expired:
            self._frozen = True
            self._enclosure.freeze()
        else:
            self._let_run()

    def _let_run(self) -> None:
        if self._frozen:
            self._frozen = False
            self._enclosure.thaw()
        if self._secrets is None:
            self._read_secrets()
        elif self._first is None:
            self._start(self._secrets)
        elif self._order["signal"] and not self._signalled:
            self._patrol.hasten_exit()
            if self._status:
                self._signalled = True
                self._send_stop_signal(self._order["signal"])

    def _send_stop_signal(self, number: int) -> None:
        # After a crash nobody is left to pass it on.
        if self._launch.get("stop_scope") == "main" and not self._status.get("crashed"):
            procs.send_signal([self._status["pid"]], number)
        else:
            self._driver.send_signal(number)

    def _kill(self) -> None:
        self._driver.kill(self._first if self._end["code"] is None else None)
        self._patrol.hasten_exit()

    def _read_secrets(self) -> None:
        try:
            self._secrets = read_secrets(self._launch)
        except Refused as error:
            self._give_up(error)
        else:
            self._output.hide(self._secrets.values())
            self._obey()  # the file may have been slow, and the fence have run out meanwhile

    def _start(self, secrets: dict[str, str]) -> None:
        self._output_pipe, output = os.pipe()
        self._error_pipe, errors = os.pipe()
        for pipe in (self._output_pipe, self._error_pipe):
            os.set_blocking(pipe, False)
        self._loop.readers[self._error_pipe] = self._take_errors
        try:
            self._first = self._driver.spawn(secrets, Pipes(output, self._output_pipe, errors))
        except (Refused, OSError) as error:
            self._give_up(error)
        os.close(output)
        os.close(errors)

    def _give_up(self, error: Exception) -> None:
        self._end = {"code": CANNOT_EXECUTE, "error": str(error)}
        self._ended = True

    def _read(self, pipe: int) -> bytes | None:
        """Empty, once, at the end of the pipe; None if there is nothing to read."""
        if pipe not in self._loop.readers:
            return None
        try:
            data = os.read(pipe, _PIPE_BYTES)
        except BlockingIOError:
            return None
        if not data:
            del self._loop.readers[pipe]
        return data

    def _take_output(self) -> None:
        if data := self._read(self._output_pipe):
            self._output.write(data)

    def _take_errors(self) -> None:
        error = self._read(self._error_pipe)
        if error:
            self._end["error"] = error.decode(errors="replace")
        elif error is not None and self._first and not self._end["error"]:
            self._loop.readers[self._output_pipe] = self._take_output
            self._patrol.begin()
            self._report(pid=self._driver.main_pid(self._first), started_at=boottime())
            self._obey()

    def _reap(self) -> None:
        self._take_errors()
        try:
            while (reaped := os.waitpid(-1, os.WNOHANG))[0]:
                if reaped[0] == self._first and self._end["code"] is None:
                    self._end["code"] = os.waitstatus_to_exitcode(reaped[1])
        except ChildProcessError:  # a subreaper with no child has no descendant
            self._ended = self._ended or self._first is not None
            return
        if self._end["code"] is not None:
            self._follow_survivors()

    def _follow_survivors(self) -> None:
        if self._order["kill"] or not self._driver.outlives_first():
            self._kill()
        elif survivors := procs.stats(self._enclosure.pids()):
            oldest = min(survivors, key=lambda found: (found.started, found.pid))
            self._report(pid=oldest.pid, crashed=self._end["code"] != 0)

    def _report(self, **news: object) -> None:
        if self._status | news != self._status:
            self._status |= news
            self._keeper.send(self._status)

    def _lose_keeper(self) -> None:
        is_forsaken = self._order["deadline"] is not None and not self._outlives_its_keeper_when_fenced
        if self._listener is None or self._first is None or is_forsaken:
            self._end["orphaned"] = True
            self._order_kill()
        if listener := self._listener:
            self._loop.readers[listener.fileno()] = lambda: self._accept_keeper(listener)

    def _accept_keeper(self, listener: socket.socket) -> None:
        del self._loop.readers[listener.fileno()]
        self._frozen = True  # it may be: the last keeper could have frozen it, and died before it said so
        self._keeper = Channel(self._loop, listener.accept()[0], self._take_order, self._lose_keeper)
        if self._status:
            self._keeper.send(self._status)


def _rerun_of(launch: Message) -> int | None:
    return int(launch["generation"]) if launch["job"] and launch["generation"] > 1 else None
