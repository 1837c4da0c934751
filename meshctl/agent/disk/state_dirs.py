"""The copies of state on a member's disk. Everything here blocks.

    instances/PROGRAM/INDEX/SLOT/state/       the program's directory
                                /label        its lineage and epoch
                                /verified, sealing, sealed, superseded     marks

A label travels with its state in one rename.
"""

import secrets
from contextlib import suppress

from meshctl.agent.disk.data_dir import MEMBER_FILE
from meshctl.agent.disk.interface import Disk
from meshctl.model.codec import Undecodable, decode, encode
from meshctl.model.copies import CURRENT, INCOMING, Copy, DiskFault, aside_slot, slot_path, state_path
from meshctl.model.frozen import Frozen

UNKNOWN_LINEAGE = "unknown"
UPLOAD = ".upload"
_DISCARDED = ".trash-"


class _Label(Frozen, frozen=True):
    lineage: str
    epoch: int
    move: str | None = None


class StateDirs:
    def __init__(self, disk: Disk, data_dir: str) -> None:
        self.data_dir = data_dir
        self._disk, self._trash = disk, f"{data_dir}/trash"
        self._beside_trash: set[str] = set()  # discarded copies for which the trash had no room

    def state(self, id: str, slot: str = CURRENT) -> str:
        return state_path(self.data_dir, id, slot)

    def ids(self) -> list[str]:
        root, names_in = f"{self.data_dir}/instances", self._disk.names_in
        return [
            f"{name}:{index}" for name in names_in(root) for index in names_in(f"{root}/{name}") if index.isdecimal()
        ]

    def copies(self, id: str) -> dict[str, Copy]:
        slots = self._disk.names_in(self._slot(id, ""))
        self._beside_trash.update(self._slot(id, slot) for slot in slots if slot.startswith(_DISCARDED))
        return {slot: self._read(id, slot) for slot in slots if not slot.startswith(".")}

    def is_intact(self, id: str, slot: str = CURRENT) -> bool:
        return self._disk.is_dir(self.state(id, slot))

    def is_empty(self, id: str) -> bool:
        return not self._disk.names_in(self.state(id))

    def size_of(self, copy: Copy) -> int:
        return self._disk.size_of(self.state(copy.id, copy.slot))

    def fault(self) -> DiskFault | None:
        return self._disk.fault(f"{self.data_dir}/{MEMBER_FILE}")

    def try_writing(self) -> None:
        self._disk.write(path := f"{self.data_dir}/.trial", bytes(4096))
        self._disk.remove(path)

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
        self._disk.make_dirs(incoming)
        self._disk.unmark(f"{incoming}/verified")
        self._label(id, INCOMING, _Label(lineage, epoch, move))

    def stage_empty(self, id: str, user: str | None) -> None:
        self._disk.remove(self.state(id, INCOMING))
        self._disk.make_private_dir(self.state(id, INCOMING), user)
        self._disk.sync(self._slot(id, INCOMING))

    def begin_upload(self, id: str) -> None:
        """Makes the slot to receive an operator's files in. It is no copy until `keep_upload`."""
        self._disk.make_dirs(self._slot(id, UPLOAD))

    def keep_upload(self, id: str, lineage: str) -> None:
        self._label(id, UPLOAD, _Label(lineage, 0))
        self._set_aside(id, UPLOAD)
        self._disk.sync(self._slot(id, ""))

    def drop_upload(self, id: str) -> None:
        self._disk.remove(self._slot(id, UPLOAD))

    def take_in(self, folder: str, copy: Copy) -> None:
        """`folder` holds the `state` of a standby's copy, which becomes one that was set aside."""
        self._disk.write(f"{folder}/label", encode(_Label(copy.lineage, copy.epoch)))
        self._bring(folder, copy.id, self._aside_for(copy))

    def take_as_incoming(self, folder: str, id: str) -> None:
        """`folder` holds a `state` that saves a pre-copy. It is yet to be staged."""
        self._bring(folder, id, INCOMING)

    def mark_verified(self, id: str) -> None:
        self._disk.mark(f"{self._slot(id, INCOMING)}/verified", "yes")

    def install(self, id: str) -> None:
        self._make_current(id, INCOMING)

    def adopt(self, id: str, slot: str, lineage: str, epoch: int) -> None:
        for mark in ("sealing", "sealed", "superseded"):
            self._disk.unmark(f"{self._slot(id, slot)}/{mark}")
        self._label(id, slot, _Label(lineage, epoch))
        if slot != CURRENT:
            self._make_current(id, slot)

    def hand_over(self, id: str, user: str | None, former_user: str | None) -> None:
        self._disk.hand_over(self.state(id), user, former_user)

    def sync(self, id: str) -> None:
        self._disk.sync_tree(self.state(id))

    def seal(self, id: str, move: str) -> None:
        self._disk.mark(f"{self._slot(id, CURRENT)}/sealing", move)

    def keep(self, id: str, move: str) -> None:
        """The mark `sealed` says that the copy is whole, so it follows the data onto the disk."""
        self.supersede(id)
        if self.is_intact(id):
            self.sync(id)
            self._disk.mark(f"{self._slot(id, CURRENT)}/sealed", move)
            self._disk.unmark(f"{self._slot(id, CURRENT)}/sealing")

    def unseal(self, id: str) -> None:
        for mark in ("sealed", "sealing"):
            if self._disk.read_mark(path := f"{self._slot(id, CURRENT)}/{mark}"):
                self._disk.unmark(path)

    def supersede(self, id: str) -> None:
        self._disk.mark(f"{self._slot(id, CURRENT)}/superseded", "yes")

    def discard(self, id: str, slot: str) -> None:
        """Takes an instant; `empty_trash` frees the space."""
        path, name = self._slot(id, slot), secrets.token_hex(8)
        try:
            with suppress(FileExistsError):
                self._disk.make_private_dir(self._trash, None)
            self._disk.rename(path, f"{self._trash}/{name}")
        except OSError:  # a rename within its own directory takes no space
            self._disk.rename(path, hidden := self._slot(id, _DISCARDED + name))
            self._beside_trash.add(hidden)
        self._disk.sync(self._slot(id, ""))
        self._disk.remove_if_empty(self._slot(id, ""))

    def empty_trash(self) -> None:
        for name in self._disk.names_in(self._trash):
            self._disk.remove(f"{self._trash}/{name}")
        for path in sorted(self._beside_trash):
            self._disk.remove(path)
            self._beside_trash.discard(path)

    def _slot(self, id: str, slot: str) -> str:
        return f"{self.data_dir}/{slot_path(id, slot)}".removesuffix("/")

    def _label(self, id: str, slot: str, label: _Label) -> None:
        self._disk.write(f"{self._slot(id, slot)}/label", encode(label))

    def _read(self, id: str, slot: str) -> Copy:
        path, read_mark = self._slot(id, slot), self._disk.read_mark
        try:
            label = decode(_Label, self._disk.read(f"{path}/label") or b"", f"{path}/label")
        except Undecodable:
            label = _Label(UNKNOWN_LINEAGE, 0)
        sealed_for = read_mark(f"{path}/sealed")
        return Copy(
            id,
            slot,
            label.lineage,
            label.epoch,
            label.move,
            verified=bool(read_mark(f"{path}/verified")),
            sealed_for=sealed_for,
            superseded=bool(read_mark(f"{path}/superseded")),
            intact=self.is_intact(id, slot),
            sealing=read_mark(f"{path}/sealing"),
            taken_at=self._disk.marked_at(f"{path}/sealed") if sealed_for else None,
        )

    def _make_current(self, id: str, slot: str) -> None:
        if self._has(id, CURRENT):
            self._set_aside(id, CURRENT)
        self._disk.rename(self._slot(id, slot), self._slot(id, CURRENT))
        self._disk.sync(self._slot(id, ""))

    def _set_aside(self, id: str, slot: str) -> None:
        self._disk.rename(self._slot(id, slot), self._slot(id, self._aside_for(self._read(id, slot))))

    def _aside_for(self, copy: Copy) -> str:
        aside = aside_slot(copy)
        return f"{aside}-{secrets.token_hex(4)}" if self._has(copy.id, aside) else aside

    def _bring(self, folder: str, id: str, slot: str) -> None:
        self._disk.make_dirs(self._slot(id, ""))
        self._disk.rename(folder, self._slot(id, slot))
        self._disk.sync(self._slot(id, ""))
        self._disk.sync(folder.rpartition("/")[0])

    def _has(self, id: str, slot: str) -> bool:
        return slot in self._disk.names_in(self._slot(id, ""))
