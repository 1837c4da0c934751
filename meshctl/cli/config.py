"""Finding and reading config files. With none there, this costs a few failed `open` calls."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from meshctl.model.errors import BadInput
from meshctl.model.fields import Check, at, boolean, in_source, name_of, record, table, word

SYSTEM_FILE = Path("/etc/meshctl/config.toml")
VARIABLE = "MESHCTL_CONFIG"
PATH_KEYS = ("ca", "cert", "key", "password_file")


class ConfigFile(NamedTuple):
    path: Path
    store: dict[str, Any]
    agent: dict[str, object]  # only the agent's commands check it: its users and cores need not exist for others


class Config(NamedTuple):
    files: list[ConfigFile]  # a later one wins
    chosen: bool  # by `--config` or the variable
    forbidden: list[Path]  # usual files that this user may not read


def user_config_dir() -> Path:
    home = os.environ.get("XDG_CONFIG_HOME", "")
    return Path(home if os.path.isabs(home) else os.path.expanduser("~/.config"))


def load(named: Sequence[str], *, with_admins: bool = False) -> Config:
    """An empty name stands for no file. `with_admins` also reads the one that `init` puts beside a member's."""
    if not named and VARIABLE in os.environ:
        named = [os.environ[VARIABLE]]
    config = Config([], bool(named), [])
    usual = [SYSTEM_FILE, user_config_dir() / "meshctl" / "config.toml"]
    usual = [each for path in usual for each in (path, *[path.parent / "admin" / path.name] * with_admins)]
    for path in [absolute(name) for name in named if name] if named else usual:
        try:
            config.files.append(_read(path))
        except OSError as error:
            if named or not isinstance(error, PermissionError | FileNotFoundError | NotADirectoryError):
                raise BadInput(f"cannot read the config file {path}: {error.strerror}") from None
            # After `su`, the home may be another user's, with nothing of ours in it.
            if isinstance(error, PermissionError) and (path == SYSTEM_FILE or os.path.exists(path)):
                config.forbidden.append(path)
    return config


def absolute(path: str, base: Path | None = None) -> Path:
    return ((base or Path()) / os.path.expanduser(path)).absolute()


def checked(values: object, checks: Mapping[str, Check[object]]) -> dict[str, Any]:
    """A key may be written as its option is, with `-` for `_`."""
    keys: dict[str, object] = {}
    for key, value in table(values).items():
        if (plain := key.replace("-", "_")) in keys:
            with at(key):
                raise BadInput("this key is given twice")
        keys[plain] = value
    return record(keys, checks)


def _read(path: Path) -> ConfigFile:
    with path.open("rb") as file:
        from meshctl.model.reader import MAX_FILE_BYTES, read_table

        values = read_table(file.read(MAX_FILE_BYTES + 1), str(path))
    with in_source(str(path)):
        if "password" in values:
            raise BadInput("password: put it in a file of its own, and name that with password_file")
        store = checked(values, _checks(lambda value: str(absolute(word(value), path.parent))))
    return ConfigFile(path, store, store.pop("agent", {}))


def _checks(as_path: Callable[[object], str]) -> dict[str, Check[object]]:
    paths = dict.fromkeys(PATH_KEYS, as_path)
    return {"store": word, "mesh": name_of("mesh"), **paths, "user": word, "insecure": boolean, "agent": table}
