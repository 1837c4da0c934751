"""Reading a program's `env_file`, in the form that shells, systemd and dotenv files share.

Its values are secrets, so no error quotes the file. Only a program that has one causes this module to be loaded.
"""

import contextlib
import os
import re
import stat
from collections.abc import Callable

from meshctl.runtime.keeper.users import Account, rights_of
from meshctl.runtime.keeper.wire import Refused

MAX_BYTES = 128 << 10  # the most that Linux passes in one variable

_SKIPPED = re.compile(r"(?:\s+|[#;].*)*")
_NAME = re.compile(r"(?:export[ \t]+)?([A-Za-z_][A-Za-z0-9_.-]*)[ \t]*=")
_QUOTED = re.compile(r"""[ \t]*(?:'([^']*)'|"((?:[^"\\]|\\[\s\S])*)")[^\S\n]*(?:(?<=\s)#.*)?$""", re.MULTILINE)
_ESCAPE = re.compile(r"\\([\s\S])")
_CURLY_QUOTES = tuple("\u2018\u201a\u201c\u201e")


def read(
    path: str, account: Account | None = None, is_hidden: Callable[[str], bool] = lambda _: False
) -> dict[str, str]:
    """With that account's rights, or a program could be handed a file that its user may not see."""
    try:
        with rights_of(account):
            data = _content(path, is_hidden)
        return {name: os.fsdecode(value.encode()) for name, value in parse(data).items()}
    except (OSError, ValueError) as error:
        as_whom = f" as user {account.pw_name!r}" if account and isinstance(error, PermissionError) else ""
        raise Refused(f"cannot read env_file {path!r}{as_whom}: {getattr(error, 'strerror', None) or error}") from None


def parse(data: bytes) -> dict[str, str]:
    text, variables, at = _decoded(data), {}, 0
    while (at := _past_comments(text, at)) < len(text):
        try:
            if not (name := _NAME.match(text, at)):
                raise ValueError("expected NAME=VALUE")
            variables[name[1]], at = _value(text, name.end())
        except ValueError as error:
            line = text.count("\n", 0, at) + 1
            raise ValueError(f"line {line}: {error}") from None
    return variables


def _decoded(data: bytes) -> str:
    with contextlib.suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return re.sub(r"\r\n?", "\n", data.decode().removeprefix("\ufeff"))
    raise ValueError("it is not UTF-8 text")


def _past_comments(text: str, at: int) -> int:
    skipped = _SKIPPED.match(text, at)
    return skipped.end() if skipped else at


def _value(text: str, at: int) -> tuple[str, int]:
    """The value that begins there, and where its last line ends."""
    if quoted := _QUOTED.match(text, at):
        return quoted[1] if quoted[2] is None else _ESCAPE.sub(_unescaped, quoted[2]), quoted.end()
    rest = text[at:].partition("\n")[0]
    value = re.split(r"\s#", rest, maxsplit=1)[0].strip()
    if value.startswith(("'", '"')):
        raise ValueError("a quote is not closed, or more follows it")
    if value.startswith(_CURLY_QUOTES):
        raise ValueError("the value begins with a curly quote; put it in straight ones")
    if value.endswith("\\"):
        raise ValueError("a backslash does not continue a line; put the value in single quotes")
    return value, at + len(rest)


def _unescaped(escape: re.Match[str]) -> str:
    if escape[1] not in '"\\$`':  # to dotenv `\n` is a line break, and to a shell it is two characters
        raise ValueError('in double quotes a backslash goes only before ", \\, $ and `; use single quotes')
    return escape[1]


def _content(path: str, is_hidden: Callable[[str], bool]) -> bytes:
    # Opening a pipe would block.
    with open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK | os.O_NOCTTY)) as file:
        if is_hidden(os.readlink(f"/proc/self/fd/{file.fileno()}")):
            raise ValueError("this member hides it from guests")
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise ValueError("it is not a regular file")
        data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ValueError(f"it is over the limit of {MAX_BYTES >> 10} KiB")
    return data
