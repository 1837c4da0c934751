"""What really ran and was written, epoch by epoch. It judges promises 1, 2 and 5 as the programs act."""

import math
from dataclasses import dataclass, field

from meshctl.model.copies import INCOMING, Copy
from meshctl.model.process import Launch
from meshctl.model.programs import ProgramHistory
from tests.fakes.disk import EMPTY, Folder
from tests.fakes.memory import Instant
from tests.fakes.timeline import Timeline

ONE_WRITER = "one writer"
NO_LOST_STATE = "no lost state"
MOVES_END = "every move ends"
TAKEOVER = "a takeover forgets nothing"
DATA_PATH = "not in the data path"
REASONS = "every decision has a reason"
CONVERGES = "the mesh converges"


class Violation(Exception):
    def __init__(self, promise: str, text: str) -> None:
        super().__init__(f"{promise}: {text}")
        self.promise = promise


class BeyondThePromise(Exception):
    """The seed has met a limit that docs/guarantees.md states, and can be judged no further."""


def require(holds: object, promise: str, text: str) -> None:
    if not holds:
        raise Violation(promise, text)


@dataclass
class Epoch:
    holder: str
    parent: "Epoch | None"  # whose state it starts on
    stateless: bool
    last_write: int | None = None
    closed: bool = False  # it was handed on, and must never run again
    ended_at: float = math.inf
    running: bool = False
    has_run: bool = False
    may_reopen: bool = False  # the store has lost its end
    called_safe: bool = False  # its holder has said that it has stopped or finished, and it has not written since
    was_ready: bool = False
    rested: bool = False  # at some time it was not meant to run
    may_be_fenced: bool = False
    may_stop_until: float = 0.0  # the last revision that gave a cause to stop it
    generation: int = 0  # of its program
    done: set[int] = field(default_factory=set)  # generations

    @property
    def content(self) -> int:
        if self.last_write is not None:
            return self.last_write
        return self.parent.content if self.parent else EMPTY


