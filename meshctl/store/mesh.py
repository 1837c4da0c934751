"""One mesh's records and notes in a store."""

from collections.abc import AsyncIterator, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple

import trio

from meshctl.model.change import Change, read_change
from meshctl.model.codec import Undecodable, decode, encode
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import Forbidden
from meshctl.model.notes import NOTES_KEPT, Note, NoteBatch
from meshctl.model.record import EVERYTHING, Record, Span, whole_table
from meshctl.model.rights import in_the_name_of, readable_parts, why_refused
from meshctl.model.roles import Grant, Servers
from meshctl.model.screening import Screen
from meshctl.store.interface import Condition, CreatedAt, Delete, Entry, Get, Op, Put, Store, Unchanged, Update
from meshctl.store.logins import remember_servers
from meshctl.store.settings import StoreSettings

# A large listing is decoded in parts, so that it does not keep an agent from renewing its lease.
_DECODED_AT_ONCE = 4000


class Changes(NamedTuple):
    revision: int
    changes: list[Change]
    complete: bool  # a listing that replaces all that was known


def prefix_of_mesh(mesh: str) -> str:
    return f"/meshctl/{mesh}/"


class MeshStore:
    def __init__(self, store: Store, mesh: str, settings: StoreSettings | None = None) -> None:
        """`settings` say who the caller is, in a mesh with roles."""
        self.store, self.mesh, self.login = store, mesh, settings.login if settings else None
        self._prefix, self._cert = prefix_of_mesh(mesh), settings.cert if settings else None

    @property
    def user(self) -> str | None:
        """The caller, if they have the user role."""
        return self.login.name if self.login and self.login.role == "user" else None

    async def read(self, *kinds: type[Record]) -> Document:
        """These tables, or all of them, at one revision."""
        return await self.read_spans(list(map(whole_table, kinds)) or [EVERYTHING])

    async def read_spans(self, spans: Iterable[tuple[str, str]]) -> Document:
        if self.login:
            spans = [*(part for span in spans for part in readable_parts(self.login, span)), whole_table(Servers)]
        return self._document((await self.store.ranges([self._span(*span) for span in spans])).entries)

    async def read_keys(self, keys: Iterable[str]) -> Document:
        """One linearizable read."""
        result = await self.store.txn([], [Get(self._prefix + key) for key in keys])
        return self._document(result.entries)

    @asynccontextmanager
    async def follow(self, span: tuple[str, str] = EVERYTHING) -> AsyncIterator[AsyncIterator[Changes]]:
        async with self.store.follow(*self._span(*readable_parts(self.login, span)[-1])) as updates:
            yield _Decoded(updates, self)

    async def commit(self, edit: Edit, *, lease: int = 0, created: Mapping[str, int] | None = None) -> int | None:
        """Returns the revision, or None if something that the edit rests on has changed.

        Records that are `LEASED` go with `lease`. `created` adds conditions on the revisions that created keys.
        """
        conditions: list[Condition] = [Unchanged(self._prefix + key, at) for key, at in edit.expects.items()]
        conditions += [CreatedAt(self._prefix + key, at) for key, at in (created or {}).items()]
        writes = in_the_name_of(self.user, edit.writes) if self.user else edit.writes
        ops = [self._op(key, record, edit.replaces.get(key, b""), lease) for key, record in writes.items()]
        try:
            result = await self.store.txn(conditions, ops + self._note_ops(edit.notes))
        except Forbidden as error:
            raise Forbidden((self.login and why_refused(self.login, writes)) or str(error)) from None
        return result.revision if result.ok else None

    async def delete_all(self, span: Span) -> None:
        await self.store.txn([], [Delete(*self._span(*span))])

    async def notes(self, since: int = 0) -> list[Note]:
        """Those still kept whose `seq` is above `since`."""
        snapshot = await self.store.range(*self._notes_span(since))
        return _notes_in(snapshot.entries, since)

    async def last_seq(self) -> int:
        snapshot = await self.store.range(*self._notes_span(0), limit=1, reverse=True)
        return int(snapshot.entries[0].key.rpartition("/")[2]) if snapshot.entries else 0

    @asynccontextmanager
    async def follow_notes(self, since: int = 0) -> AsyncIterator[AsyncIterator[Note]]:
        """Each note once and in order, through outages and takeovers."""
        async with self.store.follow(*self._notes_span(since)) as updates:
            yield _NewNotes(updates, since)

    def _span(self, start: str, end: str) -> tuple[str, str]:
        return self._prefix + start, self._prefix + end

    def _document(self, entries: list[Entry]) -> Document:
        self._learn_grants(screen := self._screen(), entries)
        return Document(self._changes(screen, entries))

    def _screen(self) -> Screen:
        return Screen(has_roles=self.login is not None)

    def _learn_grants(self, screen: Screen, entries: list[Entry]) -> None:
        grants, skip = self._prefix + Grant.key_of(), len(self._prefix)
        for entry in entries:
            if entry.key.startswith(grants):
                screen.learn(entry.key[skip:], entry.value)

    def _changes(self, screen: Screen, entries: Iterable[Entry]) -> list[Change]:
        skip, read = len(self._prefix), screen.read if screen.has_roles else read_change
        changes = [read(entry.key[skip:], entry.value, entry.revision) for entry in entries]
        if self.login and self._cert:
            for servers in (each.record for each in changes if isinstance(each.record, Servers)):
                remember_servers(self._cert, servers.addresses)
        return changes

    def _op(self, key: str, record: Record | None, replaces: bytes, lease: int) -> Op:
        if record is None:
            return Delete(self._prefix + key)
        return Put(self._prefix + key, encode(record, replaces), lease if record.LEASED else 0)

    def _note_key(self, seq: int) -> str:
        """A batch is filed under its last note."""
        return f"{self._prefix}n/{seq:016d}"

    def _notes_span(self, since: int) -> tuple[str, str]:
        return self._note_key(since + 1), f"{self._prefix}n0"

    def _note_ops(self, notes: Sequence[Note]) -> list[Op]:
        if not notes:
            return []
        last = notes[-1].seq
        ops: list[Op] = [Put(self._note_key(last), encode(NoteBatch(tuple(notes))))]
        if last > NOTES_KEPT:
            ops.append(Delete(self._note_key(0), self._note_key(last - NOTES_KEPT + 1)))
        return ops


