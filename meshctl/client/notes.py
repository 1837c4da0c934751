"""Reading the notes that an operator asks for, and following them."""

import math
import time
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import NoReturn, get_args

from meshctl.model.errors import BadInput
from meshctl.model.names import check_name, shown, split_instance, suggestion
from meshctl.model.notes import Kind, Note, restored
from meshctl.store.mesh import MeshStore

Warn = Callable[[str], object] | None
_KINDS = get_args(Kind)


@dataclass
class NoteFilter:
    """`since`, `age_s` and `last` say where to begin; the rest also hold for the notes that are still to come."""

    since: int | None = None
    kinds: Collection[str] = ()
    program: str | None = None
    member: str | None = None
    age_s: float | None = None
    last: int | None = None

    def __post_init__(self) -> None:
        self.kinds = [self.kinds] if isinstance(self.kinds, str) else self.kinds
        for kind in self.kinds:
            if kind not in _KINDS:
                hint = suggestion(kind, _KINDS) or f"; the kinds are {', '.join(_KINDS)}"
                raise BadInput(f"no kind of note is called {shown(kind)}{hint}")
        if self.program is not None:
            self.program = split_instance(self.program)[0]
        if self.member is not None:
            check_name("member", self.member)
        for name, amount in (("age_s", self.age_s), ("last", self.last)):
            if amount is not None and not amount >= 0:
                raise BadInput(f"{name} must be 0 or more, not {amount}")

    def matches(self, note: Note) -> bool:
        return (
            (not self.kinds or note.kind in self.kinds)
            and self.program in (None, note.program, *note.programs)
            and self.member in (None, note.member, note.source)
        )


class Reader:
    """Goes through the stream once, and tells `warn` of gaps in it."""

    def __init__(self, mesh: MeshStore, wanted: NoteFilter, warn: Warn) -> None:
        self._mesh, self._wanted, self._warn = mesh, wanted, warn
        self._seq = wanted.since

    async def so_far(self) -> list[Note]:
        wanted = self._wanted
        oldest = -math.inf if wanted.age_s is None else time.time() - wanted.age_s
        read = map(self._read, await self._mesh.notes(self._seq or 0))
        found = [note for note in read if wanted.matches(note) and note.time >= oldest]
        return found if wanted.last is None else found[max(len(found) - wanted.last, 0) :]

    async def follow(self, each: Callable[[Note], object]) -> NoReturn:
        for note in await self.so_far():  # fails if the store is down, where following alone would wait
            each(note)
        async with self._mesh.follow_notes(self._seq or 0) as notes:
            while True:
                if self._wanted.matches(note := self._read(await anext(notes))):
                    each(note)

    def _read(self, note: Note) -> Note:
        if self._warn and self._seq is not None and note.seq > self._seq + 1:
            self._warn(f"notes {self._seq + 1} to {note.seq - 1} are no longer kept")
        self._seq = note.seq
        return restored(note)
