"""The bundles that a member keeps. Everything here blocks.

bundles/manifests/DIGEST    one for each bundle; its time says when that was last in use
bundles/files/DIGEST        each distinct file, once
bundles/arriving/           what is not yet checked and synced
    bundles/spares/             see spares.py
"""

import hashlib
import os
import secrets
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from meshctl.base.files import make_directories, sync_directory, write_durably
from meshctl.base.tree_sync import sync_tree
from meshctl.model.bundles import Item, Manifest, bundle_of, digest_of, is_of_user, read_manifest, short
from meshctl.model.errors import MeshError
from meshctl.transfer.bundles.reading import Differs, checked_chunks
from meshctl.transfer.bundles.spares import Spares
from meshctl.transfer.tree import remove_tree


class BundleDir:
    def __init__(self, root: Path) -> None:
        self.root, self._manifests, self._files = root, root / "manifests", root / "files"
        self.spares = Spares(root / "spares")
        self._may_have_strays = True  # files that no manifest lists

    def manifest_data(self, bundle: str) -> bytes | None:
        """None if it is missing or damaged."""
        digest = digest_of(bundle)
        with suppress(FileNotFoundError):
            data = (self._manifests / digest.hex()).read_bytes()
            return data if hashlib.sha256(data).digest() == digest else None
        return None

    def manifest(self, bundle: str) -> Manifest | None:
        return None if (data := self.manifest_data(bundle)) is None else read_manifest(data)

    def check_user(self, bundle: str, user: str) -> None:
        if not ((data := self.manifest_data(bundle)) and is_of_user(data, user)):
            raise MeshError(f"the files {short(bundle)} were not submitted for {user}; give their folder")

    def whole(self, bundle: str) -> Manifest | None:
        manifest = self.manifest(bundle)
        return None if manifest is None or self.lacking(manifest) else manifest

    def lacking(self, manifest: Manifest) -> list[Item]:
        distinct = {item.content: item for item in manifest if item.is_file}
        return [item for digest, item in distinct.items() if not os.path.exists(f"{self._files}/{digest.hex()}")]

    def chunks(self, digest: bytes) -> Iterator[bytes]:
        """One that is damaged is deleted, so that it is fetched again."""
        path, damaged = self._files / digest.hex(), "a file of its bundle is missing or damaged"
        try:
            yield from checked_chunks(os.open(path, os.O_RDONLY), digest, damaged)
        except (Differs, FileNotFoundError):
            path.unlink(missing_ok=True)
            raise Differs(damaged) from None

    def arrival(self, items: Iterable[Item]) -> "Arrival":
        self._may_have_strays = True
        make_directories(self._files, 0o700)
        return Arrival(self.root / "arriving" / secrets.token_hex(8), self._files, items)

    def keep(self, bundle: str, manifest_data: bytes) -> None:
        """Once all its files are here."""
        make_directories(self._manifests, 0o700)
        write_durably(self._manifests / digest_of(bundle).hex(), manifest_data)

    def touch(self, bundle: str) -> None:
        with suppress(OSError):
            os.utime(self._manifests / digest_of(bundle).hex())

    def sweep(self, used: Collection[str], grace_s: float) -> bool:
        """Deletes what has not been used for that long. Nothing may arrive meanwhile. Returns whether any is left."""
        self.spares.clear()
        since, kept = time.time() - grace_s, list[str]()
        for path in self._manifests.glob("[!.]*"):
            if (bundle := bundle_of(bytes.fromhex(path.name))) in used:
                self.touch(bundle)
            elif path.stat().st_mtime < since:
                path.unlink()
                self._may_have_strays = True
                continue
            kept.append(bundle)
        if self._may_have_strays:
            self._delete_strays(kept, since)
        return bool(kept) or self._may_have_strays

    def _delete_strays(self, kept: list[str], since: float) -> None:
        """Those of an upload that was cut stay for a while, to spare its repetition."""
        remove_tree(self.root / "arriving")
        listed = {item.content.hex() for bundle in kept for item in self.manifest(bundle) or () if item.is_file}
        strays = [path for path in self._files.glob("*") if path.name not in listed]
        old = [path for path in strays if path.stat().st_mtime < since]
        for path in old:
            path.unlink()
        self._may_have_strays = len(old) < len(strays)


class Arrival:
    """Some files, in order. They count only once each has its digest, and all are synced."""

    def __init__(self, folder: Path, files: Path, items: Iterable[Item]) -> None:
        self._folder, self._files, self._awaited = folder, files, list(items)[::-1]
        self._open: BinaryIO | None = None
        self._hasher = hashlib.sha256()
        folder.mkdir(0o700, parents=True)

    @property
    def is_complete(self) -> bool:
        return not self._awaited

    def write(self, parts: Iterable[bytes]) -> None:
        """An empty part ends a file."""
        for part in parts:
            if not self._awaited:
                raise Differs("more files came than were asked for")
            item = self._awaited[-1]
            self._open = file = self._open or open(self._folder / item.content.hex(), "wb")  # noqa: SIM115
            self._hasher.update(part)
            file.write(part)
            if file.tell() > item.size or not (part or self._hasher.digest() == item.content):
                raise Differs("a file of the bundle does not match its digest")
            if not part:
                file.close()
                self._open, self._hasher = None, hashlib.sha256()
                self._awaited.pop()

    def commit(self) -> None:
        sync_tree(str(self._folder))
        for path in self._folder.iterdir():
            path.rename(self._files / path.name)
        sync_directory(self._files)

    def close(self) -> None:
        if self._open:
            with suppress(OSError):
                self._open.close()
        remove_tree(self._folder)
