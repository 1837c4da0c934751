"""A file that the command line names."""

import sys

from meshctl.model.errors import BadInput
from meshctl.model.reader import MAX_FILE_BYTES


def read_input(file: str) -> tuple[bytes, str]:
    """Its content, and its name for errors. One byte past the limit is enough for the parser to refuse it."""
    try:
        if file == "-":
            return sys.stdin.buffer.read(MAX_FILE_BYTES + 1), "standard input"
        with open(file, "rb") as opened:
            return opened.read(MAX_FILE_BYTES + 1), file
    except OSError as error:
        raise BadInput(f"{file}: cannot be read: {error.strerror}") from None
