"""Plain lines and JSON. Whatever others wrote passes through `inert`, so that it cannot drive the terminal."""

import io
import json
import os
import sys
from typing import TextIO

import click
import msgspec

from meshctl.wording.text import inert as inert


def prepare_streams() -> None:
    """For a process started with one of them closed, or in a locale that lacks some characters."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, os.fdopen(os.open(os.devnull, os.O_RDWR), mode))
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def is_terminal(stream: TextIO) -> bool:
    return stream.isatty() and os.environ.get("TERM") != "dumb"


def has_colour() -> bool:
    return is_terminal(sys.stdout) and not os.environ.get("NO_COLOR")


def say(text: str = "", colour: str | None = None) -> None:
    print(click.style(inert(text), fg=colour) if colour and has_colour() else inert(text), flush=True)


def say_json(value: object) -> None:
    print(_plain_json(value) or json.dumps(msgspec.to_builtins(value)), flush=True)


def _plain_json(value: object) -> str | None:
    """msgspec is four times as fast, but escapes less, so it serves only if all is printable ASCII."""
    try:
        text = msgspec.json.format(msgspec.json.encode(value), indent=0).decode()
    except UnicodeEncodeError:
        return None
    return text if text.isascii() and text.isprintable() else None


def complain(text: str) -> None:
    print(f"meshctl: {inert(text)}", file=sys.stderr, flush=True)
