"""The part of a status that concerns some programs."""

from collections.abc import Collection

from msgspec.structs import replace

from meshctl.client.values import Status
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.names import shown, split_instance, suggestion
from meshctl.model.programs import Program


def narrowed(mesh: Status, wanted: Collection[tuple[str, int | None]]) -> Status:
    """`wanted` holds arrays, and programs with one index or None. The totals stay those of the whole mesh."""
    arrays = {name for name, index in wanted if index is None} & {each.array for each in mesh.programs.values()}
    tasks = [(name, None) for name, each in mesh.programs.items() if each.array in arrays]
    wanted = dict.fromkeys([*(each for each in wanted if each[0] not in arrays), *tasks])
    for name, index in wanted:
        _check_known(mesh, name, index)

    def concerns(name: str, index: int | None) -> bool:
        return (name, None) in wanted or (name, index) in wanted

    programs = {name: mesh.programs[name] for name, _ in wanted}
    for name, program in programs.items():
        programs[name] = replace(program, instances=tuple(i for i in program.instances if concerns(name, i.index)))
    moves = tuple(move for move in mesh.moves if any(concerns(name, move.index) for name in move.programs))
    involved = {each.member for program in programs.values() for each in program.instances}
    involved |= {end for move in moves for end in (move.source, move.target)}
    return replace(
        mesh,
        members={name: member for name, member in mesh.members.items() if name in involved},
        programs=programs,
        moves=moves,
        requests=tuple(each for each in mesh.requests if concerns(*split_instance(each.instance))),
        unknown_copies=tuple(each for each in mesh.unknown_copies if concerns(*split_instance(each.instance))),
    )


def of_user(mesh: Status, user: str | None) -> Status:
    """With all the members. The programs of no user are the admins'."""
    own = [(name, None) for name, each in mesh.programs.items() if each.belongs_to == user]
    return replace(narrowed(mesh, own), members=mesh.members)


def _check_known(mesh: Status, name: str, index: int | None) -> None:
    if error := mesh.unreadable.get(Program.key_of(name)):
        raise MeshError(error)
    if name not in mesh.programs:
        raise BadInput(f"no program {shown(name)}{suggestion(name, mesh.programs)}")
    if index is not None and all(each.index != index for each in mesh.programs[name].instances):
        raise BadInput(f"{name} has no replica {index}")
