"""Reading one instance's output from the members that it has run on, epoch by epoch."""

import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from contextlib import asynccontextmanager
from functools import partial
from typing import NamedTuple, TypeVar

import trio

from meshctl.client.calling import Tickets
from meshctl.model.document import Document
from meshctl.model.errors import StoreUnreachable, first_of, unwrapped
from meshctl.model.output import Stretch
from meshctl.model.quantities import format_size
from meshctl.peer.calls import ListLog, LogEnd, LogListing, LogPiece, ReadLog
from meshctl.peer.channel import Channel, PeerError, dial
from meshctl.store.interface import LeaseGone

RETRY_S = 0.5
# Both ends beat, so a dead member is noticed long before this.
_QUIET_S = 86400.0
# What calling again may mend.
PASSING = (PeerError, StoreUnreachable, LeaseGone)

T = TypeVar("T")


async def pause() -> None:
    """Uneven, or all of a program's followers would call again at once."""
    await trio.sleep(random.uniform(0.2, 2) * RETRY_S)


class Kept(NamedTuple):
    member: str
    stretch: Stretch


class LogReader:
    """All before `epoch` and `offset` has been passed on, so a call may be cancelled or repeated at any time."""

    def __init__(
        self,
        id: str,
        doc: Document,
        tickets: Tickets,
        take: Callable[[str, int, bytes], object],
        warn: Callable[[str], object],
    ) -> None:
        self.id, self.epoch, self.offset = id, 0, 0
        self.unreached: dict[str, str] = {}  # why, by member
        self.stand_ins: dict[str, str] = {}  # by member: a standby that has its output, for while it is down
        self._doc, self._tickets, self._take, self._warn = doc, tickets, take, warn
        self._lines_to_skip = 0

    def go_to(self, epoch: int, offset: int = 0) -> None:
        self.epoch, self.offset = max((self.epoch, self.offset), (epoch, offset))

    async def replay(
        self, members: Iterable[str], through: int, lines: int | None, patience_s: float, generation: int | None = None
    ) -> None:
        """Passes on what these members keep, up to the end of epoch `through`; or only the last lines of that, or what
        a job has written since that generation began."""
        self.unreached = {}
        listed = await self._survey(members, lines, generation, patience_s)
        kept = [each for each in listed if each.stretch.epoch <= through]
        surplus = 0 if lines is None else max(sum(each.stretch.lines for each in kept) - lines, 0)
        for member, stretch in kept:
            self._lines_to_skip = min(surplus, stretch.lines)
            surplus -= self._lines_to_skip
            if lines is not None and self._lines_to_skip == stretch.lines:
                self.go_to(stretch.epoch, stretch.end)
            self.go_to(stretch.epoch, stretch.start if lines is not None or generation or not self.epoch else 0)
            if (self.epoch, self.offset) < (stretch.epoch, stretch.end):
                await self._patiently(member, partial(self.read, member, stretch.end), patience_s)
        self._lines_to_skip = 0

    async def read(self, member: str, end: int | None = None) -> None:
        """The present epoch up to `end`, or for as long as the member goes on."""
        secret = await self._tickets.secret()
        asked = member if end is None else self._to_ask(member)
        async with self._dial(asked) as channel:
            await channel.send(ReadLog(secret, self.id, self.epoch, self.offset, end, asked != member))
            while isinstance(piece := await channel.receive(LogPiece | LogEnd, _QUIET_S), LogPiece):
                self._pass_on(member, piece)
        if end is not None and self.offset < end:
            self._missed(member, end)

    def _pass_on(self, member: str, piece: LogPiece) -> None:
        if piece.offset > self.offset:
            self._missed(member, piece.offset)
        self.offset = piece.offset + len(piece.data)
        *skipped, data = piece.data.split(b"\n", self._lines_to_skip)
        self._lines_to_skip -= len(skipped)
        if data and not self._lines_to_skip:
            self._take(member, self.epoch, data)

    def _missed(self, member: str, up_to: int) -> None:
        self._warn(f"{format_size(up_to - self.offset)} of the output of {self.id} is no longer kept on {member}")
        self.offset = up_to

    async def _survey(
        self, members: Iterable[str], lines: int | None, generation: int | None, patience_s: float
    ) -> list[Kept]:
        kept: list[Kept] = []

        async def ask(member: str) -> None:
            listing = await self._patiently(member, partial(self._list, member, lines, generation), patience_s)
            kept.extend(Kept(member, each) for each in (listing.stretches if listing else ()))

        with unwrapped():
            async with trio.open_nursery() as nursery:
                for member in members:
                    nursery.start_soon(ask, member)
        # A member that has taken over from another may have a part of that one's output too.
        longest = {
            each.stretch.epoch: each for each in sorted(kept, key=lambda each: (each.stretch.epoch, each.stretch.end))
        }
        return list(longest.values())

    async def _list(self, member: str, lines: int | None, generation: int | None) -> LogListing:
        secret = await self._tickets.secret()
        async with self._dial(asked := self._to_ask(member)) as channel:
            await channel.send(ListLog(secret, self.id, lines, asked != member, generation))
            return await channel.receive(LogListing)

    def _to_ask(self, member: str) -> str:
        return member if self._doc.is_up(member) else self.stand_ins.get(member, member)

    async def _patiently(self, member: str, call: Callable[[], Awaitable[T]], patience_s: float) -> T | None:
        """Gives up once calls have failed, and brought nothing, for that long."""
        deadline = trio.current_time() + patience_s
        while True:
            offset = self.offset
            try:
                return await call()
            except PASSING as error:
                if self.offset != offset:
                    deadline = trio.current_time() + patience_s + RETRY_S
                if trio.current_time() >= deadline:
                    self.unreached[member] = str(error)
                    return None
            await pause()

    @asynccontextmanager
    async def _dial(self, name: str) -> AsyncIterator[Channel]:
        member = self._doc.members.get(name)
        if member is None or not self._doc.is_up(name):
            raise PeerError(f"{name} is down")
        try:
            async with dial(member.address, member.fingerprint) as channel:
                yield channel
        except BaseExceptionGroup as group:  # when it fails just as it is cancelled
            raise group.split(PeerError)[1] or first_of(group) from None
