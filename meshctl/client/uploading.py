"""Making bundles of the folders that programs name, and bringing them to two members."""

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from meshctl.client.calling import Tickets
from meshctl.model.arrays import array_of
from meshctl.model.bundles import is_bundle, short
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.fields import at
from meshctl.model.members import Alive, Load, Marks, Member, Standing
from meshctl.model.meshfile import MeshFile
from meshctl.peer.calls import Bye, PutBundle
from meshctl.peer.channel import Channel, PeerError, dial
from meshctl.sched.keeping_bundles import COPIES, in_keeping_order
from meshctl.store.mesh import MeshStore
from meshctl.transfer.bundles import exchange
from meshctl.transfer.bundles.folder import Folder

# Members that fail are passed over, but not without end.
_MOST_FAILURES = 4


class Bundled(NamedTuple):
    file: MeshFile  # with the name of its bundle in each `files`
    folders: dict[str, Folder | None]  # by bundle; None for one that was given by its name
    warnings: list[str]


def bundled(file: MeshFile, base: Path, besides: Path | None, users: Mapping[str, str]) -> Bundled:
    """`base` is what the folders are relative to. `users` says whose each program is."""
    bundles, result = dict[tuple[str | None, str | None], str](), Bundled(file, {}, [])
    for name, spec in file.programs.items():
        if spec.files is None or (spec.files, user := users.get(name)) in bundles:
            continue
        heading = name if spec.task is None else array_of(name)
        with at("programs", heading, "files"):
            folder = None if is_bundle(spec.files) else _read(base / os.path.expanduser(spec.files), besides, user)
        bundle = bundles[spec.files, user] = folder.bundle if folder else spec.files
        result.folders[bundle] = folder or result.folders.get(bundle)
        result.warnings.extend(f"programs.{heading}.files: {each}" for each in (folder.warnings if folder else ()))
    specs = {
        name: replace(spec, files=bundles.get((spec.files, users.get(name)))) for name, spec in file.programs.items()
    }
    return result._replace(file=replace(file, programs=specs))


def _read(path: Path, besides: Path | None, user: str | None) -> Folder:
    if not path.is_dir():
        raise BadInput(f"{path} is not a folder")
    return Folder(path, besides, user)


class Uploads:
    """Each member keeps what it was sent at least until the block has ended, in which the programs are written."""

    def __init__(self, mesh: MeshStore, tickets: Tickets, channels: AsyncExitStack) -> None:
        self.sent_bytes, self.warnings = 0, list[str]()
        self._mesh, self._tickets, self._channels = mesh, tickets, channels

    async def send(self, bundle: str, folder: Folder | None) -> None:
        """Raises MeshError unless at least one member has it."""
        doc = await self._mesh.read(Member, Alive, Marks, Standing, Load)
        have_it, failures = 0, list[str]()
        for name in in_keeping_order(doc):
            if have_it == COPIES or len(failures) == _MOST_FAILURES:
                break
            try:
                await self._send_to(doc.members[name], bundle, folder, members_have_it=bool(have_it or not folder))
                have_it += 1
            except PeerError as error:
                failures.append(f"{name}: {error}")
        what = folder.root if folder else short(bundle)
        if not have_it:
            raise MeshError(f"no member has taken {what}: {'; '.join(failures) or 'none is up'}")
        if have_it < COPIES and failures:
            self.warnings.append(f"only one member has taken {what} ({'; '.join(failures)})")

    async def _send_to(self, member: Member, bundle: str, folder: Folder | None, *, members_have_it: bool) -> None:
        def source() -> Folder:
            if folder is None:
                raise BadInput(f"no member that is up has the files {short(bundle)}; give their folder in its place")
            return folder

        secret = await self._tickets.secret()
        async with AsyncExitStack() as stack:
            channel = await stack.enter_async_context(dial(member.address, member.fingerprint))
            await channel.send(PutBundle(secret, bundle, members_have_it))
            self.sent_bytes += await exchange.give(
                channel, bundle, lambda: source().manifest, lambda digest: source().chunks(digest)
            )
            stack.push_async_callback(_say_bye, channel)
            self._channels.push_async_exit(stack.pop_all())


async def _say_bye(channel: Channel) -> None:
    with suppress(PeerError):
        await channel.send(Bye())


@asynccontextmanager
async def uploading(mesh: MeshStore) -> AsyncIterator[Uploads]:
    async with Tickets(mesh) as tickets, AsyncExitStack() as channels:
        yield Uploads(mesh, tickets, channels)
