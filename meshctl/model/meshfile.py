"""A mesh file: some policy keys and some programs."""

import posixpath
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from meshctl.model.arrays import array_of
from meshctl.model.errors import BadInput
from meshctl.model.fields import BadField, in_source, record, table
from meshctl.model.frozen import Frozen
from meshctl.model.names import shown
from meshctl.model.policy_input import check_policy, parse_policy, parse_settings
from meshctl.model.program_input import parse_program, parse_programs
from meshctl.model.reader import read_table
from meshctl.model.spec import Spec

__all__ = ["MeshFile", "check_policy", "parse_mesh_file", "parse_policy", "parse_program", "parse_settings", "warnings"]

# A few lines can name many arrays.
MAX_TASKS_A_FILE = 50_000

_CONTAINER_RUN = re.compile(r"(?<![\w.-])(podman|docker)(?:\s+[^\s;&|]+){0,16}?\s+run(?!\S)")


class MeshFile(Frozen, frozen=True):
    policy: dict[str, object] = {}  # only the keys given
    programs: dict[str, Spec] = {}

    @property
    def headings(self) -> dict[str, str]:
        """By the name that the operator knows: each program, and for an array its first task."""
        found: dict[str, str] = {}
        for name, spec in self.programs.items():
            found.setdefault(name if spec.task is None else array_of(name), name)
        return found


def parse_mesh_file(data: bytes, source: str) -> MeshFile:
    """`source` names the file in errors."""
    document = read_table(data, source)
    with in_source(source):
        parts = record(document, {"policy": table, "programs": table})
        return MeshFile(parse_policy(parts.get("policy", {})), _programs(parts.get("programs", {})))


def _programs(tables: Mapping[str, object]) -> dict[str, Spec]:
    programs: dict[str, Spec] = {}
    for name, keys in tables.items():
        for each, spec in parse_programs(name, keys).items():
            if programs.setdefault(each, spec) is not spec:
                raise BadField("is given twice, once as a task of an array", "programs", each)
        if len(programs) > len(tables) + MAX_TASKS_A_FILE:
            raise BadInput(f"its arrays have more than the limit of {MAX_TASKS_A_FILE:,} tasks; split the file")
    return programs


def warnings(mesh_file: MeshFile) -> list[str]:
    """What is allowed but probably not meant, each with its key path."""
    if not mesh_file.policy and not mesh_file.programs:
        return ["the file names no program and no policy"]
    specs = {heading: mesh_file.programs[name] for heading, name in mesh_file.headings.items()}
    return [f"programs.{heading}.{doubt}" for heading, spec in specs.items() for doubt in _doubts(spec)]


def _state_folders(spec: Spec) -> list[str]:
    return ["${MESH_STATE_DIR}", *filter(None, [spec.fixed_state_path])]


def _doubts(spec: Spec) -> Iterator[str]:
    if spec.cwd and not any(
        PurePosixPath(posixpath.normpath(spec.cwd)).is_relative_to(each) for each in _state_folders(spec)
    ):
        yield f"cwd: only the state directory moves; what the program writes in {shown(spec.cwd)} stays behind"
    if not spec.image and (engine := _CONTAINER_RUN.search(" ".join(spec.command))):
        yield f"command: what `{engine[1]} run` starts cannot be stopped, frozen or limited; use the key `image`"
    if not spec.standbys and not spec.colocate_with and spec.standby_require:
        yield "standby_require: it has no effect without standbys"
    if spec.command and re.match(r"[\w./-]+ ", spec.command[0]) and len(spec.command) == 1:
        yield "command: its one item has spaces, and is taken whole as the file to run; give each argument its own"
    if any(re.search("[\xa0\u2007\u202f]", argument) for argument in spec.command):
        yield "command: it has a no-break space, as pasted text may, which does not separate arguments"
    for argument in spec.command:
        if bare := re.fullmatch(r"(?:[\w-]+=)?\$(MESH_\w+)\S*", argument):
            yield f"command: ${bare[1]} is passed as it stands; write ${{{bare[1]}}} to have it expanded"
    if spec.migrate != "stateless" and spec.on_loss == "replace":
        yield "on_loss: if its member is lost, it starts elsewhere on an older copy of its state, or on none"
    if spec.colocate_with and spec.pin:
        yield f"pin: has no effect while the program follows {shown(spec.colocate_with)}"
    if spec.kind == "service" and spec.max_restarts != Spec().max_restarts:
        yield 'max_restarts: has no effect on a service, which always restarts; set kind = "job"'
