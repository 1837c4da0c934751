"""The holder's side of one sync: passes while the programs run, a snapshot while they are still, and the commit."""

import math
from collections.abc import Callable
from contextlib import AsyncExitStack
from typing import NamedTuple

import trio

from meshctl.agent.disk.locks import Locks
from meshctl.agent.disk.state_dirs import StateDirs
from meshctl.agent.machine import Machine
from meshctl.agent.member.view import View
from meshctl.model.copies import Instant
from meshctl.model.errors import MeshError
from meshctl.model.quantities import format_duration
from meshctl.peer.calls import Commit, Done, Sync, TakeLog, TakePass, TakeSnapshot, Welcome
from meshctl.runtime.keeper.wire import FOR_A_SYNC, LONGEST_CHECKPOINT_S
from meshctl.sched.standbys.syncing import MOST_FROZEN_S, Plan, keeping_memory, still_holds
from meshctl.sched.worker.actions import LocalState
from meshctl.sched.worker.holder import live_process
from meshctl.transfer.peers import Connection, Sender
from meshctl.transfer.sender import Distance

MAX_PASSES = 3
# The standby may first have to copy a whole tree on its own disk. One that has died falls silent.
_STANDBY_DECIDES_S = 86400.0


class Parts(NamedTuple):
    view: View
    has: Callable[[], LocalState]
    machine: Machine
    dirs: StateDirs
    locks: Locks


class _Moment(NamedTuple):
    instant: Instant
    boottime: float
    is_last: bool


class HolderSide:
    """For one plan. It remembers what the standby has, so a sync sends only what has changed since."""

    def __init__(self, parts: Parts, plan: Plan) -> None:
        self.senders: dict[str, Sender] = {}
        self.frozen_s = 0.0  # for how long the last sync held the programs still
        self._view, self._has, self._machine, self._dirs, self._locks = parts
        self._plan = plan
        self._committed: Instant | None = None  # while the standby's copy is the senders' last snapshot

    async def sync(self, *, urgent: bool) -> None:
        view, peers, plan = self._view, self._machine.peers, self._plan
        self.frozen_s = 0.0
        standby = view.peer(plan.standby)
        async with peers.dial(standby.address, standby.fingerprint) as channel:
            await channel.send(Sync(peers.secret, view.member, plan.states, urgent))
            moment = await self._send_states(channel, await channel.receive(Welcome, _STANDBY_DECIDES_S))
            for id in plan.ids if urgent else ():
                await self._send_log(channel, id)
            await channel.send(Commit(moment.instant, self._machine.clock.boottime() - moment.boottime, moment.is_last))
            await channel.receive(Done, _STANDBY_DECIDES_S)
            self._committed = moment.instant

    async def _send_states(self, channel: Connection, welcome: Welcome) -> _Moment:
        committed, self._committed = self._committed, None
        moment = self._now()
        distances = {id: await self._sender(id).distance() for id in self._plan.ids}
        is_known = committed == welcome.has and (moment.is_last or not self._keeping_memory())
        if committed and is_known and set(distances.values()) == {"unchanged"}:
            return moment
        for id, distance in distances.items():
            await self._come_near(channel, id, distance if welcome.resumes else "far")
        try:
            moment = await self._take_snapshots()
            for id in self._plan.ids:
                await channel.send(TakeSnapshot(id))
                await self.senders[id].send_snapshot(channel, self._view.doc.policy.copy_rate)
        finally:
            for sender in self.senders.values():
                sender.drop_snapshot()
        return moment

    def _sender(self, id: str) -> Sender:
        if id not in self.senders:
            self.senders[id] = self._machine.peers.sender(self._dirs.state(id), self._view.account_of(id))
        return self.senders[id]

    def _now(self) -> _Moment:
        boottime = self._machine.clock.boottime()
        return _Moment((self._view.doc.catch_up.floor, self._view.revision, boottime), boottime, not self._writers())

    def _writers(self) -> list[str]:
        has = self._has()
        return [id for id in self._plan.writers if live_process(has, id)]

    async def _come_near(self, channel: Connection, id: str, distance: Distance) -> None:
        """What is sent now need not be read while the program waits."""
        for _ in range(MAX_PASSES):
            if distance != "far":
                return
            await channel.send(TakePass(id))
            await self.senders[id].send_pass(channel, False, self._view.doc.policy.copy_rate, before_snapshot=True)
            distance = await self.senders[id].distance()

    async def _take_snapshots(self) -> _Moment:
        """The locks keep the worker from starting a program, or putting other state in place."""
        plan, clock = self._plan, self._machine.clock
        await self._view.bell.until(self._none_is_stopping)
        async with self._locks.locked(*plan.writers):
            if not still_holds(self._view.doc, self._has(), plan):
                raise MeshError("the state is no longer to be synced")
            writers, began = self._writers(), clock.boottime()
            limit_s = LONGEST_CHECKPOINT_S if self._keeping_memory() else MOST_FROZEN_S
            try:
                with trio.move_on_after(limit_s if writers else math.inf):
                    return await self._take_held_still(writers, limit_s)
            finally:
                self.frozen_s = clock.boottime() - began if writers else 0.0
        raise MeshError(f"a snapshot would keep it frozen for over {format_duration(limit_s)}")

    async def _take_held_still(self, writers: list[str], limit_s: float) -> _Moment:
        async with AsyncExitStack() as stack:
            for id in writers:
                await stack.enter_async_context(self._machine.keeper.held_still(id, limit_s))
            moment = self._now()
            for id in self._keeping_memory():
                await self._machine.keeper.checkpoint(id, FOR_A_SYNC)
                if await self._machine.keeper.has_lost_memory(self._dirs.state(id)):
                    raise MeshError("its memory was lost, so the standby keeps the last copy that has it")
            for id in self._plan.ids:
                await self.senders[id].take_snapshot()
        if not all(map(self._dirs.is_intact, self._plan.ids)):  # one that was being deleted is no state
            raise MeshError("the state directory is missing")
        return moment

    def _keeping_memory(self) -> list[str]:
        return keeping_memory(self._view.doc, self._plan.ids)

    def _none_is_stopping(self) -> bool:
        processes = self._machine.keeper.running
        return not any(id in processes and processes[id].state == "stopping" for id in self._plan.writers)

    async def _send_log(self, channel: Connection, id: str) -> None:
        if self._machine.disk.is_dir(logs := f"{self._dirs.data_dir}/logs/{id}"):
            await channel.send(TakeLog(id))
            await self._machine.peers.sender(logs).send_pass(channel, False, self._view.doc.policy.copy_rate)
