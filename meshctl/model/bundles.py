"""A bundle is a folder as it was submitted. Its manifest lists every item, and the manifest's digest names it."""

import fnmatch
import hashlib
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Annotated, Literal, NamedTuple

import msgspec

from meshctl.model.errors import MeshError

MAX_ITEMS = 20_000
MAX_BYTES = 2 << 30
MAX_MANIFEST_BYTES = 32 << 20
# In a program's state: what it has been given of its bundle.
RECEIPT = b".meshctl-files"

_PREFIX = "sha256:"
_NAME = re.compile(rf"{_PREFIX}[0-9a-f]{{64}}")
_SOURCING = re.compile(r"(?:^|[;&|(\n])\s*\.\s")
_WORD = re.compile(r"""[^\s"'`=;&|<>(),]+""")
_EXTRAS = re.compile(r"\[[\w,-]*\]?$")


class Item(msgspec.Struct, frozen=True, array_like=True, gc=False):
    path: bytes
    kind: Literal["folder", "file", "executable", "link", "user"]
    content: bytes = b""  # a file's digest, or where a link points
    size: Annotated[int, msgspec.Meta(ge=0)] = 0

    @property
    def is_file(self) -> bool:
        return self.kind in ("file", "executable")


Manifest = tuple[Item, ...]  # a folder comes before what it holds


class Supplies(NamedTuple):
    """What a member must have at hand before it starts a program."""

    bundle: str | None
    setup: tuple[str, ...]
    user: str | None
    belongs_to: str | None = None  # users share nothing


def is_bundle(text: str) -> bool:
    return _NAME.fullmatch(text) is not None


def bundle_of(digest: bytes) -> str:
    return _PREFIX + digest.hex()


def digest_of(bundle: str) -> bytes:
    if not is_bundle(bundle):
        raise MeshError(f"{bundle[:80]!r} is not the name of a bundle")
    return bytes.fromhex(bundle.removeprefix(_PREFIX))


def short(bundle: str) -> str:
    return bundle[: len(_PREFIX) + 12]


def write_manifest(items: Iterable[Item], user: str | None = None) -> bytes:
    """Every user can see a bundle's name, so the manifest says whose programs may use it."""
    marks = [Item(b"", "user", user.encode())] if user else []
    return msgspec.msgpack.encode([*marks, *sorted(items, key=lambda item: item.path.split(b"/"))])


def is_of_user(manifest_data: bytes, user: str) -> bool:
    return _decoded(manifest_data)[:1] == (Item(b"", "user", user.encode()),)


def _decoded(data: bytes) -> Manifest:
    try:
        return msgspec.msgpack.decode(data, type=Manifest)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise MeshError(f"the list of a bundle's files cannot be read: {error}") from None


def read_manifest(data: bytes) -> Manifest:
    """It comes from another machine, so it is trusted to be neither small nor inside its folder."""
    manifest = tuple(item for item in _decoded(data) if item.kind != "user")
    if len(manifest) > MAX_ITEMS or sum(item.size for item in manifest) > MAX_BYTES:
        raise MeshError("a bundle is larger than the limit")
    kinds = {b"": "folder", RECEIPT: "file"}
    for item in manifest:
        parent, _, name = item.path.rpartition(b"/")
        is_plain = name not in (b"", b".", b"..") and b"\0" not in name and not item.path.startswith(b"/")
        is_whole = len(item.content) == 32 if item.is_file else b"\0" not in item.content
        if not (is_plain and is_whole) or item.path in kinds or kinds.get(parent) != "folder":
            raise MeshError(f"a bundle cannot hold {item.path[:200]!r}")
        kinds[item.path] = item.kind
    return manifest


def setup_name(supplies: Supplies, manifest: Manifest) -> str:
    """The same for as long as the command, its user, and the files that it names are."""
    patterns = [fnmatch.translate(word).removesuffix(r"\Z").removesuffix(r"\z") for word in _paths_in(supplies.setup)]
    names = re.compile(rf"(?:{'|'.join(patterns)})(?:/|\Z)")
    is_all = names_the_folder(supplies)
    named = [item for item in manifest if is_all or names.match(item.path.decode(errors="replace"))]
    facts = supplies.setup, supplies.user, named, *filter(None, [supplies.belongs_to])
    return hashlib.sha256(msgspec.msgpack.encode(facts)).hexdigest()[:24]


def names_the_folder(supplies: Supplies) -> bool:
    """As `pip install .` does."""
    return "." in _paths_in(supplies.setup)


def _paths_in(command: tuple[str, ...]) -> Iterator[str]:
    """All that may be a path. An argument may be a shell's whole script."""
    for argument in command:
        for word in (argument, *_WORD.findall(_SOURCING.sub(" ", argument))):
            if word := _EXTRAS.sub("", word):
                yield posixpath.normpath(word)
