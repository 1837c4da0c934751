"""Writes a mesh file to the store, in as few transactions as fit."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain

from meshctl.client.differences import policy_changes, program_change
from meshctl.client.editing import attempts, commit, document_after, kept_changing, new_token, vet
from meshctl.client.values import Applied, FieldChange, ProgramChange
from meshctl.model.codec import encode
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.leading import Control, Pause
from meshctl.model.members import Member
from meshctl.model.meshfile import MeshFile, parse_mesh_file
from meshctl.model.notes import ANYONE
from meshctl.model.programs import Instance, Program
from meshctl.sched.batches import batches
from meshctl.sched.commands import applying
from meshctl.sched.commands.signing import Signature, sign
from meshctl.store.interface import MAX_TXN_BYTES
from meshctl.store.mesh import MeshStore

# The rest is for the keys of a full transaction's writes and conditions, with the longest names.
MAX_VALUE_BYTES = MAX_TXN_BYTES - 100_000
_MOST_TOLD = 10


async def apply(
    mesh: MeshStore, data: bytes, source: str, *, dry_run: bool, stopped: bool, by: str = ANYONE
) -> Applied:
    file, lineage = parse_mesh_file(data, source), new_token()
    # What is wrong with the programs alone is said even when the store is down.
    applying.apply(Document(), MeshFile(programs=file.programs), source, lineage)
    written: list[Edit] = []
    picked_ports = [Instance] if any(spec.publish for spec in file.programs.values()) else []
    async for doc in attempts(mesh, (Control, Pause, Program, Member, *picked_ports)):
        edits = applying.apply(doc, file, source, lineage, stopped=stopped)
        await vet(mesh, edits)
        if edits and not written:
            sign(edits, Signature(by, f"apply {source}: {_in_words(edits)}", new_token()))
        for batch in chain.from_iterable(map(batches, _runs_that_fit(edits))):
            if not dry_run and not await commit(mesh, batch):
                break
            written.append(batch)
        else:
            return _summary(file, written, source, applying.warnings_after(document_after(doc, edits), file))
    raise kept_changing()


def _in_words(edits: Sequence[Edit]) -> str:
    """Of a program's keys only the names, as a command line may hold a secret too."""
    doc, records = edits[0].doc, [record for edit in edits for record in edit.writes.values()]
    programs = [record for record in records if isinstance(record, Program)]
    policy = next((record.policy for record in records if isinstance(record, Control)), doc.policy)
    parts = [f"{each.key}={each.new}" for each in policy_changes(doc.policy, policy)]
    for program in programs[:_MOST_TOLD]:
        change = program_change(doc.programs.get(program.name), program)
        keys = "new" if change.action == "created" else ", ".join(each.key for each in change.fields)
        parts.append(f"{program.name} ({keys})")
    more = len(programs) - _MOST_TOLD
    return ", ".join(parts) + (f" and {more:,} more" if more > 0 else "")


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


def _summary(file: MeshFile, written: Iterable[Edit], source: str, warnings: Iterable[str]) -> Applied:
    policy: tuple[FieldChange, ...] = ()
    programs: dict[str, ProgramChange] = {}
    for batch in written:
        for record in batch.writes.values():
            if isinstance(record, Control):
                policy = policy_changes(batch.doc.policy, record.policy)
            elif isinstance(record, Program):
                programs[record.name] = program_change(batch.doc.programs.get(record.name), record)
    return Applied(
        policy=policy,
        programs=tuple(programs[name] for name in file.programs if name in programs),
        unchanged=tuple(name for name in file.programs if name not in programs),
        warnings=tuple(f"{source}: {each}" for each in warnings),
    )
