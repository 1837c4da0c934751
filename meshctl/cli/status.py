"""`status`: the mesh at a glance."""

from collections.abc import Iterator, Sequence

import click

from meshctl.cli.options import client, json_option, store_options
from meshctl.cli.output import say, say_json
from meshctl.cli.tables import Cell, show_table
from meshctl.client.values import InstanceStatus, MemberStatus, MoveStatus, ProgramStatus, Resources, Status
from meshctl.model.hardware import WHOLE_CORE
from meshctl.model.quantities import format_size

_COLOURS = {
    **dict.fromkeys(("up", "running", "done"), "green"),
    **dict.fromkeys(("busy", "cordoned", "draining", "pending", "starting", "frozen"), "yellow"),
    **dict.fromkeys(("down", "failed", "lost"), "red"),
}


@click.command()
@json_option
@store_options()
def status(as_json: bool) -> None:
    """Show the members, the programs and the moves in flight."""
    mesh = client().status()
    if as_json:
        say_json(mesh)
        return
    say(f"mesh {mesh.mesh} in {mesh.store}")
    headline = f"leader {mesh.leader}" if mesh.leader else "no leader: nothing is placed or moved until an agent runs"
    say(headline + ("; paused" if mesh.paused else ""), None if mesh.leader and not mesh.paused else "yellow")
    _show_members(mesh)
    _show_gpus(mesh)
    _show_programs(mesh)
    _show_moves(mesh)
    _show_warnings(mesh)


def unit_name(move: MoveStatus) -> str:
    return "+".join(move.programs) + (f":{move.index}" if move.index else "")


def _show_members(mesh: Status) -> None:
    say()
    if not mesh.members:
        say("no members: start one with `meshctl agent`")
        return
    watts = any(member.capacity.watts is not None for member in mesh.members.values())
    rows = [_member_row(name, member, watts) for name, member in mesh.members.items()]
    if len(rows) > 1:
        rows.append(["(total)", "", *_unused(mesh.totals.unused, mesh.totals.capacity, watts), "", ""])
    show_table(["MEMBER", "STATE", "CPU UNUSED", "MEM UNUSED", *["WATTS UNUSED"] * watts, "FOREIGN CPU", ""], rows)
    _show_containment(mesh)


def _show_containment(mesh: Status) -> None:
    alike: dict[tuple[str, ...], list[str]] = {}
    for name, member in mesh.members.items():
        if member.containment:
            alike.setdefault((member.containment, *member.unenforced), []).append(name)
    for facts, names in alike.items():
        where = f" on {', '.join(names)}" if len(names) < len(mesh.members) else ""
        say(f"containment{where}: {'; '.join(facts)}", "yellow" if facts[1:] else None)


def _member_row(name: str, member: MemberStatus, watts: bool) -> list[Cell]:
    marks = {"down": not member.up, "busy": member.busy, "draining": member.draining}
    marks["cordoned"] = member.cordoned and not member.draining
    states = [state for state, holds in marks.items() if holds] or ["up"]
    foreign = member.sensors.foreign_cpu
    return [
        name,
        (",".join(states), _COLOURS[states[0]]),
        *_unused(member.unused, member.capacity, watts),
        "unknown" if foreign is None else f"{foreign:.1f}",
        member.busy or "",
    ]


def _unused(unused: Resources, capacity: Resources, watts: bool) -> list[str]:
    total = format_size(capacity.mem)
    left = format_size(unused.mem).removesuffix(total[total.index(" ") :])
    power = "-" if capacity.watts is None else f"{unused.watts:g}/{capacity.watts:g}"
    return [f"{round(unused.cpu, 2):g}/{capacity.cpu:g}", f"{left}/{total}", *[power] * watts]


def _show_gpus(mesh: Status) -> None:
    rows = [
        [name, gpu.uuid, gpu.model, f"{format_size(gpu.unused_mem)}/{format_size(gpu.mem)}", ", ".join(gpu.instances)]
        for name, member in mesh.members.items()
        for gpu in member.gpus
    ]
    if rows:
        say()
        show_table(["MEMBER", "GPU", "MODEL", "MEM UNUSED", "BOOKED BY"], rows)


def _show_programs(mesh: Status) -> None:
    say()
    if not mesh.programs:
        say("no programs: declare some with `meshctl apply FILE`")
        return
    rows = [row for name, program in mesh.programs.items() for row in _program_rows(name, program)]
    show_table(["PROGRAM", "STATE", "MEMBER", "RESTARTS", ""], rows)


def _program_rows(name: str, program: ProgramStatus) -> Iterator[Sequence[Cell]]:
    """The program's own reason is given once: on a replica that has no place, or else on the first."""
    if not program.instances:
        yield [name, "-", "-", "-", program.why]
    bearer = min(program.instances, key=lambda each: each.state != "pending", default=None)
    for each in program.instances:
        label = f"{name}:{each.index}" if each.index or len(program.instances) > 1 else name
        why = program.why if each is bearer and program.waiting else None
        remark = "; ".join(filter(None, (_remark(each), why)))
        yield [label, (each.state, _COLOURS.get(each.state)), each.member or "-", str(each.restarts), remark]


def _remark(instance: InstanceStatus) -> str | None:
    if instance.state in ("stopped", "done"):
        return None
    ports = ", ".join(f"{name} {port}" for name, port in instance.ports.items())
    cores = ", ".join(core if n == WHOLE_CORE else f"{core} ({n}%)" for core, n in instance.cpus.items())
    facts = "; ".join(f"{name}: {text}" for name, text in (("ports", ports), ("cores", cores)) if text)
    return instance.reason or (facts if facts and instance.state == "running" else None)


def _show_moves(mesh: Status) -> None:
    rows = [[unit_name(move), move.source, move.target, _phase(move), move.why] for move in mesh.moves]
    rows += [[request.instance, "", request.target, "requested", ""] for request in mesh.requests]
    if rows:
        say()
        show_table(["MOVING", "FROM", "TO", "PHASE", ""], rows)


def _phase(move: MoveStatus) -> str:
    copying = move.total_bytes and move.phase == "copying"
    return f"{move.phase} {min(move.done_bytes / move.total_bytes, 1):.0%}" if copying else move.phase


def _show_warnings(mesh: Status) -> None:
    warnings = list(mesh.unreadable.values())
    for copy in mesh.unknown_copies:
        adopt = f"`meshctl recover {copy.instance} --from {copy.member}` adopts it"
        warnings.append(f"{copy.member} has state that the mesh does not know, in {copy.state_dir}; {adopt}")
    if warnings:
        say()
    for warning in warnings:
        say(f"warning: {warning}", "yellow")
