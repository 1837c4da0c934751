"""One tick for one group."""

from meshctl.model.groups import Group
from meshctl.sched.groups.gang import gang_of, is_moving
from meshctl.sched.groups.proposals import Proposer
from meshctl.sched.groups.reforming import carry_on, has_unknown_state, seats_of
from meshctl.sched.groups.rounds import begin_round, wind_down, withdraw_calls
from meshctl.sched.members.standings import Standings
from meshctl.sched.placement.queue import Queue
from meshctl.sched.placement.replacing import handle_losses
from meshctl.sched.placement.reserving import admit_together
from meshctl.sched.placement.stuck import Stuck
from meshctl.sched.tick import Tick


class Groups:
    def __init__(self, standings: Standings, stuck: Stuck) -> None:
        self._standings, self._proposer = standings, Proposer(stuck)

    def tend(self, tick: Tick, queue: Queue, name: str) -> None:
        doc = tick.doc
        if Group.key_of(name) in doc.unreadable or doc.has_unreadable_instance(name) or not doc.members:
            return
        wind_down(tick, gang_of(doc, name))
        if doc.programs[name].removed:
            self._proposer.forget(tick, name)
            return
        gang = gang_of(doc, name)
        if not (gang.group.target or is_moving(doc, gang) or has_unknown_state(tick, gang)):
            is_all_there = gang.is_whole and all(map(doc.is_up, gang.holders))
            cramped = admit_together(tick, queue, name) if is_all_there else {}
            self._proposer.update(tick, queue, gang_of(doc, name), cramped)
        if (gang := gang_of(doc, name)).group.target:
            carry_on(tick, queue, gang)
        gang = gang_of(doc, name)
        handle_losses(tick, name, self._standings, seats_of(tick, gang))
        begin_round(tick, gang_of(doc, name))

    def disband_former(self, tick: Tick) -> None:
        """Programs that are no longer lockstep."""
        for name in sorted({*tick.doc.groups, *tick.doc.surveys} - tick.view.lockstep):
            if name in tick.doc.programs:
                self._proposer.forget(tick, name)
                tick.stage(withdraw_calls(tick, name).delete(Group.key_of(name)).expect(tick.doc.programs[name].key))
