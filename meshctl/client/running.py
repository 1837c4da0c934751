"""Runs one program, or an array, with no file. Unlike `apply`, it never changes a program that is still at work."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

from meshctl.client.editing import new_token
from meshctl.client.naming import with_full_names
from meshctl.client.status import program_status
from meshctl.client.writing import ProgramWriter
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import MeshError
from meshctl.model.fields import BadField
from meshctl.model.frozen import Frozen
from meshctl.model.meshfile import MeshFile
from meshctl.model.program_input import parse_programs
from meshctl.model.programs import Program
from meshctl.model.spec import Spec
from meshctl.sched.commands import applying
from meshctl.sched.commands.signing import Signature
from meshctl.sched.states import shown_instances
from meshctl.store.mesh import MeshStore

Action = Literal["created", "rerun", "revived"]


class Submitted(Frozen, frozen=True):
    name: str
    action: Action  # a finished job is rerun and a removed program revived, both on the state that was kept
    warnings: tuple[str, ...]
    tasks: int = 0  # of an array: how many it has created, or runs again
    sent_bytes: int | None = None  # of its folder, if it has one


async def run(
    mesh: MeshStore,
    name: str,
    command: Sequence[str],
    keys: Mapping[str, object],
    by: str,
    *,
    stopped: bool,
    besides: Path | None = None,
) -> Submitted:
    if "command" in keys:
        raise BadField("is given apart from the other keys", "programs", name, "command")
    given = {"command": command} if command or "image" not in keys else {}
    if isinstance(folder := keys.get("files"), Path):
        keys = {**keys, "files": str(folder)}
    file = MeshFile(programs=parse_programs(name, {"kind": "job", **keys, **given}))
    file, users = await with_full_names(mesh, file)
    [name] = file.headings
    writer = ProgramWriter(mesh, lambda _: Signature(by, f"run {name}", new_token()), file, users, Path(), besides)
    lineage, actions = new_token(), dict[str, Action]()

    def decide(doc: Document) -> list[Edit]:
        written = {key for batch in writer.written for key in batch.writes}
        due = _due(doc, writer.file.programs) if not written else {each: writer.file.programs[each] for each in actions}
        specs = {each: spec for each, spec in due.items() if Program.key_of(each) not in written}
        if not written:
            actions.clear()
        actions.update({each: _action(doc, each) for each in specs})
        again = specs.keys() & doc.programs.keys()
        return applying.apply(doc, MeshFile(programs=specs), "run", lineage, stopped=stopped, again=again)

    await writer.write_programs((), decide)
    action = "rerun" if "rerun" in actions.values() else max(actions.values())
    tasks, sent_bytes = len(actions) * ("array" in keys), writer.sent_bytes if "files" in keys else None
    return Submitted(name, action, tuple(writer.warnings), tasks, sent_bytes)


def _due(doc: Document, specs: dict[str, Spec]) -> dict[str, Spec]:
    """An array that has some of these tasks, exactly so, gets the rest. So one that was cut short can be repeated."""
    there = {name: old for name in specs if (old := doc.programs.get(name)) and not old.removed}
    is_a_part = len(there) < len(specs) and all(doc.with_env(old).spec == specs[name] for name, old in there.items())
    return {name: spec for name, spec in specs.items() if not (is_a_part and name in there)}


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
    """One that has failed and waits for another try has too: whoever runs it again has seen enough."""
    replicas = shown_instances(doc, program).values()
    return bool(replicas) and all(each and (each.finished(program) or each.awaits_retry(program)) for each in replicas)


def _in_use(doc: Document, program: Program) -> MeshError:
    name, states = program.array or program.name, {each.state for each in program_status(doc, program).instances}
    state = "stopped" if program.stopped else "running" if states & {"starting", "running", "frozen"} else "waiting"
    go_on = f"`meshctl start {name}` starts it as it is; " if program.stopped else ""
    return MeshError(
        f"{name} exists already, and {f'{program.name} ' * bool(program.array)}is {state}. {go_on}"
        f"`meshctl rm {name}` lets the next `run` replace it, on its state; or choose another name"
    )
