"""One file an entry, in the keeper's working directory, from which a later keeper carries on."""

import contextlib
import json
import os
from collections.abc import Iterable
from functools import cache

from meshctl.base.clock import boot_id
from meshctl.runtime.keeper import files
from meshctl.runtime.keeper.wire import Message, Refused

FORMAT = 1

_SUFFIX = ".json"
_BOOT_ID = boot_id()


def save(id: str, record: Message, *, durable: bool) -> None:
    """Only what must outlast a reboot needs to be `durable`; no process does."""
    files.write(
        _path(id), json.dumps(record | {"format": FORMAT, "boot_id": _BOOT_ID, "home": _home()}), durable=durable
    )


def remove(id: str) -> None:
    files.remove(_path(id))


def load() -> list[Message]:
    """This boot's entries, and the jobs that ended in earlier ones. Files that belong to neither are removed."""
    loaded = {name: _load(name) for name in sorted(files.names()) if name.endswith(_SUFFIX)}
    kept = {name: record for name, record in loaded.items() if record}
    tokens = tree_tokens(kept.values())
    for name in files.names():
        is_ours = name.endswith((_SUFFIX, ".new", ".sock", ".end", ".id"))
        if is_ours and name not in kept and name.split(".")[0] not in tokens:
            files.remove(name)
    return list(kept.values())


def tree_tokens(records: Iterable[Message]) -> set[str]:
    return {record["tree"]["token"] for record in records if record["tree"]}


def _load(name: str) -> Message | None:
    try:
        with open(files.find(name)) as file:
            if not (text := file.read()):  # it stands for one that could not be removed
                return None
        record: Message = json.loads(text)
        if record["format"] > FORMAT:
            raise Refused(f"{os.path.abspath(name)} was written by a later meshctl (format {record['format']})")
        # In a copy of the directory, the processes that a record names are the original's.
        is_ours = record["boot_id"] == _BOOT_ID and record.get("home", _home()) == _home()
        remembered = is_ours or record["status"]["state"] in ("done", "failed")
    except (ValueError, KeyError, TypeError):  # cut short by a power failure, so of an earlier boot
        with contextlib.suppress(OSError):
            os.write(1, f"dropped the unreadable record {name}\n".encode())
        return None
    return record if remembered else None


@cache
def _home() -> list[int]:
    home = os.stat(".")
    return [home.st_dev, home.st_ino]


def _path(id: str) -> str:
    return id.replace("%", "%25").replace("/", "%2F") + _SUFFIX
