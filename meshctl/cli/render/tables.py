"""Aligned columns that fit the terminal. Nothing is cut short, as a name may have to be typed again."""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate

import click

from meshctl.cli.render.output import has_colour, inert

Cell = str | tuple[str, str | None]  # with a colour, or "bold"
_Row = Sequence[tuple[str, str | None]]

_GAP = 2
_INDENT = 4
_WIDEST_COLUMN = 30
_NARROWEST_REMARK = 24
_MOST_LINES_BESIDE = 2


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """On a terminal the last column wraps, and a long cell breaks its row. Elsewhere a row is always one line."""
    cells = [[_split(cell) for cell in row] for row in ([(each, "bold") for each in headings], *rows)]
    columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else None
    starts, colour = _starts(cells, columns), has_colour()
    print("\n".join(_drawn(_placed(row, starts, columns), colour) for row in cells), flush=True)


def fitted(text: str, indent: str = "  ") -> list[str]:
    """A sentence as lines that fit the terminal."""
    if not sys.stdout.isatty():
        return [text]
    first, *rest = _wrapped(inert(text), shutil.get_terminal_size().columns - len(indent))
    return [first, *(indent + line for line in rest)]


def _split(cell: Cell) -> tuple[str, str | None]:
    return (inert(cell), None) if isinstance(cell, str) else (inert(cell[0]), cell[1])


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len  # late, as Rich would be a fifth of the time that `status` takes

    return cell_len(text)


def _starts(rows: Sequence[_Row], columns: int | None) -> list[int]:
    """Where each column begins. The longest cells are left out of account until the others fit."""
    sizes = []
    for heading, *cells in list(zip(*rows, strict=True))[:-1]:
        least = _width(heading[0])
        sizes.append(sorted({least, *(size for text, _ in cells if least < (size := _width(text)))}))
    while columns and (widest := max((each for each in sizes if each[1:]), key=max, default=None)):
        if widest[-1] <= _WIDEST_COLUMN and sum(each[-1] + _GAP for each in sizes) <= columns + _GAP:
            break
        widest.pop()
    return [0, *accumulate(each[-1] + _GAP for each in sizes)]


def _placed(row: _Row, starts: Sequence[int], columns: int | None) -> Iterator[tuple[int, str, str | None]]:
    """Each piece of text, and the column at which it begins."""
    yield from ((start, text, style) for start, (text, style) in zip(starts, row[:-1], strict=False))
    (remark, style), start = row[-1], starts[-1]
    lines = [remark]
    if columns and _width(remark) > (room := columns - start):
        lines = _wrapped(remark, room)
        if room < _NARROWEST_REMARK or len(lines) > _MOST_LINES_BESIDE:
            start, lines = _INDENT, _wrapped(remark, columns - _INDENT)
    yield from ((start, line, style) for line in lines)


def _wrapped(text: str, room: int) -> list[str]:
    if text.isascii():
        return textwrap.wrap(text, max(room, 1), break_on_hyphens=False) or [""]
    from rich.console import Console
    from rich.text import Text

    return [line.plain.rstrip() for line in Text(text).wrap(Console(), max(room, 2))]


def _drawn(pieces: Iterable[tuple[int, str, str | None]], colour: bool) -> str:
    """A piece whose column has been passed begins a new line."""
    drawn, at = "", 0
    for start, text, style in pieces:
        if text:
            drawn += "\n" + " " * start if at and at >= start else " " * (start - at)
            drawn += _styled(text, style) if colour and style else text
            at = start + _width(text)
    return drawn


def _styled(text: str, style: str) -> str:
    return click.style(text, bold=True) if style == "bold" else click.style(text, fg=style)
