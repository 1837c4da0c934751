"""A picture of each member's CPU use, with the moves marked. Importing this needs matplotlib."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps, rc_context
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure, SubFigure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from meshctl.sim.machine import Level
from meshctl.sim.result import MoveMade, Result

MAX_PANELS = 12  # a larger mesh is drawn as one heat map
_MAX_LABELLED_MOVES = 12
_COLUMNS = 1000
_PROGRAMS, _FOREIGN, _BUSY, _DOWN = "#4c78a8", "#b8b8b8", "#f58518", "#b279a2"
_MARKS = {"leaves": ("^", "#222222"), "arrives": ("v", "#2a8f3c"), "move failed": ("x", "#d62728")}


def draw(results: Sequence[Result], path: Path) -> None:
    heights = [1.3 + 1.2 * len(each.levels) if len(each.levels) <= MAX_PANELS else 7 for each in results]
    with rc_context({"text.parse_math": False}):
        figure = Figure(figsize=(11, sum(heights)), layout="constrained")
        parts = figure.subfigures(len(results), squeeze=False, height_ratios=heights)[:, 0]
        for part, result in zip(parts, results, strict=True):
            part.suptitle(result.scenario.source)
            (_panels if len(result.levels) <= MAX_PANELS else _heat_map)(part, result)
        figure.savefig(path, format=path.suffix[1:] or "png", dpi=110)


def _time_unit(result: Result) -> tuple[str, int]:
    duration = result.scenario.duration
    return ("hours", 3600) if duration > 4 * 3600 else ("minutes", 60) if duration > 600 else ("seconds", 1)


def _panels(part: SubFigure, result: Result) -> None:
    unit, per = _time_unit(result)
    column = part.subplots(len(result.levels), sharex=True, squeeze=False)[:, 0]
    panels = dict(zip(result.levels, column, strict=True))
    for name, axes in panels.items():
        _panel(axes, result, name, per)
    for move in result.moves:
        _mark(panels, move, per, labelled=len(result.moves) <= _MAX_LABELLED_MOVES)
    column[-1].set(xlabel=unit, xlim=(0, max(result.scenario.duration, 1) / per))
    areas = {"programs": (_PROGRAMS, 1), "other tenants": (_FOREIGN, 1), "busy": (_BUSY, 0.2), "down": (_DOWN, 0.3)}
    key = [
        *(Patch(color=color, alpha=alpha, label=label) for label, (color, alpha) in areas.items()),
        Line2D([], [], color="black", linestyle="--", linewidth=0.8, label="capacity"),
        *(Line2D([], [], marker=m, color=color, linestyle="", label=label) for label, (m, color) in _MARKS.items()),
    ]
    part.legend(handles=key, loc="outside lower center", ncols=len(key), frameon=False)


def _panel(axes: Axes, result: Result, name: str, per: int) -> None:
    end, capacity = result.scenario.duration, result.scenario.members[name].cpu
    levels = [Level(0, 0, 0, True), *result.levels[name]]
    times, foreign, programs, _ = np.array([*levels, levels[-1]._replace(at_s=end)]).T
    axes.stackplot(times / per, foreign, programs, colors=(_FOREIGN, _PROGRAMS), step="post", linewidth=0)
    axes.axhline(capacity, color="black", linestyle="--", linewidth=0.8)
    for opens, closes, color, alpha in (("busy", "free", _BUSY, 0.2), ("member_down", "member_up", _DOWN, 0.3)):
        for since, until in _spans(result, name, opens, (closes, "member_down")):
            axes.axvspan(since / per, until / per, color=color, alpha=alpha, linewidth=0, zorder=0)
    axes.set(ylabel=f"{name}\n(cores)", ylim=(0, 1.3 * max(capacity, (foreign + programs).max())))


def _spans(result: Result, member: str, opens: str, closes: tuple[str, ...]) -> list[tuple[float, float]]:
    edges: list[float] = []
    for note in result.notes:
        if note.member == member and note.kind in (closes if len(edges) % 2 else (opens,)):
            edges.append(note.time)
    return list(zip(edges[::2], [*edges[1::2], result.scenario.duration], strict=False))


def _mark(panels: dict[str, Axes], move: MoveMade, per: int, *, labelled: bool) -> None:
    end = move.at_s if move.ended_s is None else move.ended_s
    ends = ((move.source, move.at_s, "leaves"), (move.target, end, "move failed" if move.ok is False else "arrives"))
    for member, time, what in ends:
        axes, (marker, color) = panels[member], _MARKS[what]
        across = axes.get_xaxis_transform()
        axes.plot(time / per, 0.88, marker=marker, color=color, markersize=5, transform=across)
        if labelled:
            axes.axvline(time / per, color=color, linewidth=0.5)
            name = move.programs[0] + "+" * (len(move.programs) > 1)
            axes.text(time / per, 0.82, name, transform=across, fontsize=7, rotation=90, ha="right", va="top")


def _heat_map(part: SubFigure, result: Result) -> None:
    (unit, per), end = _time_unit(result), max(result.scenario.duration, 1)
    times, rows = np.linspace(0, end, _COLUMNS), {name: row for row, name in enumerate(result.levels)}
    shares = np.zeros((len(rows), _COLUMNS))
    for name, levels in result.levels.items():
        at, foreign, programs, up = np.array([Level(0, 0, 0, True), *levels]).T
        cores = np.where(up, foreign + programs, np.nan)[at.searchsorted(times, side="right") - 1]
        shares[rows[name]] = cores / result.scenario.members[name].cpu
    axes = part.subplots()
    extent = (0, end / per, len(rows) - 0.5, -0.5)
    # Light colours, so that the marks show.
    colors = ListedColormap(colormaps["Blues"](np.linspace(0, 0.65))).with_extremes(over="#ffbf79", bad=_DOWN)
    image = axes.imshow(shares, aspect="auto", extent=extent, vmin=0, vmax=1, cmap=colors, interpolation="nearest")
    part.colorbar(image, label="share of the member's cores in use (purple: down)", extend="max")
    for what, (marker, color) in _MARKS.items():
        moves = [m for m in result.moves if what == "leaves" or (m.ok is False) == (what == "move failed")]
        members = [rows[m.source if what == "leaves" else m.target] for m in moves]
        axes.scatter([m.at_s / per for m in moves], members, marker=marker, color=color, s=12, label=what)
    named = list(rows)[:: -(-len(rows) // 25)]
    axes.set_yticks([rows[name] for name in named], named)
    axes.set_xlabel(unit)
    part.legend(loc="outside lower center", ncols=len(_MARKS), frameon=False)
