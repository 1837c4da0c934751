"""What others wrote, made harmless to show."""

import re

# Controls, line breaks, the marks that reorder text, and bytes that were not text.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_COLOUR = re.compile(r"\x1b\[[0-9;:]*m")
_RETURNS = re.compile(r"\r+\n?")
_BETWEEN_BLANKS = re.compile(r"[^\n\t]+")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda found: ascii(found[0])[1:-1], text)


def readable(output: str) -> str:
    """Text, tabs and line breaks. A progress bar's returns become line breaks, and other controls escapes."""
    return _BETWEEN_BLANKS.sub(lambda found: inert(found[0]), _RETURNS.sub("\n", _COLOUR.sub("", output)))
