"""Runs one program with no file. Unlike `apply`, it never changes a program that is still at work."""

from collections.abc import Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from meshctl.client.editing import attempts, commit, document_after, kept_changing, new_token, vet
from meshctl.client.status import program_status
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.fields import BadField
from meshctl.model.frozen import Frozen
from meshctl.model.meshfile import MeshFile, parse_program
from meshctl.model.programs import Program
from meshctl.sched.commands import applying
from meshctl.sched.commands.signing import Signature, signed
from meshctl.sched.states import shown_instances
from meshctl.store.mesh import MeshStore

Action = Literal["created", "rerun", "revived"]


class Submitted(Frozen, frozen=True):
    name: str
    action: Action  # a finished job is rerun and a removed program revived, both on the state that was kept
    warnings: tuple[str, ...]


async def run(
    mesh: MeshStore, name: str, command: Sequence[str], keys: Mapping[str, object], by: str, *, stopped: bool
) -> Submitted:
    if "command" in keys:
        raise BadField("is given apart from the other keys", "programs", name, "command")
    given = {"command": command} if command or "image" not in keys else {}
    file = MeshFile(programs={name: parse_program(name, {"kind": "job", **keys, **given})})
    lineage = new_token()
    async for doc in attempts(mesh, ()):
        action = _action(doc, name)
        edit = signed(_edit(doc, file, name, lineage, stopped), Signature(by, f"run {name}", new_token()))
        await vet(mesh, [edit])
        if await commit(mesh, edit):
            return Submitted(name, action, tuple(applying.warnings_after(document_after(doc, [edit]), file)))
    raise kept_changing()


def _action(doc: Document, name: str) -> Action:
    old = doc.programs.get(name)
    if old is None:
        return "created"
    if old.removed:
        return "revived"
    if _has_ended(doc, old):
        return "rerun"
    raise _in_use(doc, old)


def _has_ended(doc: Document, program: Program) -> bool:
    """Once true, it stays so until the program's record changes, on which the edit is conditional."""
    replicas = shown_instances(doc, program).values()
    return bool(replicas) and all(each and each.finished(program) for each in replicas)


def _in_use(doc: Document, program: Program) -> MeshError:
    name, states = program.name, {each.state for each in program_status(doc, program).instances}
    state = "stopped" if program.stopped else "running" if states & {"starting", "running", "frozen"} else "waiting"
    go_on = f"`meshctl start {name}` starts it as it is; " if program.stopped else ""
    return MeshError(
        f"{name} exists already, and is {state}. {go_on}"
        f"`meshctl rm {name}` lets the next `run` replace it, on its state; or choose another name"
    )


def _edit(doc: Document, file: MeshFile, name: str, lineage: str, stopped: bool) -> Edit:
    [edit] = applying.apply(doc, file, "run", lineage, stopped=stopped) or [Edit(doc)]
    if old := doc.programs.get(name):
        new = edit.writes.get(old.key)
        edit.put(replace(new if isinstance(new, Program) else old, generation=old.generation + 1, stopped=stopped))
    return edit
