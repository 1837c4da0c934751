"""`logs`: a program's output."""

import codecs
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import click

from meshctl.cli.options import client, json_option, store_options
from meshctl.cli.render.output import complain, say_json
from meshctl.wording.text import readable

if TYPE_CHECKING:
    from meshctl.client.logs import Output

# A longer line is broken, where whole lines are needed.
MAX_LINE_BYTES = 1 << 20
_MAX_LINES = 10**9


@click.command()
@click.argument("program")
@click.option("-f", "--follow", is_flag=True, help="Go on printing new output, through moves, restarts and outages.")
@click.option(
    "-n", "--lines", metavar="N", type=click.IntRange(0, _MAX_LINES), help="Only each replica's last N lines."
)
@click.option("--member", metavar="NAME", help="Only what it wrote on this member.")
@json_option
@store_options()
def logs(program: str, follow: bool, lines: int | None, member: str | None, as_json: bool) -> None:
    """Print a program's output, wherever it has run, or that of an array's tasks."""
    show_logs(program, as_json, follow=follow, lines=lines, member=member)


def show_logs(program: str, as_json: bool, **options: Any) -> None:
    write = _Screen().write if sys.stdout.isatty() else _write
    whole = _WholeLines(_show_json if as_json else lambda piece, found: write(_prefixed(piece, found)))

    def show(piece: "Output") -> None:
        if as_json or piece.several:
            whole.take(piece)
        else:
            write(piece.data)

    try:
        client().logs(program, show, warn=complain, **options)
    finally:
        whole.flush()


class _WholeLines:
    def __init__(self, show: Callable[["Output", list[bytes]], None]) -> None:
        self._show = show
        self._unfinished: dict[tuple[str, int], tuple[Output, bytes]] = {}  # by replica

    def take(self, piece: "Output") -> None:
        before, begun = self._unfinished.pop((piece.program, piece.index), (piece, b""))
        if before.epoch != piece.epoch:
            self._show(before, [begun])
            begun = b""
        *lines, rest = (begun + piece.data).split(b"\n")
        if len(rest) > MAX_LINE_BYTES:
            lines.append(rest)
        elif rest:
            self._unfinished[piece.program, piece.index] = piece, rest
        self._show(piece, lines)

    def flush(self) -> None:
        for piece, begun in self._unfinished.values():
            self._show(piece, [begun])


class _Screen:
    def __init__(self) -> None:
        self._decode = codecs.getincrementaldecoder("utf-8")("backslashreplace").decode

    def write(self, data: bytes) -> None:
        print(readable(self._decode(data)), end="", flush=True)


def _write(data: bytes) -> None:
    sys.stdout.buffer.write(data)
    sys.stdout.buffer.flush()


def _prefixed(piece: "Output", lines: list[bytes]) -> bytes:
    prefix = f"{piece.program}:{piece.index} {piece.member} | ".encode()
    return b"".join(prefix + line + b"\n" for line in lines)


def _show_json(piece: "Output", lines: list[bytes]) -> None:
    source = {"program": piece.program, "index": piece.index, "member": piece.member, "epoch": piece.epoch}
    for line in lines:
        say_json(source | {"text": line.decode(errors="backslashreplace")})