def _notes_in(entries: Iterable[Entry], since: int) -> list[Note]:
    notes: list[Note] = []
    for entry in entries:
        with suppress(Undecodable):  # it shows as a gap in `seq`
            notes += decode(NoteBatch, entry.value, entry.key).notes if entry.value else ()
    return [note for note in notes if note.seq > since]


# Classes and not generators, so that cancelling a wait does not end the iteration.
class _Decoded:
    def __init__(self, updates: AsyncIterator[Update], mesh: MeshStore) -> None:
        self._updates, self._mesh, self._screen = updates, mesh, mesh._screen()
        self._update: Update | None = None
        self._decoded: list[Change] = []

    def __aiter__(self) -> "_Decoded":
        return self

    async def __anext__(self) -> Changes:
        if (update := self._update) is None:
            update = self._update = await anext(self._updates)
            self._mesh._learn_grants(self._screen, update.entries)
        while (done := len(self._decoded)) < len(update.entries):
            if done:
                await trio.lowlevel.checkpoint()
            self._decoded += self._mesh._changes(self._screen, update.entries[done : done + _DECODED_AT_ONCE])
        changes, self._decoded, self._update = self._decoded, [], None
        return Changes(update.revision, changes, update.complete)


class _NewNotes:
    def __init__(self, updates: AsyncIterator[Update], since: int) -> None:
        self._updates, self._since = updates, since
        self._newest_first: list[Note] = []

    def __aiter__(self) -> "_NewNotes":
        return self

    async def __anext__(self) -> Note:
        while not self._newest_first:
            self._newest_first = _notes_in((await anext(self._updates)).entries, self._since)[::-1]
        note = self._newest_first.pop()
        self._since = note.seq
        return note
