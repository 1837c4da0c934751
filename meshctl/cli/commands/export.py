"""`export`."""

import re
import sys
import tomllib

import click

from meshctl.cli.options import client, json_option, store_options
from meshctl.cli.render.output import inert, say_json


@click.command()
@json_option
@store_options()
def export(as_json: bool) -> None:
    """Print the policy and the programs as a mesh file.

    It holds the values of `env`.
    """
    text = client().export()
    if as_json:
        say_json(tomllib.loads(text))
        return
    sys.stdout.buffer.write(re.sub(r"[^\n -~]", _spelt_out, text).encode())  # TOML is UTF-8 in any locale
    sys.stdout.flush()


def _spelt_out(found: re.Match[str]) -> str:
    """What could drive a terminal becomes a TOML escape. It can stand only in a string."""
    return found[0] if inert(found[0]) == found[0] else f"\\u{ord(found[0]):04x}"
