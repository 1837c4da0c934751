"""Aligned columns that fit the terminal. Cells are never read as markup.

Rich is imported only for a terminal, as it is a fifth of the time that `status` takes.
"""

import sys
from collections.abc import Iterable, Sequence

from meshctl.cli.output import has_colour, inert

Cell = str | tuple[str, str | None]  # with a style
_Row = Sequence[tuple[str, str]]

_GAP = 2
_NARROWEST_REMARK = 16


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Cell]]) -> None:
    """The last column wraps, on a terminal. Nothing is cut short, as a name may have to be typed again."""
    cells = [[_split(cell) for cell in row] for row in ([(each, "bold") for each in headings], *rows)]
    widths = [max(_width(row[column][0]) for row in cells) + _GAP for column in range(len(headings) - 1)]
    padded = [_padded(row, widths) for row in cells]
    if sys.stdout.isatty():
        print(_for_terminal(padded, sum(widths)), end="", flush=True)
    else:
        print("\n".join("".join(text for text, _ in row).rstrip() for row in padded), flush=True)


def _split(cell: Cell) -> tuple[str, str]:
    text, style = (cell, None) if isinstance(cell, str) else cell
    return inert(text), style or ""


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def _padded(row: _Row, widths: Sequence[int]) -> _Row:
    aligned = zip(row[:-1], widths, strict=True)
    return [*((text + " " * (width - _width(text)), style) for (text, style), width in aligned), row[-1]]


def _for_terminal(rows: Iterable[_Row], remark_column: int) -> str:
    from rich.console import Console
    from rich.text import Text

    console = Console(color_system="standard" if has_colour() else None, force_terminal=True)
    columns = console.width
    with console.capture() as captured:
        for row in rows:
            line, remark, indent = Text.assemble(*row[:-1]), Text(*row[-1]), remark_column
            if remark and columns - indent < min(_NARROWEST_REMARK, remark.cell_len):
                line.rstrip()
                indent = 2 * _GAP
                line.append("\n" + " " * indent)
            line.append(Text("\n" + " " * indent).join(remark.wrap(console, max(columns - indent, _NARROWEST_REMARK))))
            line.rstrip()
            console.print(line, soft_wrap=True)
    return captured.get()
