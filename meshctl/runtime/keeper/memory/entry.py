"""The entry of a program that keeps its memory. It has one more transition:

stopping -> running      its checkpoint failed; it is then `stuck` for a while, and not asked again
"""

import os
import signal

from meshctl.runtime.keeper.entry import Entry
from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.loop import Alarm
from meshctl.runtime.keeper.tree import Tree
from meshctl.runtime.keeper.wire import CANNOT_RESUME, FOR_A_STOP, LONGEST_CHECKPOINT_S, SNAPSHOT, Message

_FIRST_STUCK_S, _LONGEST_STUCK_S = 30.0, 600.0
_ANSWERS_KEPT = 16


class MemoryEntry(Entry):
    _is_killed_when_fenced_and_forsaken = False  # frozen, it does no harm

    def __init__(self, host: Host, record: Message) -> None:
        self._asked: str | None = None  # the key of the checkpoint that the warden owes
        self._answers: dict[str, str | None] = {}
        self._stuck_s = _FIRST_STUCK_S
        self._unstick = Alarm(host.loop, self._try_again)
        super().__init__(host, record)
        self._set(keeps_memory=True)
        if self.status.get("stuck"):
            self._unstick.after(self._stuck_s)

    @property
    def longest_stop_s(self) -> float:
        return super().longest_stop_s + LONGEST_CHECKPOINT_S

    def stop(self, *, kill: bool = False, for_good: bool = False) -> None:
        if kill or for_good or self._tree is None:
            self._set(suspending=False)
            super().stop(kill=kill)
        elif self.status["state"] != "stopping":
            self._set(state="stopping", suspending=True)
            self._ask_to_exit(self._tree)
            self.stillness.drop()
            self.advance()

    def checkpoint(self, key: str, purpose: str) -> Message | None:
        if key in self._answers or self._tree is None:
            return {"obstacle": self._answers.get(key)}
        if self._asked is None and self.status["state"] != "stopping":
            self._ask(self._tree, key, purpose)
        return None

    def _ask(self, tree: Tree, key: str, purpose: str) -> None:
        self._asked = key
        tree.ask_for_checkpoint(key, purpose, may_stir=SNAPSHOT not in self._holds)

    def _ask_to_exit(self, tree: Tree, *, sync: bool = False) -> None:
        if self.status.get("suspending"):
            self._ask(tree, os.urandom(8).hex(), FOR_A_STOP)
        else:
            super()._ask_to_exit(tree, sync=sync)

    def _take_report(self, report: Message) -> None:
        if self._asked and report.get("checkpointed") == self._asked:
            obstacle = report.get("obstacle")
            self._answers = dict([*self._answers.items(), (self._asked, obstacle)][-_ANSWERS_KEPT:])
            self._asked = None
            self._set(obstacle=obstacle, stuck=bool(obstacle) and self.status.get("stuck", False))
            if self.status.get("suspending") and self._tree:
                self._fail_to_suspend(self._tree)
        super()._take_report(report)

    def _fail_to_suspend(self, tree: Tree) -> None:
        self._set(suspending=False)
        if self._host.stopping:
            self._holds.clear()
            tree.stop(
                signal.Signals[self.launch["stop_signal"]], self.launch["stop_timeout"], sync=True, unwilling=True
            )
        else:
            self._set(state="running" if self._has_been_ready else "starting", stuck=True)
            self._unstick.after(self._stuck_s)
            self._stuck_s = min(2 * self._stuck_s, _LONGEST_STUCK_S)

    def _try_again(self) -> None:
        self._set(stuck=False)
        self.advance()

    def _end_run(self, end: Message) -> None:
        self._asked = None
        self._set(obstacle=None, stuck=False, suspending=False)
        # However long it waits for what it needs, or for an operator, a job has not failed.
        self._failures -= self.status["state"] != "stopping" and (end["error"] or "").startswith(CANNOT_RESUME)
        super()._end_run(end)
