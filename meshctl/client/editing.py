"""Read, decide, and commit if nothing that the decision rests on has changed."""

import random
import secrets
from collections.abc import AsyncIterator, Callable, Iterable, Sequence

import trio

from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError, StoreUnreachable
from meshctl.model.members import Alive, Member, Release
from meshctl.model.record import Record
from meshctl.sched.commands import gate
from meshctl.store.mesh import MeshStore

MAX_ATTEMPTS = 20

Tables = Sequence[type[Record]]


def new_token() -> str:
    return secrets.token_hex(8)


async def change(mesh: MeshStore, tables: Tables, decide: Callable[[Document], Edit]) -> bool:
    """False if the mesh was already as asked."""
    async for doc in attempts(mesh, tables):
        edit = decide(doc)
        await vet(mesh, [edit])
        if not edit or await commit(mesh, edit):
            return bool(edit)
    raise kept_changing()


def attempts(mesh: MeshStore, tables: Tables) -> AsyncIterator[Document]:
    """A fresh reading for each try, a bounded number of times."""
    return _Attempts(mesh, tables)


def document_after(doc: Document, edits: Iterable[Edit]) -> Document:
    writes = (Change(key, record, 1) for edit in edits for key, record in edit.writes.items())
    return Document([*doc.entries.values(), *writes])


def kept_changing() -> MeshError:
    return MeshError(f"others changed the same records during each of {MAX_ATTEMPTS} tries; try again")


async def vet(mesh: MeshStore, edits: Sequence[Edit]) -> None:
    """Refuses edits that rest on what cannot be read, or need what a member cannot do.

    A member that joins between this and the commit is one that joins later: the record's stored form stops it.
    """
    refuse_unreadable(edits)
    if needs := gate.new_needs(edits):
        gate.check_members(await mesh.read(Member, Release, Alive), needs)


def refuse_unreadable(edits: Iterable[Edit]) -> None:
    for edit in edits:
        if error := edit.unreadable():
            raise MeshError(f"refused, as this would rest on what cannot be read: {error}")


async def commit(mesh: MeshStore, edit: Edit) -> bool:
    try:
        return await mesh.commit(edit) is not None
    except StoreUnreachable as error:
        raise StoreUnreachable(f"{error}; the change may have been applied, so check before you repeat it") from None


# Not a generator, which a caller that returns early would have to close.
class _Attempts:
    def __init__(self, mesh: MeshStore, tables: Tables) -> None:
        self._mesh, self._tables, self._made = mesh, tables, 0

    def __aiter__(self) -> "_Attempts":
        return self

    async def __anext__(self) -> Document:
        if self._made == MAX_ATTEMPTS:
            raise StopAsyncIteration
        await trio.sleep(random.uniform(0, 0.02 * self._made))
        self._made += 1
        return await self._mesh.read(*self._tables)
