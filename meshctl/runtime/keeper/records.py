"""One file an entry, in the keeper's working directory, from which a later keeper carries on."""

import contextlib
import json
import os
from collections.abc import Iterable
from functools import cache

from meshctl.base.clock import boot_id
from meshctl.runtime.keeper.wire import Message, Refused

FORMAT = 1

_SUFFIX = ".json"
_BOOT_ID = boot_id()


def save(id: str, record: Message, *, durable: bool) -> None:
    """Only what must outlast a reboot needs to be `durable`; no process does."""
    path = _path(id)
    with open(f"{path}.new", "w") as file:
        file.write(json.dumps(record | {"format": FORMAT, "boot_id": _BOOT_ID, "home": _home()}))
        if durable:
            file.flush()
            os.fsync(file.fileno())
    os.replace(f"{path}.new", path)
    if durable:
        folder = os.open(".", os.O_RDONLY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def remove(id: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(_path(id))


def load() -> list[Message]:
    """This boot's entries, and the jobs that ended in earlier ones. Files that belong to neither are removed."""
    loaded = {name: _load(name) for name in os.listdir() if name.endswith(_SUFFIX)}
    kept = {name: record for name, record in loaded.items() if record}
    tokens = tree_tokens(kept.values())
    for name in os.listdir():
        if name.endswith((_SUFFIX, ".new", ".sock", ".end")) and name not in kept and name.split(".")[0] not in tokens:
            os.unlink(name)
    return list(kept.values())


def tree_tokens(records: Iterable[Message]) -> set[str]:
    return {record["tree"]["token"] for record in records if record["tree"]}


def _load(name: str) -> Message | None:
    try:
        with open(name) as file:
            record: Message = json.load(file)
        if record["format"] > FORMAT:
            raise Refused(f"{os.path.abspath(name)} was written by a later meshctl (format {record['format']})")
        # In a copy of the directory, the processes that a record names are the original's.
        is_ours = record["boot_id"] == _BOOT_ID and record.get("home", _home()) == _home()
        remembered = is_ours or record["status"]["state"] in ("done", "failed")
    except (ValueError, KeyError, TypeError):  # cut short by a power failure, so of an earlier boot
        print(f"dropped the unreadable record {name}", flush=True)
        return None
    return record if remembered else None


@cache
def _home() -> list[int]:
    home = os.stat(".")
    return [home.st_dev, home.st_ino]


def _path(id: str) -> str:
    return id.replace("%", "%25").replace("/", "%2F") + _SUFFIX
