"""The tables of `top`."""

from collections.abc import Iterable, Sequence
from datetime import datetime
from math import ceil
from typing import NamedTuple

from rich.console import ConsoleOptions
from rich.text import Text

from meshctl.cli.render.tables import Cell
from meshctl.client.overview import InUse, Overview
from meshctl.client.values import CandidateStatus, GroupStatus, MemberStatus, MoveStatus
from meshctl.model.notes import Note
from meshctl.model.programs import instance_id
from meshctl.model.quantities import format_duration, format_size
from meshctl.wording.notes import note_colour
from meshctl.wording.remarks import (
    COLOURS,
    Line,
    copied_share,
    gravity,
    load_shares,
    member_state_cell,
    member_states,
    unit_name,
    use_cells,
)
from meshctl.wording.scheduling import candidate_name

Piece = Cell | Text

_LEAST_ROWS = 4  # of programs and of notes, which the members must not crowd out
_FEW_MEMBERS = 24


class Panel(NamedTuple):
    headings: Sequence[str]
    rows: Iterable[Sequence[Piece]]  # the most important first; made only as far as they are shown
    total: int
    pressing: int  # how many rows go before other panels' lesser ones
    names: Sequence[int]  # the columns that may be cut short
    is_stream: bool = False  # its first row is shown last


def panels_of(view: Overview, instances: Sequence[Line], window: ConsoleOptions) -> list[Panel]:
    return [
        _members(view, window),
        _instances(view, instances),
        _moves(view, window),
        _candidates(view),
        _groups(view),
        _notes(view),
    ]


def glyphs(window: ConsoleOptions) -> tuple[str, str, str]:
    """For others' part of a bar, the mesh's, and the rest. They differ without colour too."""
    return ("=", "#", ".") if window.ascii_only else ("▒", "█", "·")


def _bar(others: float, own: float, window: ConsoleOptions) -> Text:
    """The parts are shares of 1."""
    width = min(max(window.max_width // 7, 4), 30)
    first, both = (round(min(max(share, 0), 1) * width) for share in (others, others + own))
    parts = zip(glyphs(window), (first, both - first, width - both), ("yellow", "cyan", "dim"), strict=True)
    return Text.assemble(*((glyph * count, style) for glyph, count, style in parts), f" {others + own:4.0%}")


def _members(view: Overview, window: ConsoleOptions) -> Panel:
    """Those that need attention come first; in a large mesh, then the most loaded."""
    members, many = view.status.members, len(view.status.members) > _FEW_MEMBERS

    def order(name: str) -> tuple[int, float]:
        load = sum(load_shares(members[name], view.member_use[name])[0]) if many and name in view.member_use else 0
        return gravity(member_states(members[name])[0]), -load

    names = sorted(members, key=order)
    rows = (_member_row(name, members[name], view.member_use.get(name), window) for name in names)
    return Panel(["MEMBER", "STATE", "CPU", "MEM", ""], rows, len(names), min(len(names), _FEW_MEMBERS), [0])


def _member_row(name: str, member: MemberStatus, use: InUse | None, window: ConsoleOptions) -> list[Piece]:
    if use is None:
        return [name, member_state_cell(member), "-", "-", member.busy or ""]
    bars = [_bar(*shares, window) for shares in load_shares(member, use)]
    remark = member.busy or f"{member.capacity.cpu:g} cpu, {format_size(member.capacity.mem)}"
    return [name, member_state_cell(member), *bars, remark]


def _instances(view: Overview, instances: Sequence[Line]) -> Panel:
    def use_of(line: Line) -> InUse | None:
        return view.instance_use.get(instance_id(line.program, line.instance.index)) if line.instance else None

    def order(line: Line) -> tuple[bool, int, float]:
        return not line.pressing, gravity(line.state), -round(use.cpu, 1) if (use := use_of(line)) else 0

    def row(line: Line) -> list[Piece]:
        return [line.label, (line.state, COLOURS[line.state]), line.member, *use_cells(use_of(line)), line.remark]

    headings = ["PROGRAM", "STATE", "MEMBER", "CPU", "MEM", ""]
    pressing = max(sum(line.pressing for line in instances), min(len(instances), _LEAST_ROWS))
    return Panel(headings, map(row, sorted(instances, key=order)), len(instances), pressing, [0, 2])


def _moves(view: Overview, window: ConsoleOptions) -> Panel:
    rows = [_move_row(move, window) for move in view.status.moves]
    rows += [[request.instance, "-", request.target, "requested", "", ""] for request in view.status.requests]
    return Panel(["MOVING", "FROM", "TO", "PHASE", "", ""], rows, len(rows), len(rows), [0, 1, 2])


def _move_row(move: MoveStatus, window: ConsoleOptions) -> list[Piece]:
    ends: list[Piece] = [unit_name(move), move.source, move.target, (move.phase, "cyan")]
    if (share := copied_share(move)) is None:
        return [*ends, "", move.why]
    return [*ends, _bar(0, share, window), f"of {format_size(move.total_bytes)}; {move.why}"]


def _candidates(view: Overview) -> Panel:
    headings = ["CANDIDATE", "FROM", "TO", "GAIN", "HOLD", "DWELL", "WAITS FOR"]
    shown = view.sched.candidates
    return Panel(headings, map(_candidate_row, shown), len(shown), len(shown), [0, 1, 2])


def _candidate_row(each: CandidateStatus) -> list[Piece]:
    timers = [format_duration(ceil(left)) if left else "-" for left in (each.hold_left_s, each.dwell_left_s)]
    return [candidate_name(each), each.source, each.target, f"{each.gain:+.0%}", *timers, each.waits_for]


def _groups(view: Overview) -> Panel:
    changing = [(name, group) for name, group in view.sched.groups.items() if group.proposed or group.reforming_on]
    rows = (_group_row(name, group, view.sched.autoreform) for name, group in changing)
    return Panel(["GROUP", "STATE", "CHANGES", ""], rows, len(changing), len(changing), [0, 2])


def _group_row(name: str, group: GroupStatus, autoreform: bool) -> list[Piece]:
    seats = group.reforming_on or group.proposed or ()
    before = dict(enumerate(group.members))
    changes = ", ".join(f"{before.get(at, 'new')} -> {seat}" for at, seat in enumerate(seats) if before.get(at) != seat)
    if group.reforming_on:
        return [name, ("re-forming", "cyan"), changes, ""]
    return [name, ("proposed", "yellow"), changes, "autoreform is on" if autoreform else f"meshctl group reform {name}"]


def _notes(view: Overview) -> Panel:
    rows, total = map(_note_row, reversed(view.notes)), len(view.notes)
    return Panel(["NOTES", "", ""], rows, total, min(total, _LEAST_ROWS), [], is_stream=True)


def _note_row(note: Note) -> list[Piece]:
    return [f"{datetime.fromtimestamp(note.time):%H:%M:%S}", (note.kind, note_colour(note)), note.text]
