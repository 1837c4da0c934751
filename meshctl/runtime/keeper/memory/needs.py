"""What a member must have for a checkpoint to be resumed there: the CPU features, the account and the outside files."""

import contextlib
import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator

from meshctl.runtime.keeper import procs
from meshctl.runtime.keeper.mounts import is_under
from meshctl.runtime.keeper.users import account_of, groups_of
from meshctl.runtime.keeper.wire import Message, Refused

# Of the flags of an x86 CPU, those that name instructions which a program may have chosen to use.
_INSTRUCTIONS = re.compile(
    r"(s?sse|avx|amx|fma|bmi|xsave(c|opt)?$|movdir).*|v?aes|v?pclmulqdq|sha_ni|pni|popcnt|abm|adx|f16c|gfni|movbe"
    r"|rdrand|rdseed|rdtscp|rtm|fsgsbase|cx16|xop|serialize|waitpkg"
)
_HARMLESS_DEVICES = tuple(f"/dev/{name}" for name in ("null", "zero", "full", "random", "urandom"))
_MOST_HASHED_BYTES = 64 << 20  # of a file that is not code; a larger one is known by its size
_ANY_CONTENT = ""

_digests: dict[tuple[int, ...], str] = {}


def cpu_features() -> tuple[str, ...]:
    line = re.search(r"^(flags|[Ff]eatures)\s*:(.*)", procs.read("/proc/cpuinfo").decode(), re.MULTILINE)
    flags = line[2].split() if line else []
    return tuple(sorted(filter(_INSTRUCTIONS.fullmatch, flags) if line and line[1] == "flags" else flags))


def why_cpu_differs(needed: Iterable[str], present: Iterable[str]) -> str | None:
    lacking = sorted(set(needed).difference(present))
    return f"the CPU lacks {', '.join(lacking[:6])}, which it may be using" if lacking else None


def needs_of(pids: Iterable[int], user: str | None, state_path: str, *, is_last: bool) -> Message:
    """Of processes that stand still. Raises Refused if they have a device in use."""
    files: dict[str, str] = {}
    for path, is_code, is_written in sorted({each for pid in pids for each in _files_in_use(pid)}):
        with contextlib.suppress(FileNotFoundError):  # one that was deleted becomes part of the checkpoint
            mode = os.stat(path).st_mode
            if (stat.S_ISCHR(mode) or stat.S_ISBLK(mode)) and path not in _HARMLESS_DEVICES:
                raise Refused(f"it has the device {path} open")
            if stat.S_ISREG(mode) and not is_under(path, [state_path, "/proc", "/sys"]):
                files[path] = _ANY_CONTENT if is_written and not is_last else _content(path, is_code)
    return {"arch": os.uname().machine, "cpu": cpu_features(), "ids": _ids(user), "files": files}


def why_unmet(needs: Message, user: str | None, find: Callable[[str], str] = str) -> str | None:
    """`find` says where the caller has what the program sees at a path."""
    if needs["arch"] != os.uname().machine:
        return f"it runs on {needs['arch']}, and this is {os.uname().machine}"
    if needs["ids"] != (ids := _ids(user)):
        return f"it runs with the user and group ids {needs['ids']}, and here {user or 'root'!r} has {ids}"
    for path, content in needs["files"].items():
        if not os.path.isfile(here := find(path)) or os.path.realpath(here) != here:
            return f"it uses {path}, which is not here"
        if content != _ANY_CONTENT and content != _content(here, not content.isdecimal()):
            return f"it uses {path}, which differs here"
    return why_cpu_differs(needs["cpu"], cpu_features())


def _ids(user: str | None) -> list[int]:
    account = account_of(user)
    return [account.pw_uid, *sorted(groups_of(account))] if account else [os.geteuid()]


def _files_in_use(pid: int) -> Iterator[tuple[str, bool, bool]]:
    """Each with whether it is run, and whether it is written."""
    for row in (line.split(None, 5) for line in os.fsdecode(procs.read(f"/proc/{pid}/maps")).splitlines()):
        if row[-1].startswith("/"):
            yield row[-1], "x" in row[1], row[1] == "rw-s"
    for entry in os.scandir(f"/proc/{pid}/fd"):
        if (path := os.readlink(entry.path)).startswith("/"):
            yield path, False, bool(entry.stat(follow_symlinks=False).st_mode & stat.S_IWUSR)


def _content(path: str, is_code: bool) -> str:
    import hashlib

    found = os.stat(path)
    if found.st_size > _MOST_HASHED_BYTES and not is_code:
        return str(found.st_size)
    if (key := (found.st_dev, found.st_ino, found.st_size, found.st_ctime_ns)) not in _digests:
        with open(path, "rb") as file:
            _digests[key] = "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()
    return _digests[key]
