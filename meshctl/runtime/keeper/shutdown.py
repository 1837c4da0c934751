"""Stopping every program, each after those that feed it. A cycle is broken by name."""

from collections.abc import Mapping

from meshctl.runtime.keeper.entry import Entry
from meshctl.runtime.keeper.loop import Alarm, Loop

# With no agent to confirm it, a fence runs out and kills. So a fenced program then waits no longer for its feeders.
_UNCONFIRMED_S = 3.0
_CHECK_EVERY_S = 0.5


class Shutdown:
    def __init__(self, loop: Loop, entries: Mapping[str, Entry]) -> None:
        self._entries = {id: entry for id, entry in entries.items() if not entry.over}
        self._feeds = {
            id: set(entry.launch.get("feeds", ())) & self._entries.keys() for id, entry in self._entries.items()
        }
        self._waiting: dict[str, list[Entry]] = {id: [] for id in self._entries}  # each with its feeders
        for feeder, fed in self._feeds.items():
            for id in fed:
                if feeder < id or feeder not in self._downstream(id):
                    self._waiting[id].append(self._entries[feeder])
        for entry in self._entries.values():
            if entry.launch.get("stops_last"):  # the others may need it to finish
                self._waiting[entry.launch["id"]] += [each for each in self._entries.values() if each is not entry]
            for reason in entry.status.get("frozen", ()):  # a feeder may have more to hand over
                entry.hold(reason, False)
            entry.stillness.end()
        self._check = Alarm(loop, self._stop_unconfirmed)
        self._check.after(_CHECK_EVERY_S)

    @property
    def longest_s(self) -> float:
        timeouts = {id: entry.longest_stop_s for id, entry in self._entries.items() if not entry.over}
        return sum(timeouts[id] for id in timeouts if self._feeds[id]) + max(timeouts.values(), default=0.0)

    def advance(self) -> None:
        while due := [id for id, feeders in self._waiting.items() if all(each.over for each in feeders)]:
            self._stop(due)

    def _stop_unconfirmed(self) -> None:
        fenced = [id for id in self._waiting if self._entries[id].status["fence_s"] is not None]
        self._stop([id for id in fenced if self._entries[id].unconfirmed_s > _UNCONFIRMED_S])
        self._check.after(_CHECK_EVERY_S)

    def _stop(self, ids: list[str]) -> None:
        for id in ids:
            del self._waiting[id]
            self._entries[id].stop()

    def _downstream(self, id: str) -> list[str]:
        reached = [id]
        for each in reached:
            reached.extend(self._feeds[each].difference(reached))
        return reached
