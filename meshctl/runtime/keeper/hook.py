"""A short command beside a program: a hook, or a readiness check."""

from collections.abc import Callable

from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.loop import Alarm
from meshctl.runtime.keeper.tree import Tree
from meshctl.runtime.keeper.wire import Message

# A hook is how a guest gets to leave a busy machine, where at idle priority it would run out of time.
_AS_A_HOOK = {"hook": True, "yields": False, "mem_limit": None}


class Hook:
    """Nothing of it outlives its first process, or the keeper. `on_done` gets None for a status if it was cut short."""

    def __init__(
        self,
        host: Host,
        launch: Message,
        command: list[str],
        timeout_s: float,
        on_done: Callable[[int | None, str], None],
    ) -> None:
        self._host = host
        self._on_done = on_done
        self._cut_short = False
        self.could_not_run = False
        self._timeout = Alarm(host.loop, self.kill)
        self._tree = Tree.fork(host, launch | {"command": command} | _AS_A_HOOK, self._take_report, hook=True)
        self._tree.allow(deadline=None, hold=False)
        self._timeout.after(timeout_s)
        host.hook_meters.add(self._tree.measure)

    def kill(self) -> None:
        self._cut_short = True
        self._tree.kill()

    def _take_report(self, report: Message) -> None:
        if end := report.get("end"):
            self._timeout.cancel()
            self.could_not_run = bool(end["error"])
            self._host.hook_meters.remove(self._tree.measure)
            self._host.spent_cpu_s += end["cpu_s"]
            self._on_done(None if self._cut_short else end["code"], end["error"] or end.get("output", ""))
