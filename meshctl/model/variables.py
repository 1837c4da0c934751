"""The `${MESH_...}` variables that a program may use."""

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

from meshctl.model.fields import BadField
from meshctl.model.names import shown, suggestion

if TYPE_CHECKING:  # its keys are declared with checks that use this module
    from meshctl.model.spec import Spec

VARIABLE = re.compile(r"\$\{(MESH_\w*)\}")

_ALWAYS = ("MESH_STATE_DIR", "MESH_PROGRAM", "MESH_INDEX", "MESH_MEMBER", "MESH_EPOCH")
RANK_VARIABLES = ("RANK", "WORLD_SIZE", "MASTER_ADDR", "MASTER_PORT")
_IN_A_GROUP = tuple(f"MESH_{name}" for name in RANK_VARIABLES)
SETUP_DIR, TASK, VARIABLES_FILE = "MESH_SETUP_DIR", "MESH_TASK", "MESH_VARIABLES_FILE"
VARIABLES_IN_STATE = ".meshctl-memory/variables"  # where the keeper shows that file
# What a setup makes serves every program with the same one, so it learns nothing of the first.
IN_A_SETUP = (SETUP_DIR, "MESH_MEMBER")
_ONLY_FOR = {SETUP_DIR: "a program with setup", TASK: "a task of an array"}
_ONLY_FOR[VARIABLES_FILE] = 'a program with migrate = "memory"'
_ONLY_FOR |= dict.fromkeys(_IN_A_GROUP, "a lockstep program")


def port_variable(port_name: str) -> str:
    return "MESH_PORT_" + port_name.upper().replace("-", "_")


def check_variables(spec: "Spec") -> None:
    """Refuses a variable that the program will not get, and an `env` entry that the mesh sets itself."""
    known = [*_ALWAYS, *map(port_variable, spec.ports), *(_IN_A_GROUP if spec.lockstep else ())]
    known += [SETUP_DIR] * bool(spec.setup) + [TASK] * (spec.task is not None) + [VARIABLES_FILE] * spec.keeps_memory
    for name in spec.env:
        if name in known or (spec.lockstep and name in RANK_VARIABLES):
            raise BadField("the mesh sets this variable itself", "env", name)
    for path, text in _expanded_texts(spec):
        for name in VARIABLE.findall(text):
            if path == ("setup",) and name in known and name not in IN_A_SETUP:
                raise BadField(f"cannot use {name}, as programs with the same setup share what it makes", *path)
            if name not in known:
                hint = f"; only {_ONLY_FOR[name]} gets it" if name in _ONLY_FOR else suggestion(name, known)
                raise BadField(f"unknown variable {shown(name)}{hint}", *path)
        if re.search(r"\$\{MESH_[^}]*\Z", text):
            raise BadField("'${MESH_' needs a closing brace after the variable's name", *path)


def _expanded_texts(spec: "Spec") -> Iterator[tuple[tuple[str, ...], str]]:
    ready = spec.ready
    texts: dict[tuple[str, ...], tuple[str, ...]] = {
        ("command",): spec.command,
        ("setup",): spec.setup,
        ("cwd",): (spec.cwd or "",),
        ("env_file",): (spec.env_file or "",),
        ("can_move",): spec.can_move,
        ("before_stop",): spec.before_stop,
        ("ready", "command"): (ready.command if ready else None) or (),
        ("ready", "http"): ((ready.http if ready else None) or "",),
    }
    texts.update({("env", name): (value,) for name, value in spec.env.items()})
    return ((path, text) for path, values in texts.items() for text in values if "${" in text)
