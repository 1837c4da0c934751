"""`apply`: the checks across programs, and the edits that bring the document in line with a mesh file."""

from collections.abc import Container, Iterable, Iterator, Mapping

from msgspec.structs import replace

from meshctl.model.change import Change
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import BadInput
from meshctl.model.keys import keys_of
from meshctl.model.meshfile import MeshFile, warnings
from meshctl.model.names import shown
from meshctl.model.program_input import related
from meshctl.model.programs import Program
from meshctl.model.roles import Env
from meshctl.model.spec import MAX_GROUP_SIZE, MAX_UNIT_PROGRAMS, Spec
from meshctl.sched.commands.operators import set_policy, with_spec
from meshctl.sched.placement.too_large import too_large
from meshctl.sched.publishing import check_published
from meshctl.sched.view.units import anchor_of, unit_of

_NEED_RESTART = [name for name, key in keys_of(Spec).items() if key.restarts]


def apply(
    doc: Document, file: MeshFile, source: str, lineage: str, *, stopped: bool = False, again: Container[str] = ()
) -> list[Edit]:
    """One edit for the policy and one for each unit that changes, so an interrupted apply is safe to repeat.

    `lineage` is a fresh random token for the programs that are new. Those in `again` run anew even if they are
    unchanged or were stopped. Raises BadInput before anything is written.
    """
    programs = {name: _updated(doc, name, spec, lineage, stopped) for name, spec in file.programs.items()}
    for name in filter(again.__contains__, programs):
        programs[name] = replace(programs[name], generation=doc.programs[name].generation + 1, stopped=stopped)
    merged = Document(Change(each.key, each, 1) for each in (doc.programs | programs).values())
    try:
        _check_arrays(merged, programs)
        check_published(doc, merged, programs)
        edits = [set_policy(doc, file.policy), *_unit_edits(doc, merged, programs)]
    except BadInput as error:
        raise BadInput(f"{source}: {error}") from None
    return [edit for edit in edits if edit]


def warnings_after(doc: Document, file: MeshFile) -> list[str]:
    """What is allowed but probably not meant. `doc` has the file applied."""
    names = file.headings.values()
    return [*warnings(file), *_unknown_relations(doc, names), *too_large(doc, names), *_too_many_standbys(doc, names)]


def _check_arrays(merged: Document, programs: Mapping[str, Program]) -> None:
    for name in sorted(merged.arrays.keys() & {each.array or name for name, each in programs.items()}):
        if name in merged.programs and not merged.programs[name].removed:
            raise BadInput(f"programs.{name}: an array and a program cannot have the same name")


def _too_many_standbys(doc: Document, names: Iterable[str]) -> Iterator[str]:
    for name in names:
        spec = doc.programs[name].spec
        if (wanted := spec.standbys) >= len(doc.members) > 0 and not spec.standby_is_optional:
            others = f"the mesh has only {len(doc.members) - 1} besides the member that will hold it"
            yield f"programs.{name}.standbys: {wanted} are asked for, but {others}"


def _unknown_relations(doc: Document, names: Iterable[str]) -> Iterator[str]:
    """These are no errors, as the other program may be applied later."""
    for name in names:
        for key, others in related(doc.programs[name].spec).items():
            for other in others:
                if other not in doc.programs or doc.programs[other].removed:
                    yield f"programs.{name}.{key}: no program is named {shown(other)}, so that has no effect yet"


def _updated(doc: Document, name: str, spec: Spec, lineage: str, stopped: bool) -> Program:
    user = doc.user_of(name)
    if (old := _as_given(doc, name)) is None:
        return Program(name, lineage, spec, stopped=stopped, belongs_to=user.name if user else None)
    restart = old.removed or any(getattr(old.spec, key) != getattr(spec, key) for key in _NEED_RESTART)
    restart |= old.spec.keeps_memory != spec.keeps_memory
    stays_stopped = stopped or (old.stopped and not old.removed)
    if old.spec.user != spec.user:
        old = replace(old, former_user=old.spec.user)
    return replace(with_spec(doc, old, spec), generation=old.generation + restart, stopped=stays_stopped, removed=False)


