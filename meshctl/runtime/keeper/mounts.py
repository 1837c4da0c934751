"""A program's own view of the files: its state at `state_path`, and nothing of what the member hides."""

import contextlib
import os
import stat
from collections.abc import Iterable

from meshctl.runtime.keeper import linux, procs
from meshctl.runtime.keeper.cgroups import write
from meshctl.runtime.keeper.users import Account, rights_of
from meshctl.runtime.keeper.wire import Message, step

_NO_SPECIAL_FILES = linux.MS_NOSUID | linux.MS_NODEV


def state_dir_of(launch: Message) -> str | None:
    """Where the member has the state."""
    path: str | None = launch.get("state_dir") or launch["env"].get("MESH_STATE_DIR")
    return path


def is_under(path: str, folders: Iterable[str]) -> bool:
    return any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for folder in folders)


def on_member(launch: Message, path: str) -> str:
    """Where the member has what the program sees at that path."""
    seen_at = launch.get("state_path")
    return launch["state_dir"] + path.removeprefix(seen_at) if seen_at and is_under(path, [seen_at]) else path


def is_hidden(launch: Message, real_path: str) -> bool:
    own = [os.path.realpath(folder) for folder in (state_dir_of(launch), launch.get("setup_dir")) if folder]
    return is_under(real_path, map(os.path.realpath, launch.get("hide", ()))) and not is_under(real_path, own)


def are_wanted(launch: Message) -> bool:
    return bool(launch.get("state_path") or launch.get("hide"))


def enter(launch: Message, account: Account | None, *, locked: bool = True) -> None:
    """In a new process that has yet to change its user. Only one that is not root and has its own /proc is held
    without `locked`."""
    is_root, hidden, state = os.geteuid() == 0, launch.get("hide", ()), state_dir_of(launch)
    with step("make a mount namespace" if is_root else "make a user namespace, which an agent that is not root needs"):
        _enter_mount_namespace(is_root)
    # Before anything covers them. A mount can be made only from a descriptor of the same namespace.
    own = {"state": (_handle(state), os.path.realpath(launch["env"].get("MESH_STATE_DIR", "/")))} if state else {}
    if setup_dir := launch.get("setup_dir"):
        own["setup"] = _handle(setup_dir), os.path.realpath(launch.get("setup_path") or setup_dir)
    stand_ins: list[int] = []
    for path in sorted(map(os.path.realpath, hidden)):
        with step(f"hide {path!r}"):
            stand_ins += _hide(path)
    for what, (source, seen_at) in own.items():
        with step(f"mount its {what} at {seen_at!r}"):
            stand_ins += _make_mount_point(seen_at, account, stand_ins)
            linux.mount(_path_of(source), seen_at, linux.MS_BIND | linux.MS_REC)
    with step("set up its mounts"):
        for each in stand_ins:  # or what a program wrote there would vanish without a word
            linux.mount("", _path_of(each), linux.MS_REMOUNT | linux.MS_RDONLY | _NO_SPECIAL_FILES)
        if account:  # it chose what lies where, and could mislead a set-uid program
            linux.gain_no_privileges()
    if hidden and is_root and locked:
        with step("make a user namespace, which hiding needs"):
            _lock_mounts()


def _enter_mount_namespace(is_root: bool) -> None:
    uid, gid = os.geteuid(), os.getegid()
    linux.unshare(linux.CLONE_NEWNS | (0 if is_root else linux.CLONE_NEWUSER))
    if not is_root:
        for file, text in (("setgroups", "deny"), ("uid_map", f"{uid} {uid} 1"), ("gid_map", f"{gid} {gid} 1")):
            write(f"/proc/self/{file}", text)
    linux.mount("", "/", linux.MS_SLAVE | linux.MS_REC)  # the member's later mounts show here, and ours nowhere


def _lock_mounts() -> None:
    """From a user namespace of its own, it can neither undo them nor reach another process's files through /proc.

    Every id keeps its number. Only a process outside the namespace may say so.
    """
    maps = {name: _unchanged(procs.read(f"/proc/self/{name}")) for name in ("uid_map", "gid_map")}
    (wait, go), inside = os.pipe(), os.getpid()

    def write_maps() -> None:
        os.read(wait, 1)
        for name, text in maps.items():
            write(f"/proc/{inside}/{name}", text)

    helper = linux.fork_to(write_maps, [wait])
    linux.unshare(linux.CLONE_NEWUSER)
    os.close(go)
    if os.waitpid(helper, 0)[1]:
        raise OSError("its ids cannot be mapped")


def _unchanged(id_map: bytes) -> str:
    return "".join(f"{first} {first} {count}\n" for first, _, count in map(str.split, id_map.decode().splitlines()))


def _hide(path: str) -> list[int]:
    if os.path.isdir(path):
        return [_cover(path, 0o755)]
    with contextlib.suppress(FileNotFoundError, PermissionError):  # the program cannot see it either
        linux.mount(os.devnull, path, linux.MS_BIND)
    return []


def _make_mount_point(path: str, account: Account | None, stand_ins: list[int]) -> list[int]:
    """On the member itself only where the program's user may make it. Returns any new stand-in."""
    ancestor, made = path, []
    while not os.path.lexists(ancestor):
        ancestor = os.path.dirname(ancestor)
    if ancestor == path:
        return []
    umask = os.umask(0o022)
    try:
        if os.stat(ancestor).st_dev not in {os.fstat(each).st_dev for each in stand_ins}:
            with contextlib.suppress(OSError), rights_of(account):
                os.makedirs(path, exist_ok=True)
                return []
            made = [_mirror(ancestor)]
        os.makedirs(path, exist_ok=True)
    finally:
        os.umask(umask)
    return made


def _mirror(folder: str) -> int:
    """Covers the folder with one in memory that has the same entries, and can take one more."""
    original = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    entries, found = list(os.scandir(original)), os.fstat(original)
    mirror = _cover(folder, stat.S_IMODE(found.st_mode))
    if os.geteuid() == 0:
        os.chown(_path_of(mirror), found.st_uid, found.st_gid)
    for entry in entries:
        source, copy = f"{_path_of(original)}/{entry.name}", f"{_path_of(mirror)}/{entry.name}"
        with contextlib.suppress(FileNotFoundError, PermissionError):
            if entry.is_symlink():
                os.symlink(os.readlink(source), copy)
            else:
                (os.mkdir if entry.is_dir() else os.mknod)(copy, 0)
                linux.mount(source, copy, linux.MS_BIND | linux.MS_REC)
    if folder == "/":
        os.chroot(_path_of(mirror))
    return mirror


def _cover(folder: str, mode: int) -> int:
    """With an empty one in memory."""
    linux.mount("tmpfs", folder, _NO_SPECIAL_FILES, "tmpfs", f"mode={mode:o}")
    return _handle("/.." if folder == "/" else folder)  # "/" itself still names what is underneath


def _handle(folder: str) -> int:
    return os.open(folder, os.O_PATH | os.O_DIRECTORY)


def _path_of(handle: int) -> str:
    return f"/proc/self/fd/{handle}"
