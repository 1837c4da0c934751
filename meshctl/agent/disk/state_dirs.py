"""The copies of state on a member's disk. Everything here blocks.

    instances/PROGRAM/INDEX/SLOT/state/       the program's directory
                                /label        its lineage and epoch
                                /verified, sealed, superseded     marks

A label travels with its state in one rename. Marks are symbolic links: they appear whole, and taking one off needs
no free space, so a full disk cannot keep a sealed program from starting again.
"""

import os
import pwd
import secrets
import shutil
from contextlib import suppress
from pathlib import Path

from meshctl.agent.disk.data_dir import PASSABLE
from meshctl.base.files import make_directories, sync_directory, write_durably
from meshctl.model.codec import Undecodable, decode, encode
from meshctl.model.copies import CURRENT, INCOMING, Copy, aside_slot, slot_path
from meshctl.model.frozen import Frozen
from meshctl.transfer.tree import remove_tree

UNKNOWN_LINEAGE = "unknown"
_UPLOAD = ".upload"


class _Label(Frozen, frozen=True):
    lineage: str
    epoch: int
    move: str | None = None


class StateDirs:
    def __init__(self, data_dir: Path) -> None:
        self._data_dir = data_dir
        self._trash = data_dir / "trash"

    def state(self, id: str, slot: str = CURRENT) -> Path:
        return self._slot(id, slot) / "state"

    def ids(self) -> list[str]:
        found = (self._data_dir / "instances").glob("*/*")
        return [f"{path.parent.name}:{path.name}" for path in found if path.name.isdecimal()]

    def copies(self, id: str) -> dict[str, Copy]:
        try:
            slots = [slot for slot in os.listdir(self._slot(id, "")) if not slot.startswith(".")]
        except FileNotFoundError:
            return {}
        return {slot: self._read(id, slot) for slot in slots}

    def sealed_at(self, copy: Copy) -> float:
        return os.lstat(self._slot(copy.id, copy.slot) / "sealed").st_mtime

    def create(self, id: str, lineage: str, epoch: int, user: str | None) -> None:
        self.stage(id, lineage, epoch, None)
        self.stage_empty(id, user)
        self.install(id)

    def stage(self, id: str, lineage: str, epoch: int, move: str | None) -> None:
        """What an earlier pre-copy left stays, and saves sending it again."""
        staged = self.copies(id).get(INCOMING)
        if staged and (staged.lineage, staged.epoch, staged.move, staged.verified) == (lineage, epoch, move, False):
            return
        if staged and staged.verified and (staged.lineage != lineage or staged.epoch > epoch):
            self._set_aside(id, INCOMING)  # the document does not know it
        incoming = self._slot(id, INCOMING)
        make_directories(incoming, PASSABLE)
        self._unmark(incoming, "verified")
        write_durably(incoming / "label", encode(_Label(lineage, epoch, move)))

    def stage_empty(self, id: str, user: str | None) -> None:
        state = self.state(id, INCOMING)
        remove_tree(state)
        state.mkdir(0o700)
        # Without such a user the program cannot start either, and that says why.
        with suppress(KeyError, PermissionError):
            if user is not None:
                shutil.chown(state, user, pwd.getpwnam(user).pw_gid)
        sync_directory(state.parent)

    def begin_upload(self, id: str) -> Path:
        """A directory to receive an operator's files in. It is no copy until `keep_upload`."""
        make_directories(self._slot(id, _UPLOAD), PASSABLE)
        return self.state(id, _UPLOAD)

    def keep_upload(self, id: str, lineage: str) -> None:
        write_durably(self._slot(id, _UPLOAD) / "label", encode(_Label(lineage, 0)))
        self._set_aside(id, _UPLOAD)
        sync_directory(self._slot(id, ""))

    def drop_upload(self, id: str) -> None:
        remove_tree(self._slot(id, _UPLOAD))

    def mark_verified(self, id: str) -> None:
        self._mark(self._slot(id, INCOMING), "verified", "yes")

    def install(self, id: str) -> None:
        self._make_current(id, INCOMING)

    def adopt(self, id: str, slot: str, lineage: str, epoch: int) -> None:
        path = self._slot(id, slot)
        self._unmark(path, "sealed", "superseded")
        write_durably(path / "label", encode(_Label(lineage, epoch)))
        if slot != CURRENT:
            self._make_current(id, slot)

    def seal(self, id: str, move: str) -> None:
        self._mark(self._slot(id, CURRENT), "sealed", move)

    def unseal(self, id: str) -> None:
        self._unmark(self._slot(id, CURRENT), "sealed")

    def supersede(self, id: str) -> None:
        self._mark(self._slot(id, CURRENT), "superseded", "yes")

    def discard(self, id: str, slot: str) -> None:
        """Takes an instant; `empty_trash` frees the space."""
        path = self._slot(id, slot)
        self._trash.mkdir(0o700, exist_ok=True)
        path.rename(self._trash / secrets.token_hex(8))
        sync_directory(path.parent)
        with suppress(OSError):  # it has other slots
            path.parent.rmdir()

    def empty_trash(self) -> None:
        for path in self._trash.glob("*"):
            remove_tree(path)

    def _slot(self, id: str, slot: str) -> Path:
        return self._data_dir / slot_path(id, slot)

    def _read(self, id: str, slot: str) -> Copy:
        path = self._slot(id, slot)
        try:
            label = decode(_Label, (path / "label").read_bytes(), str(path / "label"))
        except (FileNotFoundError, NotADirectoryError, Undecodable):
            label = _Label(UNKNOWN_LINEAGE, 0)
        verified, sealed_for, superseded = (_read_mark(path / mark) for mark in ("verified", "sealed", "superseded"))
        intact = (path / "state").is_dir()
        return Copy(
            id, slot, label.lineage, label.epoch, label.move, bool(verified), sealed_for, bool(superseded), intact
        )

    def _make_current(self, id: str, slot: str) -> None:
        current = self._slot(id, CURRENT)
        if current.exists():
            self._set_aside(id, CURRENT)
        self._slot(id, slot).rename(current)
        sync_directory(current.parent)

    def _set_aside(self, id: str, slot: str) -> None:
        aside = self._slot(id, aside_slot(self._read(id, slot)))
        if aside.exists():
            aside = aside.with_name(f"{aside.name}-{secrets.token_hex(4)}")
        self._slot(id, slot).rename(aside)

    def _mark(self, slot: Path, name: str, value: str) -> None:
        (slot / name).unlink(missing_ok=True)
        (slot / name).symlink_to(value)
        sync_directory(slot)

    def _unmark(self, slot: Path, *names: str) -> None:
        for name in names:
            (slot / name).unlink(missing_ok=True)
        sync_directory(slot)


def _read_mark(path: Path) -> str | None:
    try:
        return os.readlink(path)
    except (FileNotFoundError, NotADirectoryError):
        return None