class Ledger:
    def __init__(self, time: Timeline) -> None:
        self.epochs: dict[tuple[str, int], Epoch] = {}
        self.erased: dict[str, int] = {}  # by instance: the epoch through which `rm` has given up its state
        self.discarded: set[tuple[str, str, int]] = set()  # (member, instance, epoch)
        self.standby_copies: dict[tuple[str, str, int], Epoch] = {}  # likewise; each stands for its latest content
        self.garbled: set[type] = set()  # the tables that a member was at some time unable to read
        self.keep_copies_for = 0.0
        self.instants: dict[int, Instant] = {}  # of programs that keep their memory, by content
        self._ended_runs: set[tuple[str, str, int]] = set()  # by instance, lineage and generation
        self._time = time
        self._writes = 0
        self._left_by_cuts: dict[int, int] = {}  # by the write that a power cut took
        self._mislaid: set[tuple[str, str, int]] = set()
        self._launched_on: dict[tuple[str, int], int] = {}

    def starts(self, member: str, launch: Launch, folder: Folder) -> None:
        epoch = self._epoch(launch)
        if launch.generation in epoch.done:
            raise Violation(NO_LOST_STATE, f"{launch.id} runs again on {member}, though it was done")
        run = launch.id, launch.lineage, launch.generation
        has_ended = run in self._ended_runs and folder.content not in self.instants
        require(not has_ended, NO_LOST_STATE, f"{launch.id} begins again on {member}, with nobody's word")
        if not self.is_as_left(epoch, folder.content):
            text = f"{launch.id} starts on {member} on write {folder.content}, but its last was {epoch.content}"
            raise Violation(NO_LOST_STATE, text)

    def finds_memory_lost(self, launch: Launch, instant: Instant) -> None:
        self._time.counts["memories lost to a fault"] += 1
        is_excused = instant.was_struck or instant.killed_in not in (None, launch.epoch)
        require(is_excused, NO_LOST_STATE, f"the memory of {launch.id} is lost, though no fault struck it")

    def ends_run(self, launch: Launch) -> None:
        """On its agent's word. Only a later generation may follow."""
        self._ended_runs.add((launch.id, launch.lineage, launch.generation))

    def is_as_left(self, epoch: Epoch, content: int) -> bool:
        return epoch.stateless or content in (epoch.content, self._left_by_cuts.get(epoch.content))

    def runs(self, member: str, launch: Launch) -> None:
        epoch = self._epoch(launch)
        if epoch.closed and epoch.may_reopen:
            self._reopen(launch)
        if epoch.closed or epoch.holder != member:
            raise Violation(ONE_WRITER, f"{launch.id} runs on {member} in epoch {launch.epoch}, which is not its own")
        epoch.running = epoch.has_run = True

    def store_is_restored(self) -> None:
        self.garbled.add(ProgramHistory)  # dwell and the budget go back with the store
        self._launched_on = dict.fromkeys(self._launched_on, 0)
        for epoch in self.epochs.values():
            epoch.may_reopen = epoch.closed

    def _reopen(self, launch: Launch) -> None:
        """As long as no later epoch has run, or ever does."""
        later = [each for (id, number), each in self.epochs.items() if id == launch.id and number > launch.epoch]
        if not any(each.has_run for each in later):
            for each in later:
                each.closed, each.may_reopen = True, False
            self._epoch(launch).closed = False

    def writes(self, launch: Launch, folder: Folder) -> None:
        if folder.there:
            self._writes += 1
            folder.content = self._epoch(launch).last_write = self._writes
            self._epoch(launch).called_safe = False

    def loses_power(self, member: str, copy: Copy, folder: Folder) -> None:
        """A program may lose what it had not synced, unless the mesh has called that safe."""
        if folder.content == folder.synced:
            return
        self._time.counts["unsynced states lost"] += 1
        epoch, lost = (
            self.epochs.get((copy.id, copy.epoch)),
            f"a power cut takes the last write of {copy.id} on {member}",
        )
        require(not copy.sealed_for, NO_LOST_STATE, f"{lost}, from a copy that counts as whole")
        excused = folder.sync_failed or self.was_mislaid(member, copy.id, copy.epoch)
        require(excused or not (epoch and epoch.called_safe), NO_LOST_STATE, f"{lost}, after it had ended")
        self._left_by_cuts[folder.content] = folder.synced
        folder.content = folder.synced

    def halts(self, member: str, launch: Launch, frozen: tuple[str, ...]) -> None:
        epoch = self._epoch(launch)
        epoch.running = False
        if "fence" in frozen and not epoch.may_be_fenced:
            raise Violation(DATA_PATH, f"{launch.id} is frozen on {member}, though it never asked for a fence")

    def is_ready(self, launch: Launch) -> None:
        self._epoch(launch).was_ready = True

    def finishes(self, launch: Launch) -> None:
        self.is_ready(launch)
        if not launch.round:  # a rank is done only with its gang
            self._epoch(launch).done.add(launch.generation)

    def is_launched(self, id: str, epoch: int, seen_revision: int) -> None:
        self._launched_on[id, epoch] = seen_revision

    def is_stopped(self, member: str, launch: Launch) -> None:
        epoch = self._epoch(launch)
        asked = epoch.may_stop_until >= self._launched_on[launch.id, launch.epoch]
        if not (asked or launch.generation < epoch.generation or self.was_mislaid(member, launch.id, launch.epoch)):
            raise Violation(DATA_PATH, f"{member} stops {launch.id}, though nothing called for that")

    def is_mislaid(self, member: str, copy: Copy) -> None:
        self._mislaid.add((member, copy.id, copy.epoch))

    def was_mislaid(self, member: str, id: str, epoch: int) -> bool:
        return (member, id, epoch) in self._mislaid

    def is_discarded(self, member: str, copy: Copy, folder: Folder) -> None:
        if copy.slot == INCOMING or not folder.there:
            return
        self.discarded.add((member, copy.id, copy.epoch))
        epoch = self.epochs[copy.id, copy.epoch]
        if epoch.parent is None and epoch.last_write is None and folder.content == EMPTY:
            return  # made empty, and never run on
        kept_s = self._time.now - epoch.ended_at
        came_back = copy.seal and self._has_held_since(member, copy)
        if not (came_back or kept_s >= self.keep_copies_for or copy.epoch <= self.erased.get(copy.id, 0)):
            raise Violation(NO_LOST_STATE, f"{member} deletes epoch {copy.epoch} of {copy.id} before its time")

    def _has_held_since(self, member: str, copy: Copy) -> bool:
        return any(id == copy.id and n > copy.epoch and each.holder == member for (id, n), each in self.epochs.items())

    def _epoch(self, launch: Launch) -> Epoch:
        return self.epochs[launch.id, launch.epoch]
