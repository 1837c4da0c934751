"""`apply`, and what it says of itself."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from meshctl.client.differences import policy_changes, program_change
from meshctl.client.editing import new_token
from meshctl.client.naming import with_full_names
from meshctl.client.values import Applied, FieldChange, ProgramChange
from meshctl.client.writing import ProgramWriter
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.fields import in_source
from meshctl.model.leading import CONTROL_TABLES, Control
from meshctl.model.members import Member
from meshctl.model.meshfile import MeshFile, parse_mesh_file
from meshctl.model.notes import ANYONE
from meshctl.model.programs import Instance, Program
from meshctl.model.roles import Env, Grant
from meshctl.sched.commands import applying
from meshctl.sched.commands.signing import Signature
from meshctl.store.mesh import MeshStore

_MOST_TOLD = 10


async def apply(
    mesh: MeshStore, data: bytes, source: str, *, dry_run: bool, stopped: bool, by: str = ANYONE, base: Path = Path()
) -> Applied:
    file, lineage = parse_mesh_file(data, source), new_token()
    # What is wrong with the programs alone is said even when the store is down.
    applying.apply(Document(), MeshFile(programs=file.programs), source, lineage)
    with in_source(source):
        file, users = await with_full_names(mesh, file)
        writer = ProgramWriter(
            mesh, lambda edits: Signature(by, f"apply {source}: {_in_words(edits)}", new_token()), file, users, base
        )
    picked_ports = [Instance] if any(spec.publish for spec in file.programs.values()) else []
    await writer.write_programs(
        (*CONTROL_TABLES, Grant, Program, Env, Member, *picked_ports),
        lambda doc: applying.apply(doc, writer.file, source, lineage, stopped=stopped),
        dry_run=dry_run,
    )
    return _summary(file, writer.written, source, writer.warnings)


def _in_words(edits: Sequence[Edit]) -> str:
    """Of a program's keys only the names, as a command line may hold a secret too."""
    doc, records = edits[0].doc, [record for edit in edits for record in edit.writes.values()]
    pairs = (pair for edit in edits for pair in applying.programs_put(edit))
    programs = list({new.array or new.name: (old, new) for old, new in pairs}.values())
    policy = next((record.policy for record in records if isinstance(record, Control)), doc.policy)
    parts = [f"{each.key}={each.new}" for each in policy_changes(doc.policy, policy)]
    for old, new in programs[:_MOST_TOLD]:
        change = program_change(old, new)
        keys = "new" if change.action == "created" else ", ".join(each.key for each in change.fields)
        parts.append(f"{change.name} ({keys})")
    more = len(programs) - _MOST_TOLD
    return ", ".join(parts) + (f" and {more:,} more" if more > 0 else "")


def _summary(file: MeshFile, written: Iterable[Edit], source: str, warnings: Iterable[str]) -> Applied:
    """An array counts as one program, for which the first of its tasks that changed speaks."""
    policy: tuple[FieldChange, ...] = ()
    programs: dict[str, ProgramChange] = {}
    for batch in written:
        for record in batch.writes.values():
            if isinstance(record, Control):
                policy = policy_changes(batch.doc.policy, record.policy)
        for old, new in applying.programs_put(batch):
            if (heading := new.array or new.name) not in programs:
                programs[heading] = program_change(old, new)
    headings = file.headings
    return Applied(
        policy=policy,
        programs=tuple(programs[name] for name in headings if name in programs),
        unchanged=tuple(name for name in headings if name not in programs),
        warnings=tuple(f"{source}: {each}" for each in warnings),
    )
