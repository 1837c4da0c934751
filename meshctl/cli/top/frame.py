"""One frame of `top`: a heading, and panels that share the window's lines."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from itertools import islice

from rich.console import ConsoleOptions, Group
from rich.text import Text

from meshctl.cli.render.output import inert
from meshctl.cli.top.panels import Panel, Piece, glyphs, panels_of
from meshctl.client.overview import Overview
from meshctl.wording.mesh import warnings_of
from meshctl.wording.remarks import Line, Lines, member_states, pause_text, tally

_GAP = 2
_NARROWEST_COLUMN = 8
_REMARK_SHARE = 1 / 3
_ROOMY_LINES = 30


def frame(view: Overview, window: ConsoleOptions, height: int, *, live: bool, kept: Lines | None = None) -> Group:
    """`kept` has the lines of the frame before."""
    instances = (kept or Lines()).of(view.status)
    lines = list(_heading(view, instances, window, live))
    panels = [panel for panel in panels_of(view, instances, window) if panel.total]
    spaced = height >= _ROOMY_LINES or len(lines) + sum(2 + panel.pressing for panel in panels) <= height
    for panel, count in zip(panels, _shares(panels, height - len(lines), 1 + spaced), strict=True):
        if count:
            lines += [Text()] * spaced + _table(panel, count, window)
    for line in lines:
        _cut(line, window.max_width, window)
    return Group(*lines[:height])


def _heading(view: Overview, instances: Sequence[Line], window: ConsoleOptions, live: bool) -> Iterator[Text]:
    mesh, time = view.status, f"{datetime.fromtimestamp(view.time):%H:%M:%S}"
    if view.unreachable:
        yield Text(f"store unreachable since {time}; still trying, and this is how it was then", "bold red")
        yield _text((view.unreachable, "red"))
    leader = (f"leader {mesh.leader}", None) if mesh.leader else ("no leader", "yellow")
    facts: list[Piece] = [(time, "bold"), leader, *[("paused", "yellow")] * mesh.paused, *["q quits"] * live]
    yield Text("  ").join(map(_text, [*facts, f"mesh {mesh.mesh} in {mesh.store}"]))
    if mesh.pause and mesh.pause.by:
        yield _text((pause_text(mesh.pause), "yellow"))
    members = tally("member", (member_states(member)[0] for member in mesh.members.values()))
    counts = [members, tally("instance", (line.state for line in instances))]
    others, own, _ = glyphs(window)
    legend = Text.assemble((others, "yellow"), " others  ", (own, "cyan"), " mesh")
    if sum(map(len, counts)) + len(legend) + 2 * _GAP <= window.max_width:
        yield Text("  ").join([Text("; ".join(counts)), legend])
    else:
        yield from (Text("  ").join([Text(counts[0]), legend]), Text(counts[1]))
    if warnings := len(warnings_of(mesh)):
        yield Text(f"warnings: {warnings}; see `meshctl status`", "yellow")


def _shares(panels: Sequence[Panel], room: int, heading_lines: int) -> list[int]:
    """Rows go round, first to what is pressing and then to the rest."""
    counts = [0] * len(panels)
    for limits in ([panel.pressing for panel in panels], [panel.total for panel in panels]):
        for _ in range(room):
            for at, limit in enumerate(limits):
                cost = 1 if counts[at] else 1 + heading_lines
                if counts[at] < limit and cost <= room:
                    counts[at] += 1
                    room -= cost
    return counts


def _table(panel: Panel, count: int, window: ConsoleOptions) -> list[Text]:
    headings = list(panel.headings)
    if count < panel.total and not panel.is_stream:
        headings[-1] = f"{headings[-1]} ({count} of {panel.total:,})".lstrip()
    body = [list(map(_text, row)) for row in islice(panel.rows, count)]
    rows = [[Text(each, "bold") for each in headings], *(reversed(body) if panel.is_stream else body)]
    widths = _widths(rows, panel.names, window.max_width)
    for row in rows:
        for cell, width in zip(row, widths, strict=False):
            _cut(cell, width, window, pad=True)
    return [Text(" " * _GAP).join(row) for row in rows]


def _widths(rows: Sequence[Sequence[Text]], names: Sequence[int], columns: int) -> list[int]:
    """Of all columns but the last. Only those that hold names give way."""
    *widths, remark = (max(cell.cell_len for cell in column) for column in zip(*rows, strict=True))
    excess = sum(widths) + _GAP * len(widths) + min(remark, round(columns * _REMARK_SHARE)) - columns
    for _ in range(excess if names else 0):
        widest = max(names, key=widths.__getitem__)
        widths[widest] -= widths[widest] > _NARROWEST_COLUMN
    return widths


def _cut(text: Text, width: int, window: ConsoleOptions, *, pad: bool = False) -> None:
    text.truncate(width, overflow="crop" if window.ascii_only else "ellipsis", pad=pad)


def _text(piece: Piece) -> Text:
    if isinstance(piece, Text):
        return piece
    text, style = (piece, None) if isinstance(piece, str) else piece
    return Text(inert(text), style or "")
