"""The one place where a user's file, TOML or JSON, becomes a table."""

import json
import re
import tomllib

from meshctl.model.errors import BadInput
from meshctl.model.fields import in_source
from meshctl.model.names import shown
from meshctl.model.quantities import format_size

# 10,000 programs of 1.6 KiB each; a usual one takes 200 bytes.
MAX_FILE_BYTES = 16 * 2**20
# The parser's time and memory grow with the square of a dotted key's parts. No file of ours needs more than five.
MAX_KEY_PARTS = 16

_MANY_DOTS = re.compile(rf"(?:\.[^.\n]*+){{{MAX_KEY_PARTS}}}")
# A closing quote is optional, so that a broken file is still read in one pass.
_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"?+|'[^'\n]*+'?+)"""
_TOKEN = re.compile(
    r'''#.*|"""(?:[^"\\]|\\[\s\S]|"(?!""))*+"{0,5}'''
    r"""|'''(?:[^']|'(?!''))*+'{0,5}"""
    rf"|(?P<deep>{_PART}(?:[ \t]*+\.[ \t]*+{_PART}){{{MAX_KEY_PARTS}}})|{_PART}"
)


def read_table(data: bytes, source: str) -> dict[str, object]:
    """`source` names the file in errors. The content tells the format, since TOML never starts with a brace."""
    with in_source(source):
        if len(data) > MAX_FILE_BYTES:
            raise BadInput(f"the file is larger than the limit of {format_size(MAX_FILE_BYTES)}; split it")
        text = _decode(data)
        is_json = text.lstrip().startswith("{") or source.lower().endswith(".json")
        try:
            table = json.loads(text, object_pairs_hook=_without_duplicates) if is_json else read_toml(text)
        except ValueError as error:
            raise BadInput(f"not valid {'JSON' if is_json else 'TOML'}: {error}{_odd_character(text, error)}") from None
        except RecursionError:
            raise BadInput("lists or tables are nested too deeply") from None
        if not isinstance(table, dict):
            raise BadInput(f"expected a JSON object, not {shown(table)}")
        return table


def read_toml(text: str) -> dict[str, object]:
    for token in _TOKEN.finditer(text) if _MANY_DOTS.search(text) else ():
        if token["deep"]:
            line = text.count("\n", 0, token.start()) + 1
            raise BadInput(f"line {line} has a key of more than {MAX_KEY_PARTS} parts, which is the limit")
    return tomllib.loads(text)


def _decode(data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadInput(f"line {line} is not {error.encoding.upper()} text; save the file as UTF-8") from None


def _odd_character(text: str, error: ValueError) -> str:
    """Names a no-break space, curly quote or the like where the parser stopped, since the eye misses those."""
    place = re.search(r"line (\d+),? column (\d+)", str(error))
    if place is None:
        return ""
    character = text.split("\n")[int(place[1]) - 1][int(place[2]) - 1 :][:1]
    return "" if character.isascii() and character.isprintable() else f"; the character there is {character!a}"


def _without_duplicates(pairs: list[tuple[str, object]]) -> dict[str, object]:
    table: dict[str, object] = {}
    for key, value in pairs:
        if key in table:
            raise BadInput(f"the key {shown(key)} is given twice in one object")
        table[key] = value
    return table
