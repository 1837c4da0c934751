"""Writing programs to the store: first their bundles to members, then their records in as few transactions as fit."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AsyncExitStack, suppress
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from meshctl.client.editing import Tables, attempts, commit, document_after, kept_changing, vet
from meshctl.model.codec import encode
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.meshfile import MeshFile
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.sched.batches import batches
from meshctl.sched.commands import applying, operators
from meshctl.sched.commands.signing import Signature, sign
from meshctl.store.interface import MAX_TXN_BYTES
from meshctl.store.mesh import MeshStore

if TYPE_CHECKING:
    from meshctl.transfer.bundles.folder import Folder

# The rest is for the keys of a full transaction's writes and conditions, with the longest names.
MAX_VALUE_BYTES = MAX_TXN_BYTES - 100_000

Decide = Callable[[Document], list[Edit]]


class Writer:
    """For a command of many edits. After a conflict it decides anew, and what is written already stays."""

    def __init__(self, mesh: MeshStore, signature: Callable[[Sequence[Edit]], Signature]) -> None:
        self.written: list[Edit] = []
        self._mesh, self._signature = mesh, signature

    async def write(self, tables: Tables, decide: Decide, *, dry_run: bool = False) -> Callable[[], Document]:
        """Returns a way to get the document as the command has left it."""
        async for doc in attempts(self._mesh, tables):
            await vet(self._mesh, edits := decide(doc))
            edits = [edit for edit in edits if edit]
            if not dry_run:
                await self._before_writing(doc)
            if edits and not self.written:
                sign(edits, self._signature(edits))
            for batch in chain.from_iterable(map(batches, _runs_that_fit(edits))):
                if not dry_run and not await commit(self._mesh, batch):
                    break
                self.written.append(batch)
            else:
                return partial(document_after, doc, edits)
        raise kept_changing()

    async def _before_writing(self, doc: Document) -> None:
        pass


async def change_each(
    mesh: MeshStore,
    signature: Signature,
    tables: Tables,
    names: Sequence[str],
    decide: Callable[[Document, Sequence[str]], list[Edit]],
) -> bool:
    """False if the programs were already as asked."""
    writer, due = Writer(mesh, lambda _: signature), list[str]()

    def the_rest(doc: Document) -> list[Edit]:
        if writer.written:  # the names may by now stand for less, and a job that was started may have ended again
            written = {key for batch in writer.written for key in batch.writes}
            return decide(doc, [name for name in due if Program.key_of(name) not in written])
        edits = decide(doc, names)
        due[:] = [record.name for edit in edits for record in edit.writes.values() if isinstance(record, Program)]
        return edits

    await writer.write(tables, the_rest)
    return bool(writer.written)


async def sweep(mesh: MeshStore) -> None:
    """With roles. What is left over, the next sweep takes."""
    if mesh.login:
        with suppress(MeshError):
            for batch in batches(operators.sweep(await mesh.read(Program, Instance, ProgramHistory), mesh.user)):
                await commit(mesh, batch)


class ProgramWriter(Writer):
    def __init__(
        self,
        mesh: MeshStore,
        signature: Callable[[Sequence[Edit]], Signature],
        file: MeshFile,
        users: Mapping[str, str],
        base: Path,
        besides: Path | None = None,
    ) -> None:
        """The file's folders are relative to `base`, and are read at once. `besides` is left out of them."""
        super().__init__(mesh, signature)
        self.file, self.sent_bytes, self.warnings = file, 0, list[str]()
        self._unsent: dict[str, Folder | None] = {}
        self._open = AsyncExitStack()
        if any(spec.files for spec in file.programs.values()):
            from meshctl.client.uploading import bundled  # not at the top: other commands start sooner

            self.file, self._unsent, self.warnings = bundled(file, base, besides, users)

    async def write_programs(self, tables: Tables, decide: Decide, *, dry_run: bool = False) -> None:
        async with self._open:
            after = await self.write(tables, decide, dry_run=dry_run)
        self.warnings += applying.warnings_after(after(), self.file)

    async def _before_writing(self, doc: Document) -> None:
        """A bundle that is in use is offered too, in case its members have lost it."""
        if not self._unsent:
            return
        from meshctl.client.uploading import uploading

        uploads = await self._open.enter_async_context(uploading(self._mesh))
        in_use = {supplies.bundle for supplies in doc.supplies}
        while self._unsent:
            bundle, folder = self._unsent.popitem()
            try:
                if folder or bundle not in in_use:
                    await uploads.send(bundle, folder)
            except MeshError as error:
                if bundle not in in_use:
                    raise
                self.warnings.append(str(error))
        self.sent_bytes, self.warnings = uploads.sent_bytes, self.warnings + uploads.warnings


def _runs_that_fit(edits: Iterable[Edit]) -> Iterator[list[Edit]]:
    """One edit always fits, given the limits on a program's size and a unit's."""
    run: list[Edit] = []
    room = MAX_VALUE_BYTES
    for edit in edits:
        records = [record for record in edit.writes.values() if record]
        size = sum(len(encode(record, edit.replaces.get(record.key, b""))) for record in records)
        if size > room:
            yield run
            run, room = [], MAX_VALUE_BYTES
        run.append(edit)
        room -= size
    yield run
