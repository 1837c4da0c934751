"""Finding the image that a program is to run from, and pulling it if the member lacks it."""

import contextlib
import subprocess
import tempfile
from collections.abc import Callable

import msgspec
import psutil
import trio

from meshctl.model.errors import MeshError
from meshctl.model.process import Image
from meshctl.runtime.environment import podman_environment
from meshctl.runtime.keeper import priority
from meshctl.runtime.terms import Terms

SILENCE_S = 300.0  # a call that has read and written nothing for this long is given up
_LOOK_EVERY_S = 0.25


class _Config(msgspec.Struct, rename="pascal"):
    user: str = ""
    working_dir: str = ""
    volumes: dict[str, object] | None = None


class _Inspected(msgspec.Struct, rename="pascal"):
    id: str
    architecture: str = ""
    repo_digests: list[str] | None = None
    repo_tags: list[str] | None = None
    names_history: list[str] | None = None
    config: _Config | None = None


class Images:
    def __init__(self, terms: Terms) -> None:
        self.cpu_s = 0.0  # that podman has spent on them: the mesh's own load, and no owner's
        self._terms = terms
        self._architecture = ""

    async def obtain(self, wanted: Image, on_progress: Callable[[], None]) -> Image:
        """The very one, if `wanted` has an id. On another architecture, that of the same list of manifests."""
        found = await self._find(wanted.id or wanted.name)
        if found and (not wanted.id or _goes_by(found, wanted.name)):
            return _image(wanted, found)
        errors, references = [], _references(wanted)
        for reference in references:
            try:
                await self._podman("pull", "--quiet", reference, on_progress=on_progress)
                return await self._pulled(wanted, reference)
            except MeshError as error:
                errors.append(error)
        raise MeshError(f"cannot pull {references[0]}: {errors[0]}")

    async def _pulled(self, wanted: Image, reference: str) -> Image:
        found = await self._find(reference)
        if found is None or (reference == wanted.name and wanted.id not in ("", found.id)):
            raise MeshError(f"that name no longer stands for the image {wanted.id[:12]}, which the program runs")
        self._architecture = self._architecture or (await self._podman("info", "--format={{.Host.Arch}}")).strip()
        if found.architecture not in ("", self._architecture):
            with contextlib.suppress(MeshError):
                await self._podman("rmi", reference)  # or the next try would find it
            raise MeshError(f"it is for {found.architecture}, and this member is {self._architecture}")
        return _image(wanted, found)

    async def _find(self, reference: str) -> _Inspected | None:
        with contextlib.suppress(MeshError):
            return msgspec.json.decode(await self._podman("image", "inspect", reference), type=list[_Inspected])[0]
        return None

    async def _podman(self, *arguments: str, on_progress: Callable[[], None] = lambda: None) -> str:
        # Files, as pipes would stay open in the process that rootless podman leaves running.
        with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as errors:
            command = [*self._terms.podman, *arguments]
            options = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": errors, "env": podman_environment()}
            process = await trio.lowlevel.open_process(command, cwd="/", start_new_session=True, **options)  # type: ignore[call-overload]
            try:
                ended = await self._attend(process, on_progress)
            finally:
                with trio.CancelScope(shield=True):
                    await _end(process)
            if not ended:
                raise MeshError(f"podman has made no progress for {SILENCE_S:g} s")
            (said := errors if process.returncode else out).seek(0)
            text = said.read().decode(errors="replace")
        if process.returncode:
            raise MeshError(" ".join(text.rpartition("Error: ")[2].split()) or f"status {process.returncode}")
        return text

    async def _attend(self, process: trio.Process, on_progress: Callable[[], None]) -> bool:
        """Returns whether it has ended by itself."""
        if self._terms.yields:
            with contextlib.suppress(OSError):
                priority.demote(process.pid)
                priority.demote_session(process.pid)
        cpu_s, moved = 0.0, 0
        with trio.move_on_after(SILENCE_S) as patience:
            while process.returncode is None:
                with trio.move_on_after(_LOOK_EVERY_S):
                    await process.wait()
                with contextlib.suppress(psutil.Error):
                    now_s, now_moved = _work_of(process.pid)
                    self.cpu_s, cpu_s = self.cpu_s + max(now_s - cpu_s, 0), max(now_s, cpu_s)
                    if now_moved != moved:
                        moved, patience.relative_deadline = now_moved, SILENCE_S
                        on_progress()
        return not patience.cancelled_caught


def _family(pid: int) -> list[psutil.Process]:
    parent = psutil.Process(pid)
    return [parent, *parent.children(recursive=True)]


def _work_of(pid: int) -> tuple[float, int]:
    """CPU seconds, and the KiB read and written: an idle Go program reads single bytes to wake itself."""
    family = _family(pid)
    moved = sum(io.read_chars + io.write_chars for io in (each.io_counters() for each in family))
    return sum(sum(each.cpu_times()[:4]) for each in family), moved >> 10


async def _end(process: trio.Process) -> None:
    if process.returncode is None:
        with contextlib.suppress(psutil.Error):
            for each in _family(process.pid):
                each.kill()
        await process.wait()


def _image(wanted: Image, found: _Inspected) -> Image:
    config = found.config or _Config()
    digests = [each for each in found.repo_digests or () if _is_of(each, wanted.name)]
    volumes = tuple(sorted(config.volumes or ()))
    return Image(wanted.name, found.id, tuple(sorted(digests)), config.user, config.working_dir, volumes)


def _references(wanted: Image) -> list[str]:
    """Another member wrote the id and the digests. They may choose only among the images that the name allows."""
    digests = () if "@" in wanted.name else (each.rpartition("@")[2] for each in wanted.digests)
    return [*(f"{_repository(wanted.name)}@{digest}" for digest in digests), wanted.name]


def _goes_by(found: _Inspected, name: str) -> bool:
    names = (*(found.repo_digests or ()), *(found.repo_tags or ()), *(found.names_history or ()))
    return any(_is_of(each, name) for each in names)


def _is_of(reference: str, name: str) -> bool:
    """A short name is stored under that of its registry."""
    is_that_repository = f"/{_repository(reference)}".endswith(f"/{_repository(name)}")
    return is_that_repository and name.partition("@")[2] in ("", reference.partition("@")[2])


def _repository(reference: str) -> str:
    folder, slash, last = reference.partition("@")[0].rpartition("/")
    return folder + slash + last.partition(":")[0]
