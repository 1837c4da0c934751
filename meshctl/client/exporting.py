"""The mesh as a file that applies with no change."""

import tomli_w
from msgspec.structs import replace

from meshctl.model.arrays import MAX_TASKS, format_numbers
from meshctl.model.document import Document
from meshctl.model.errors import MeshError
from meshctl.model.leading import Control
from meshctl.model.programs import Program
from meshctl.model.record import starting_with, whole_table
from meshctl.model.roles import Env
from meshctl.model.writer import policy_table, program_table
from meshctl.store.mesh import MeshStore


async def export(mesh: MeshStore) -> str:
    """For a user, only their own programs."""
    prefix = f"{mesh.user}." if mesh.user else ""
    doc = await mesh.read_spans([whole_table(Control), whole_table(Env), starting_with(Program.key_of(prefix))])
    if doc.unreadable:
        raise MeshError(f"the file would not be whole: {min(doc.unreadable.values())}")
    parts = [] if mesh.user else [tomli_w.dumps({"policy": policy_table(doc.policy)})]
    for name, (program, numbers) in sorted(_tables(doc).items()):
        remark = "# It is stopped. In a mesh that does not have it, `apply` starts it.\n" * program.stopped
        remark += "# The members keep its files. For another mesh, give their folder.\n" * bool(program.spec.files)
        table = program_table(doc.with_env(program).spec)
        if numbers:
            table = {"array": format_numbers(numbers)} | {key: value for key, value in table.items() if key != "task"}
        parts.append(remark + tomli_w.dumps({"programs": {name: table}}))
    return "\n".join(parts)


def _tables(doc: Document) -> dict[str, tuple[Program, list[int]]]:
    """The tasks that are like an array's first go into one table, with their numbers."""
    tables = {name: (each, list[int]()) for name, each in doc.programs.items() if not each.removed}
    for name, tasks in doc.arrays.items():
        first, specs = tasks[min(tasks)], {number: doc.with_env(task).spec for number, task in tasks.items()}
        like = specs[min(tasks)]
        alike = [number for number, spec in specs.items() if replace(like, task=number) == spec]
        if name not in tables and len(alike) <= MAX_TASKS:
            for number in alike:
                del tables[tasks[number].name]
            tables[name] = first, alike
    return tables
