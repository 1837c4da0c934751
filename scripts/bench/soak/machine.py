"""A light member's disk and keeper, in memory. Programs start and stop at once."""

from msgspec.structs import replace

from meshctl.base.clock import boottime
from meshctl.model.copies import CURRENT, INCOMING, Copy, aside_slot
from meshctl.model.moves import Move, Outcome
from meshctl.model.process import Process
from meshctl.model.programs import Instance
from meshctl.sched.worker import actions as do


class Machine:
    def __init__(self, name: str) -> None:
        self.name = name
        self.copies: dict[str, dict[str, Copy]] = {}
        self.processes: dict[str, Process] = {}
        self.outcomes: dict[str, Outcome] = {}

    @property
    def holdings(self) -> do.LocalState:
        return do.LocalState(self.name, "/light", self.copies, self.processes, self.outcomes, (), lambda: 0)

    def receive(self, move: Move, instances: list[Instance]) -> None:
        last = move.phase == "handoff"
        for each in instances:
            copy = Copy(each.ident, INCOMING, each.lineage, each.epoch + 1, move.id, verified=last)
            self.copies.setdefault(each.ident, {})[INCOMING] = copy
        self.outcomes[move.id] = Outcome(move.id, self.name, "copied", move.programs)

    def is_sealed(self, move: Move) -> bool:
        copies = [self.copies.get(id, {}).get(CURRENT) for id in move.instances]
        return all(copy and copy.sealed_for == move.id for copy in copies)

    def perform(self, action: do.OnInstance) -> None:
        match action:
            case do.Start(id, launch):
                of = (launch.lineage, launch.epoch, launch.generation)
                self.processes[id] = Process(id, *of, "running", pid=1, was_ready=True, started_at=boottime())
            case do.Stop(id) | do.Kill(id):
                self.processes[id] = replace(self.processes[id], state="stopped", pid=None, stopped_at=boottime())
            case do.Forget(id):
                del self.processes[id]
            case _:
                self._change_disk(action)

    def _change_disk(self, action: do.OnInstance) -> None:
        slots = self.copies.setdefault(action.id, {})
        match action:
            case do.Create(id, lineage, epoch):
                _make_current(slots, Copy(id, CURRENT, lineage, epoch))
            case do.Install():
                _make_current(slots, slots.pop(INCOMING))
            case do.Seal(move=move):
                slots[CURRENT] = replace(slots[CURRENT], sealed_for=move)
            case do.Unseal():
                slots[CURRENT] = replace(slots[CURRENT], sealed_for=None)
            case do.Supersede():
                slots[CURRENT] = replace(slots[CURRENT], superseded=True)
            case do.Discard(slot=slot):
                del slots[slot]
            case _:
                raise NotImplementedError(f"the soak's programs never call for {action}")
        if not slots:
            del self.copies[action.id]


def _make_current(slots: dict[str, Copy], copy: Copy) -> None:
    if old := slots.get(CURRENT):
        slots[aside_slot(old)] = replace(old, slot=aside_slot(old))
    slots[CURRENT] = replace(copy, slot=CURRENT)
