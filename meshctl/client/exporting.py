"""The mesh as a file that applies with no change."""

import tomli_w

from meshctl.model.errors import MeshError
from meshctl.model.leading import Control
from meshctl.model.programs import Program
from meshctl.model.writer import policy_table, program_table
from meshctl.store.mesh import MeshStore


async def export(mesh: MeshStore) -> str:
    doc = await mesh.read(Control, Program)
    if doc.unreadable:
        raise MeshError(f"the file would not be whole: {min(doc.unreadable.values())}")
    parts = [tomli_w.dumps({"policy": policy_table(doc.policy)})]
    for name, program in sorted(doc.programs.items()):
        if not program.removed:
            remark = "# It is stopped. In a mesh that does not have it, `apply` starts it.\n" * program.stopped
            parts.append(remark + tomli_w.dumps({"programs": {name: program_table(program.spec)}}))
    return "\n".join(parts)
