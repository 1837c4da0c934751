"""Aligned columns that fit the terminal. Cells are never read as markup."""

import shutil
import sys
from collections.abc import Iterable, Sequence

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from meshctl.cli.output import has_colour, inert

Cell = str | tuple[str, str | None]  # with a style

_GAP = 2
_NARROWEST_REMARK = 24


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """The last column wraps, on a terminal. Nothing is cut short, as a name may have to be typed again."""
    cells = [[_split(cell) for cell in row] for row in ([(each, "bold") for each in headings], *rows)]
    widths = [max(cell_len(row[column][0]) for row in cells) + _GAP for column in range(len(headings) - 1)]
    if not sys.stdout.isatty():  # laying out 10,000 styled rows would take seconds
        lines = ("".join(text + " " * pad for (text, _), pad in _padded(row, widths)).rstrip() for row in cells)
        print("\n".join(lines), flush=True)
        return
    console = Console(color_system="standard" if has_colour() else None, force_terminal=True)
    with console.capture() as captured:
        for row in cells:
            console.print(_line(console, row, widths), soft_wrap=True)
    print(captured.get(), end="", flush=True)


def _split(cell: Cell) -> tuple[str, str]:
    text, style = (cell, None) if isinstance(cell, str) else cell
    return inert(text), style or ""


def _padded(row: Sequence[tuple[str, str]], widths: Sequence[int]) -> list[tuple[tuple[str, str], int]]:
    return [(cell, max(width - cell_len(cell[0]), 0)) for cell, width in zip(row, [*widths, 0], strict=True)]


def _line(console: Console, row: Sequence[tuple[str, str]], widths: Sequence[int]) -> Text:
    line = Text.assemble(*(part for cell, pad in _padded(row, widths)[:-1] for part in (cell, " " * pad)))
    remark, indent, columns = Text(*row[-1]), sum(widths), shutil.get_terminal_size().columns
    if columns - indent < min(_NARROWEST_REMARK, remark.cell_len):
        line.rstrip()
        indent = 2 * _GAP
        line.append("\n" + " " * indent)
    line.append(Text("\n" + " " * indent).join(remark.wrap(console, max(columns - indent, _NARROWEST_REMARK))))
    line.rstrip()
    return line
