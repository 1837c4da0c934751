"""Fetching the states of many instances, or only what they have made or changed, over a few connections."""

import os
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import trio

from meshctl.client.calling import Tickets, stand_in_words
from meshctl.model.document import Document
from meshctl.model.errors import unwrapped
from meshctl.model.programs import Instance
from meshctl.peer.calls import GET_PRECOPY_PASSES, Bye, Done, GetStates, GiveState
from meshctl.peer.channel import Channel, PeerError, dial
from meshctl.sched.standbys.ages import has_all, newest_standby
from meshctl.transfer.receiver import TreeReceiver
from meshctl.transfer.tree import remove_tree

# Most of a small state's time is spent waiting, for the other end and for the disk.
CONNECTIONS_A_MEMBER = 4
MOST_CONNECTIONS = 16


class Wanted(NamedTuple):
    instance: Instance
    directory: Path


def receiver_for(directory: Path) -> TreeReceiver:
    return TreeReceiver(directory, owner=(os.geteuid(), os.getegid()) if os.geteuid() else None)


class Fetcher:
    def __init__(self, doc: Document, tickets: Tickets, warn: Callable[[str], object], *, changes_only: bool) -> None:
        self.total_bytes = 0
        self.failures: dict[str, str] = {}  # why, by instance
        self._doc, self._tickets, self._warn, self._changes_only = doc, tickets, warn, changes_only
        self._connections = trio.CapacityLimiter(MOST_CONNECTIONS)

    async def fetch(self, wanted: list[Wanted]) -> None:
        """A holder that has just been switched off still counts as up, so a standby that has it all is tried next."""
        await self._ask(wanted, self._first_choice)
        await self._ask([each for each in wanted if each.instance.ident in self.failures], self._whole_standby)

    def _first_choice(self, instance: Instance) -> str | None:
        doc = self._doc
        if doc.is_up(instance.holder) and not instance.missing:
            return instance.holder
        self.failures[instance.ident] = (
            f"its state is missing on {instance.holder}" if instance.missing else f"{instance.holder} is down"
        )
        if self._whole_standby(instance) or not (standby := newest_standby(doc, instance)):
            return None
        self._warn(stand_in_words(instance, instance.program, *standby))
        return standby[0]

    def _whole_standby(self, instance: Instance) -> str | None:
        doc = self._doc
        return next((name for name in instance.synced if doc.is_up(name) and has_all(doc, instance, name)), None)

    async def _ask(self, wanted: list[Wanted], member_for: Callable[[Instance], str | None]) -> None:
        by_member: defaultdict[str, list[Wanted]] = defaultdict(list)
        for each in reversed(wanted):
            if member := member_for(each.instance):
                by_member[member].append(each)
        with unwrapped():
            async with trio.open_nursery() as nursery:
                for member, waiting in by_member.items():
                    for _ in range(min(len(waiting), CONNECTIONS_A_MEMBER)):
                        nursery.start_soon(self._work_off, member, waiting)

    async def _work_off(self, name: str, waiting: list[Wanted]) -> None:
        """A refusal concerns one instance, but ends its connection. A member that cannot be called fails them all."""
        member = self._doc.members[name]
        while waiting:
            asked = None
            try:
                async with self._connections, dial(member.address, member.fingerprint) as channel:
                    await channel.send(GetStates(await self._tickets.secret(), self._changes_only))
                    while waiting:
                        await self._receive(channel, name, asked := waiting.pop())
                    with suppress(PeerError):
                        await channel.send(Bye())
            except PeerError as error:
                for each in [asked] if asked else [waiting.pop() for _ in range(len(waiting))]:
                    self.failures[each.instance.ident] = str(error)
                    remove_tree(each.directory)

    async def _receive(self, channel: Channel, member: str, wanted: Wanted) -> None:
        instance, receiver = wanted.instance, receiver_for(wanted.directory)
        is_standby = member != instance.holder
        may_run = instance.active and not (is_standby or instance.finished(self._doc.programs[instance.program]))
        passes = GET_PRECOPY_PASSES if may_run else 0
        await channel.send(GiveState(instance.ident, passes, is_standby))
        for _ in range(passes):
            await receiver.receive_pass(channel, False)
        result = await receiver.receive_pass(channel, True)
        await channel.receive(Done)
        self.total_bytes += result.total_bytes
        self.failures.pop(instance.ident, None)