def _as_given(doc: Document, name: str) -> Program | None:
    return doc.with_env(doc.programs[name]) if name in doc.programs else None


def put_programs(doc: Document, programs: Iterable[Program]) -> Edit:
    """With roles, each one's `env` is stored apart."""
    edit = Edit(doc)
    for program in programs:
        env = Env(program.name, program.spec.env)
        if env.values and doc.has_roles:
            edit.put(replace(program, spec=replace(program.spec, env={}))).overwrite(env)
        else:
            edit.put(program).drop(*[env.key] * (env.key in doc.entries))
    return edit


def programs_put(edit: Edit) -> Iterator[tuple[Program | None, Program]]:
    """Each as it was given before, and as it is given now."""
    for record in edit.writes.values():
        if isinstance(record, Program):
            env = edit.writes.get(Env.key_of(record.name))
            given = replace(record, spec=replace(record.spec, env=env.values)) if isinstance(env, Env) else record
            yield _as_given(edit.doc, record.name), given


def _unit_edits(doc: Document, merged: Document, programs: Mapping[str, Program]) -> Iterator[Edit]:
    for name in filter(merged.followers_of, programs):  # first, as the way up a very long chain is slow
        _check_size(merged, name)
    for anchor in sorted({anchor_of(merged, name) for name in programs}):
        _check_size(merged, anchor)
        unit = unit_of(merged, anchor)
        _check_unit(anchor, {name: merged.programs[name].spec for name in unit})
        changed = [programs[name] for name in unit if name in programs and programs[name] != _as_given(doc, name)]
        edit = put_programs(doc, changed)
        yield edit.expect(*map(Program.key_of, unit)) if changed else edit


def _check_size(merged: Document, anchor: str) -> None:
    names = [anchor]
    for name in names:
        names.extend(merged.followers_of(name) - {anchor})
        if len(names) > MAX_UNIT_PROGRAMS:
            raise BadInput(f"programs.{anchor}: its unit has more than {MAX_UNIT_PROGRAMS} colocated programs")


def _check_unit(anchor: str, specs: Mapping[str, Spec]) -> None:
    lead = specs[anchor]
    if lead.colocate_with in specs:
        cycle = [anchor]
        while len(cycle) == 1 or cycle[-1] != anchor:
            cycle.append(specs[cycle[-1]].colocate_with or "")
        raise BadInput(f"programs.{anchor}.colocate_with: a cycle: {' -> '.join(cycle)}")
    if (size := lead.group_size * len(specs)) > MAX_GROUP_SIZE:
        cause = f"with what is colocated with them, its ranks are {size} instances, over the limit of {MAX_GROUP_SIZE}"
        raise BadInput(f"programs.{anchor}.group_size: {cause}")
    if lead.task is not None and (follower := min(specs.keys() - {anchor}, default=None)):
        raise BadInput(f"programs.{follower}.colocate_with: {anchor} is a task of an array, which runs by itself")
    _check_colocated(anchor, specs)


def _check_colocated(anchor: str, specs: Mapping[str, Spec]) -> None:
    lead, ports = specs[anchor], dict[int, str]()
    for name, spec in specs.items():
        for key in ("on_loss", "replicas"):
            if (own := getattr(spec, key)) != (leads := getattr(lead, key)):
                raise BadInput(f"programs.{name}.{key}: {own}, but {anchor}, with which it is colocated, has {leads}")
        if spec.lockstep and name != anchor:
            raise BadInput(f"programs.{name}.colocate_with: a lockstep program cannot follow another")
        if spec.standbys and lead.lockstep:
            raise BadInput(f"programs.{name}.standbys: {anchor}, with which it is colocated, is a lockstep program")
        if inner := sorted(specs.keys() & spec.apart_from):
            raise BadInput(f"programs.{name}.apart_from: it is colocated with {inner[0]}")
        for port in spec.ports.values():
            if port != "auto" and ports.setdefault(port, name) != name:
                raise BadInput(f"programs.{name}.ports: {ports[port]}, with which it is colocated, has port {port}")
