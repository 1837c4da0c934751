"""`status`: the mesh at a glance."""

import gc
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

import click

from meshctl.cli.options import client, json_option, store_options, store_settings
from meshctl.cli.render.output import say, say_json
from meshctl.cli.render.tables import Cell, fitted, show_table
from meshctl.client.narrowing import narrowed, of_user
from meshctl.client.values import GpuStatus, MemberStatus, Resources, Status
from meshctl.model.names import split_instance
from meshctl.model.quantities import format_size
from meshctl.wording.mesh import NO_MEMBERS, NO_PROGRAMS, leader_text, warnings_of
from meshctl.wording.remarks import (
    COLOURS,
    Line,
    gravity,
    lines_of,
    member_remark,
    member_state_cell,
    member_states,
    pause_text,
    phase_text,
    tally,
    unit_name,
)

# Beyond these, a table gives way to a count and to the rows that need attention.
MOST_MEMBERS = 24
MOST_INSTANCES = 40
MOST_PRESSING = 10
_MOST_NAMED = 4


@contextmanager
def _no_collections() -> Iterator[None]:
    """A large mesh is very many objects, with no garbage among them."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()


@click.command()
@click.argument("programs", metavar="[PROGRAM]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="List everything, however large the mesh, and each GPU.")
@click.option("--mine", is_flag=True, help="Only your own programs, in a mesh with roles.")
@json_option
@store_options()
@_no_collections()
def status(programs: tuple[str, ...], everything: bool, mine: bool, as_json: bool) -> None:
    """Show the members, the programs and the moves in flight.

    A large mesh is counted, and only what needs attention is listed. Name programs to see only them and their members.
    An array is one line of counts, unless you give --all or name a task.
    """
    wanted = [split_instance(each) for each in _full_names(programs)]
    mesh = narrowed(client().status(), wanted) if wanted else client().status()
    if mine:
        mesh = of_user(mesh, _user())
    if as_json:
        say_json(mesh)
        return
    say(f"mesh {mesh.mesh} in {mesh.store}")
    say(
        leader_text(mesh) + (f"; {pause_text(mesh.pause)}" if mesh.pause else ""),
        None if mesh.leader and not mesh.paused else "yellow",
    )
    if mesh.members or not wanted:
        _show_members(mesh, everything, total=not wanted)
    if everything:
        _show_gpus(mesh)
    singly = mesh.programs if everything else {name for name, _ in wanted}
    _show_programs(lines_of(mesh, history=bool(wanted), singly=singly), everything or bool(wanted))
    _show_moves(mesh, everything)
    _show_warnings(mesh, everything)


def _full_names(programs: Sequence[str]) -> Iterable[str]:
    return map(client().full_name, programs) if programs and _user() else programs


def _user() -> str | None:
    login = store_settings().login
    return login.name if login and login.role == "user" else None


def _tell(text: str, colour: str | None = None) -> None:
    for line in fitted(text):
        say(line, colour)


def _tell_of_more(listed: int, pressing: int) -> None:
    if pressing > listed:
        say(f"and {pressing - listed:,} more; `meshctl status --all` lists everything", "yellow")


def _show_members(mesh: Status, everything: bool, total: bool) -> None:
    say()
    if not mesh.members:
        say(NO_MEMBERS)
        return
    names = list(mesh.members)
    if not everything and len(names) > MOST_MEMBERS:
        states = {name: member_states(member)[0] for name, member in mesh.members.items()}
        _tell(tally("member", states.values()))
        names = sorted((name for name in names if states[name] != "up"), key=lambda name: gravity(states[name]))
    listed = names if everything or len(mesh.members) <= MOST_MEMBERS else names[:MOST_PRESSING]
    _show_member_table(mesh, listed, total and len(mesh.members) > 1)
    _tell_of_more(len(listed), len(names))
    _show_facts(mesh, "version", _versions, everything)
    _show_facts(mesh, "containment", lambda member: (member.containment, *member.unenforced), everything)
    _show_facts(
        mesh, "publish", lambda member: ("failing", *member.unpublished) if member.unpublished else ("",), everything
    )


def _show_member_table(mesh: Status, names: Sequence[str], total: bool) -> None:
    rows = [_member_row(name, mesh.members[name]) for name in names]
    if total:
        gpus = [gpu for member in mesh.members.values() if member.up for gpu in member.gpus]
        rows.append(["(total)", "", *_unused(mesh.totals.unused, mesh.totals.capacity, gpus), "", ""])
    headings = ["MEMBER", "STATE", "CPU UNUSED", "MEM UNUSED", "WATTS UNUSED", "GPUS UNUSED", "FOREIGN CPU", ""]
    optional = (headings.index("WATTS UNUSED"), headings.index("GPUS UNUSED"))
    kept = [at for at in range(len(headings)) if at not in optional or any(row[at] != "-" for row in rows)]
    if rows:
        show_table([headings[at] for at in kept], ([row[at] for at in kept] for row in rows))


def _member_row(name: str, member: MemberStatus) -> list[Cell]:
    foreign = member.sensors.foreign_cpu
    load = "-" if not member.up else "unknown" if foreign is None else f"{foreign:.1f}"
    unused = _unused(member.unused, member.capacity, member.gpus)
    return [name, member_state_cell(member), *unused, load, member_remark(member)]


def _unused(unused: Resources, capacity: Resources, gpus: Sequence[GpuStatus]) -> list[str]:
    return [
        f"{round(unused.cpu, 2):g}/{capacity.cpu:g}",
        _part_of(unused.mem, capacity.mem),
        "-" if capacity.watts is None else f"{unused.watts:g}/{capacity.watts:g}",
        f"{sum(not gpu.instances for gpu in gpus)}/{len(gpus)}" if gpus else "-",
    ]


def _part_of(part: int, whole: int) -> str:
    total = format_size(whole)
    return f"{format_size(part).removesuffix(total[total.index(' ') :])}/{total}"


def _show_facts(mesh: Status, what: str, facts_of: Callable[[MemberStatus], tuple[str, ...]], everything: bool) -> None:
    """One line for the members that are alike. Any fact after the first is a shortcoming."""
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, member in mesh.members.items():
        if (facts := facts_of(member))[0]:
            alike.setdefault(facts, []).append(name)
    for facts, names in alike.items():
        some = ", ".join(names) if everything or len(names) <= _MOST_NAMED else f"{len(names):,} members"
        where = f" on {some}" if len(names) < len(mesh.members) else ""
        _tell(f"{what}{where}: {'; '.join(facts)}", "yellow" if facts[1:] else None)


def _versions(member: MemberStatus) -> tuple[str, ...]:
    keeper = [f"the keeper is {member.keeper_version}"] * (member.keeper_version != member.version)
    return member.version, *keeper


def _show_gpus(mesh: Status) -> None:
    rows = [
        [name, gpu.uuid, _part_of(gpu.unused_mem, gpu.mem), _gpu_remark(gpu)]
        for name, member in mesh.members.items()
        for gpu in member.gpus
    ]
    if rows:
        say()
        show_table(["MEMBER", "GPU", "MEM UNUSED", ""], rows)


def _gpu_remark(gpu: GpuStatus) -> str:
    booked = f"booked by {', '.join(gpu.instances)}" if gpu.instances else ""
    return "; ".join(filter(None, (gpu.model, booked)))


def _show_programs(lines: Sequence[Line], everything: bool) -> None:
    say()
    if not lines:
        say(NO_PROGRAMS)
        return
    listed = pressing = lines
    if not everything and len(lines) > MOST_INSTANCES:
        _tell(tally("instance", (line.state for line in lines)))
        pressing = sorted((line for line in lines if line.pressing), key=lambda line: gravity(line.state))
        listed = pressing[:MOST_PRESSING]
        if not pressing:
            say("none needs attention; `meshctl status --all` lists everything")
            return
    counts = ["restarts", "moves"] if any(line.instance and line.instance.moves for line in listed) else ["restarts"]
    headings = ["PROGRAM", "STATE", "MEMBER", *map(str.upper, counts), ""]
    show_table(headings, (_program_row(line, counts) for line in listed))
    _tell_of_more(len(listed), len(pressing))


def _program_row(line: Line, counts: list[str]) -> list[Cell]:
    figures = [str(getattr(line.instance, count)) if line.instance else "-" for count in counts]
    return [line.label, (line.state, COLOURS[line.state]), line.member, *figures, line.remark]


def _show_moves(mesh: Status, everything: bool) -> None:
    rows = [[unit_name(move), move.source, move.target, phase_text(move), move.why] for move in mesh.moves]
    rows += [[request.instance, "-", request.target, "requested", ""] for request in mesh.requests]
    if listed := rows if everything else rows[:MOST_PRESSING]:
        say()
        show_table(["MOVING", "FROM", "TO", "PHASE", ""], listed)
        _tell_of_more(len(listed), len(rows))


def _show_warnings(mesh: Status, everything: bool) -> None:
    warnings = warnings_of(mesh)
    if listed := warnings if everything else warnings[:MOST_PRESSING]:
        say()
    for warning in listed:
        say(f"warning: {warning}", "yellow")
    _tell_of_more(len(listed), len(warnings))
