"""A program's checkpoint. It lies in the state directory, so every copy of the state has the one that belongs to it.

    .meshctl-memory/run      a run of this generation has begun, and has not come to an end of its own
                   /base/    CRIU's files
                   /top/     a later set of them, without the pages that `base` has
                   /needs    see needs.py
                   /whole    the program has not run since, and all is on the disk

Only a whole checkpoint is resumed, and it ceases to be whole before the program runs again. So `run` without `whole`
means that the program runs, or else that its memory is lost.
"""

import contextlib
import json
import os
import stat
from collections.abc import Iterator

from meshctl.base.reserved import CHECKPOINT
from meshctl.base.tree_sync import sync_tree
from meshctl.runtime.keeper.memory import pages
from meshctl.runtime.keeper.wire import Message, Refused

FORMAT = 1
WHOLE = "whole"
SPENT = "spent"  # what `whole` is renamed to, at the last moment at which a restore can be called off


class Checkpoint:
    def __init__(self, state: str, folder: str | None = None) -> None:
        self.state, self.folder = state, folder or f"{state}/{CHECKPOINT}"

    @classmethod
    def held_open(cls, state_dir: str) -> "Checkpoint":
        """By descriptors, as the program's user can rename what is in its state. What it owns is not believed."""
        state = os.open(state_dir, os.O_RDONLY | os.O_DIRECTORY)
        path = f"/proc/self/fd/{state}/{CHECKPOINT}"
        if os.path.lexists(path) and not _is_ours(os.lstat(path)):
            _remove(path)
        with contextlib.suppress(FileExistsError):
            os.mkdir(path, 0o700)
        folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        if not _is_ours(os.fstat(folder)):
            raise Refused(f"{CHECKPOINT} in its state does not belong to the agent alone")
        return cls(f"/proc/self/fd/{state}/.", f"/proc/self/fd/{folder}/.")

    @property
    def descriptors(self) -> list[int]:
        return [int(path.split("/")[-2]) for path in (self.state, self.folder)]

    @property
    def is_whole(self) -> bool:
        return self._has(WHOLE)

    @property
    def has_begun(self) -> bool:
        return self._has("run")

    @property
    def newest(self) -> str:
        return f"{self.folder}/{'top' if self._has('top') else 'base'}"

    def read(self, name: str) -> Message | None:
        try:
            with open(f"{self.folder}/{name}") as file:
                content: Message = json.load(file)
        except FileNotFoundError:
            return None
        if content["format"] > FORMAT:
            raise Refused(f"its checkpoint was written by a later meshctl (format {content['format']})")
        return content

    def write(self, name: str, content: Message) -> None:
        with open(draft := f"{self.folder}/draft", "w") as file:
            json.dump(content | {"format": FORMAT}, file)
            file.flush()
            os.fsync(file.fileno())
        os.rename(draft, f"{self.folder}/{name}")
        self._sync_folder()

    @contextlib.contextmanager
    def taking(self, *, in_full: bool) -> Iterator[str]:
        """Gives the directory to dump into. If that fails, the earlier files stay."""
        new, base = f"{self.folder}/new", f"{self.folder}/base"
        _remove(new)
        os.mkdir(new, 0o700)
        try:
            yield new
            _remove(f"{self.folder}/top")
            if not (in_full or self._has("new/parent")) and self._has("base") and pages.leave_out(new, base):
                os.symlink("../base", f"{new}/parent")
            if self._has("new/parent"):
                os.rename(new, f"{self.folder}/top")
            else:
                _remove(base)
                os.rename(new, base)
        finally:
            _remove(new)

    def mark_whole(self, facts: Message) -> None:
        """Nothing of the program may have run since the dump."""
        sync_tree(self.state)
        self.write(WHOLE, facts | {"files": self.digest_of_files()})

    def unmark(self) -> None:
        if self.is_whole:
            os.unlink(f"{self.folder}/{WHOLE}")
            self._sync_folder()

    def take_back(self) -> None:
        """After a restore that failed before the program ran."""
        if self._has(SPENT):
            os.rename(f"{self.folder}/{SPENT}", f"{self.folder}/{WHOLE}")
            self._sync_folder()

    def drop(self) -> None:
        """All but the word that a run has begun."""
        self.unmark()
        for name in set(os.listdir(self.folder)) - {"run"}:
            _remove(f"{self.folder}/{name}")

    def end_run(self) -> None:
        """The next start is from the beginning."""
        self.drop()
        _remove(f"{self.folder}/run")
        self._sync_folder()

    def digest_of_files(self) -> str:
        """Of their names, sizes and times, CRIU's included. The times are in seconds, which every filesystem keeps."""
        import hashlib

        digest = hashlib.sha256()
        for folder, folders, names in os.walk(self.state):
            folders.sort()
            inside = folder.removeprefix(self.state)
            for name in () if inside == f"/{CHECKPOINT}" else sorted([*folders, *names]):
                found = os.lstat(path := f"{folder}/{name}")
                if stat.S_ISREG(found.st_mode):
                    digest.update(ascii((inside, name, found.st_size, found.st_mtime_ns // 10**9)).encode())
                elif stat.S_ISLNK(found.st_mode):
                    digest.update(ascii((inside, name, os.readlink(path))).encode())
        return digest.hexdigest()

    def _has(self, name: str) -> bool:
        return os.path.lexists(f"{self.folder}/{name}")

    def _sync_folder(self) -> None:
        folder = os.open(self.folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            os.fsync(folder)
        finally:
            os.close(folder)


def _is_ours(found: os.stat_result) -> bool:
    return stat.S_ISDIR(found.st_mode) and found.st_uid == os.geteuid() and not found.st_mode & 0o077


def _remove(path: str) -> None:
    import shutil

    with contextlib.suppress(FileNotFoundError):
        (shutil.rmtree if stat.S_ISDIR(os.lstat(path).st_mode) else os.unlink)(path)
