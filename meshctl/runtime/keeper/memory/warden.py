"""The warden of a program that keeps its memory.

An order may have "checkpoint": [key, purpose], and "may_stir" if a tree that is held may run for an instant first. The
tree is frozen while that is carried out, and the warden then reports {"checkpointed": key, "obstacle"}. After one for a
stop the tree is killed instead, unless there is an obstacle.
"""

import contextlib
import os
import socket

from meshctl.base.clock import boottime
from meshctl.base.reserved import CHECKPOINT
from meshctl.runtime.keeper import linux, mounts, procs
from meshctl.runtime.keeper.enclosure import Enclosure
from meshctl.runtime.keeper.loop import Alarm, Channel
from meshctl.runtime.keeper.memory.checkpoint import Checkpoint
from meshctl.runtime.keeper.memory.init import Init
from meshctl.runtime.keeper.spawn import Driver, Pipes, check_state
from meshctl.runtime.keeper.warden import Warden
from meshctl.runtime.keeper.wire import DROP, FOR_A_STOP, ROOT_UNHELD, Message, Refused, step

_STEP_S, _SETTLES_WITHIN_S = 0.001, 5.0
_SIGNALLED = 128  # a shell exits with more than this if its child was killed


class _ThroughInit(Driver):
    def __init__(self, launch: Message, token: str, enclosure: Enclosure) -> None:
        super().__init__(launch, token, enclosure)
        self.checkpoint: Checkpoint | None = None
        self.connection, self._theirs = socket.socketpair()
        self._told, self._tell = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def spawn(self, secrets: dict[str, str], pipes: Pipes) -> int:
        launch, checkpoint = self._launch, self._open_checkpoint()
        init = Init(launch, self._token, self._enclosure, checkpoint, pipes)

        def run() -> None:  # an init cannot die of a signal of its own, as its program may have
            os.write(self._tell, str(init.run(secrets, self._theirs)).encode())

        with step("make a PID namespace"):
            linux.unshare(linux.CLONE_NEWPID)
        try:
            kept = [pipes.output, pipes.errors, self._theirs.fileno(), self._tell, *checkpoint.descriptors]
            return linux.fork_to(run, kept)
        finally:
            linux.join_namespace("/proc/self/ns/pid")  # or the warden could start no thread

    def _open_checkpoint(self) -> Checkpoint:
        import shutil  # noqa: F401  (for the init, from which Python may be hidden)

        launch = self._launch
        check_state(launch)
        if launch.get("hide") and launch["user"] in (None, "root") and not launch.get("trial"):
            raise Refused(ROOT_UNHELD)
        with step("open its checkpoint"):
            checkpoint = self.checkpoint = Checkpoint.held_open(launch["state_dir"])
            if (run := checkpoint.read("run")) is None or run["generation"] < launch["generation"]:
                checkpoint.end_run()
            elif not checkpoint.is_whole and launch["may_begin_again"]:
                checkpoint.end_run()
                raise Refused('its memory was lost, and with on_loss = "replace" it goes back to the beginning')
        return checkpoint

    def main_pid(self, first: int) -> int:
        return next((found.pid for found in procs.stats(self._enclosure.pids()) if found.parent == first), first)

    def outlives_first(self) -> bool:
        return False

    def exit_status(self) -> int | None:
        with contextlib.suppress(BlockingIOError):
            return int(os.read(self._told, 16))
        return None


class MemoryWarden(Warden):
    _driver: _ThroughInit
    _outlives_its_keeper_when_fenced = True  # the deadline holds in any case, and its memory would be lost
    _init: Channel | None = None
    _task: list[str] | None = None  # that the init is busy with
    _began = 0.0
    _stopped_at: float | None = None  # of a tree that has been ended with a whole checkpoint

    def _driver_for(self, launch: Message, token: str) -> Driver:
        return _ThroughInit(launch, token, self._enclosure)

    def _obey(self) -> None:
        order, task = self._order, self._order.get("checkpoint")
        if order["kill"] or self._ended:
            super()._obey()
        elif self._task:
            return  # the tree is still, and CRIU has the use of its freezer
        elif not task or task[0] == self._status.get("checkpointed") or order["signal"]:
            super()._obey()
        elif self._status:
            self._begin(task)
        elif task[1] == FOR_A_STOP and (self._first is None or (self._frozen and self._has_nothing_to_lose())):
            self._order_kill()
        else:
            super()._obey()

    def _has_nothing_to_lose(self) -> bool:
        checkpoint = self._driver.checkpoint
        return checkpoint is None or checkpoint.is_whole or not checkpoint.has_begun

    def _begin(self, task: list[str]) -> None:
        self._task, self._began = task, boottime()
        if self._frozen and self._driver.checkpoint and self._driver.checkpoint.is_whole:
            self._finish_task({"obstacle": None})
        elif task[1] == DROP:
            self._ask_init()
        else:
            self._patrol.hasten_exit()  # part of a dump runs in the program's own processes
            self._settle()

    def _settle(self) -> None:
        """After a vfork the parent waits for its child, and CRIU would wait for both. So the tree is let past that."""
        order, enclosure = self._order, self._enclosure
        if order["kill"]:
            return
        self._frozen = True
        enclosure.freeze()
        is_patient = boottime() < self._began + _SETTLES_WITHIN_S
        may_run = order["may_stir"] and (order["deadline"] is None or boottime() + _STEP_S < order["deadline"])
        is_still = enclosure.is_still()
        calls = procs.system_calls(enclosure.pids()) if is_still else set()
        is_still &= procs.ON_A_CPU not in calls  # the freezer counts a thread a moment before it sleeps
        if is_patient and is_still and may_run and procs.has_a_fork(calls):
            enclosure.thaw()
        elif is_still or not is_patient:
            self._ask_init()
            return
        Alarm(self._loop, self._settle).after(_STEP_S)

    def _ask_init(self) -> None:
        assert self._task
        self._init = self._init or Channel(self._loop, self._driver.connection, self._finish_task, lambda: None)
        self._init.send({"purpose": self._task[1]})

    def _finish_task(self, answer: Message) -> None:
        assert self._task
        (key, purpose), self._task = self._task, None
        if purpose == FOR_A_STOP and not answer["obstacle"]:
            self._stopped_at = self._began
            self._order_kill()
        else:
            if self._launch.get("yields") and purpose != DROP:
                self._patrol.demote_again()
            self._report(checkpointed=key, **({} if purpose == DROP else answer))
            self._obey()

    def _let_run(self) -> None:
        if self._frozen and self._status and self._driver.checkpoint:
            with contextlib.suppress(OSError):  # on a disk that takes no change, the files stay as they were too
                self._driver.checkpoint.unmark()
        super()._let_run()

    def _wind_up(self) -> None:
        checkpoint, order, status = self._driver.checkpoint, self._order, self._driver.exit_status()
        self._end["code"] = self._end["code"] if status is None else status
        if self._stopped_at is not None:
            self._end["at"] = self._stopped_at
        if checkpoint is None or self._stopped_at is not None:
            return
        has_ended_itself = status is not None and 0 <= status <= _SIGNALLED and not self._end["error"]
        with contextlib.suppress(OSError):
            if order.get("unwilling") or not (order["signal"] or has_ended_itself):
                if not checkpoint.is_whole:
                    checkpoint.drop()
            else:
                checkpoint.end_run()
            os.rmdir(f"{mounts.state_dir_of(self._launch)}/{CHECKPOINT}")
