"""The agent's side of the keeper."""

import contextlib
import logging
import secrets
import signal
import tempfile
from collections.abc import AsyncIterator, Callable, Container, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
import trio

from meshctl.base import pidfd
from meshctl.model.errors import unwrapped
from meshctl.model.members import SILENT_VERSION
from meshctl.model.process import Image, Launch, Process, Usage
from meshctl.runtime import launches, ports, preflight
from meshctl.runtime.images import Images
from meshctl.runtime.interface import why_refused
from meshctl.runtime.keeper.memory.checkpoint import Checkpoint
from meshctl.runtime.keeper.wire import DROP, LONGEST_CHECKPOINT_S, SNAPSHOT, STOP_OPTION, Message
from meshctl.runtime.link import KeeperError, Link, LinkLost, connect, socket_of, spawn_keeper
from meshctl.runtime.terms import ANY_GUEST, Terms

__all__ = ["FORWARDER", "KeeperClient", "KeeperError", "has_keeper", "open_keeper", "stop_keeper"]

FORWARDER = "@forwarder:0"  # the id of the one entry that is no instance
ANSWER_TIMEOUT_S = 20.0
_EXEC_TIMEOUT_S = 2.0
_RETRY_S = 0.05
_STILL_POLL_S = 0.0005
_STOP_ROUNDS = 8
_RESPAWN_RETRY_S = 1.0

log = logging.getLogger(__name__)


class KeeperClient:
    """The real `interface.Keeper`."""

    def __init__(self, data_dir: Path, on_change: Callable[[], None], terms: Terms) -> None:
        self.processes: dict[str, Process] = {}
        self.running: dict[str, Process] = {}
        self.forwarder: Process | None = None  # kept out of `processes`
        self.pid = 0
        self.version = ""
        self.capabilities: tuple[str, ...] = ()
        self.containment = ""
        self.unenforced: tuple[str, ...] = ()  # what that level cannot do here
        self.terms = terms
        self._data_dir = data_dir
        self._images = Images(terms)
        self._on_change = on_change
        self._link: Link | None = None
        self._changed = trio.Event()
        self._shutting_down = False

    async def start(self, launch: Launch) -> None:
        # The key makes it safe to repeat the request to a new keeper.
        await self._call("start", launch=self._describe(launch), key=secrets.token_hex(8))
        with trio.move_on_after(_EXEC_TIMEOUT_S):
            await self._until(lambda: not _awaits_exec(self.processes.get(launch.id)))

    async def start_forwarder(self, launch: Launch) -> None:
        """It is the member's own, so the terms for guests do not bind it."""
        described = launches.described(launch) | {"log": f"{launch.cwd}/forwarder.log", "stops_last": True}
        await self._call("start", launch=described, key=secrets.token_hex(8))

    async def stop(self, id: str, *, for_good: bool = False) -> None:
        await self._call("stop", id=id, for_good=for_good)

    async def checkpoint(self, id: str, purpose: str) -> None:
        key = secrets.token_hex(8)
        with _answer_within(LONGEST_CHECKPOINT_S):
            while not (answer := await self._call("checkpoint", id=id, key=key, purpose=purpose)):  # noqa: ASYNC110
                await trio.sleep(_RETRY_S)
        if answer["obstacle"] and purpose != DROP:
            raise KeeperError(f"no checkpoint of {id} can be taken: {answer['obstacle']}")

    async def has_lost_memory(self, state: str) -> bool:
        checkpoint = Checkpoint(state)
        return await trio.to_thread.run_sync(lambda: checkpoint.has_begun and not checkpoint.is_whole)

    async def why_cannot_resume(self, launch: Launch, state: str) -> str | None:
        hidden = launches.hidden(self.terms, self._data_dir)
        return await trio.to_thread.run_sync(preflight.why_cannot_resume, launch, state, hidden)

    async def why_criu_fails(self, folder: str) -> str | None:
        """By a real checkpoint of a process that has that folder as its state, and a real restore."""
        env = {"MESH_STATE_DIR": folder}
        launch = Launch("@trial:0", "", 0, 0, (), env, "/", state_path=folder, state_dir=folder, keeps_memory=True)
        return await self._try(self._describe(launch) | {"trial": "memory"}, ("sleep", "60"))

    async def kill(self, id: str) -> None:
        await self._call("kill", id=id)

    async def forget(self, id: str) -> None:
        await self._call("forget", id=id)

    async def set_fence(self, id: str, fence_s: float | None) -> None:
        await self._call("set_fence", id=id, fence_s=fence_s)

    async def set_cores(self, id: str, cores: tuple[int, ...]) -> None:
        await self._call("set_cores", id=id, cores=cores, cpus=launches.cpus(cores))

    async def pids(self) -> set[int]:
        """Of all the programs' trees."""
        return set(await self._call("pids"))

    async def confirm(self, epochs: Mapping[str, int], read_began: float) -> None:
        await self._call("confirm", epochs=dict(epochs), read_began=read_began)

    async def freeze(self, id: str, reason: str) -> None:
        await self._call("freeze", id=id, reason=reason)

    async def thaw(self, id: str, reason: str) -> None:
        await self._call("thaw", id=id, reason=reason)

    @contextlib.asynccontextmanager
    async def frozen_for_copy(self, id: str) -> AsyncIterator[None]:
        try:
            await self.freeze(id, SNAPSHOT)
            keeper = self.pid
            with _answer_within(ANSWER_TIMEOUT_S):
                while id in self.processes and not await self._call("is_still", id=id):  # noqa: ASYNC110
                    await trio.sleep(0.002)
            before = self.processes.get(id)
            yield
            process = self.processes.get(id)
            if before and process and before.pid and process.state in ("stopping", "stopped"):
                raise KeeperError(f"{id} did not stay still, as it was stopped")
            if self.pid != keeper or self._link is None or (process and not process.over and not process.frozen):
                raise KeeperError(f"{id} did not stay still, as its keeper was restarted")
        finally:
            with trio.CancelScope(shield=True), contextlib.suppress(KeeperError):
                await self.thaw(id, SNAPSHOT)

    @contextlib.asynccontextmanager
    async def held_still(self, id: str, limit_s: float) -> AsyncIterator[None]:
        try:
            while await self._call("hold_still", id=id, limit_s=limit_s) is False:  # noqa: ASYNC110
                await trio.sleep(_STILL_POLL_S)
            yield
        finally:
            held = False
            with trio.CancelScope(shield=True), contextlib.suppress(KeeperError):
                held = await self._call("let_go", id=id) is not False
        if not held:
            raise KeeperError(f"{id} did not stay still")

    async def usage(self) -> dict[str, Usage]:
        usage = await self._call("usage")
        usage[""]["cpu_s"] += self._images.cpu_s
        return msgspec.convert(usage, dict[str, Usage])

    async def run_hook(self, launch: Launch, command: tuple[str, ...], timeout_s: float) -> tuple[int | None, str]:
        return await self._run_hook(self._describe(launch), command, timeout_s)

    async def why_cannot_run(self, launch: Launch, ports: Iterable[int]) -> str | None:
        return (
            why_refused(self, launch)
            or await self._why_trial_fails(launch)
            or preflight.why_cannot_run(launch, ports, launches.hidden(self.terms, self._data_dir))
        )

    async def why_cannot_mount(self, folder: str | None) -> str | None:
        """Whether it can hide what it is to, and give a program that folder as its `state_path`."""
        env = {"MESH_STATE_DIR": folder} if folder else {}
        launch = Launch("@trial:0", "", 0, 0, (), env, "/", state_path=folder, state_dir=folder)
        hidden = launches.hidden(self.terms, self._data_dir)
        return await self._try(launches.described(launch) | {"hide": hidden}, launches.DO_NOTHING)

    async def obtain_image(self, wanted: Image, on_progress: Callable[[], None]) -> Image:
        return await self._images.obtain(wanted, on_progress)

    def spare_port(self, taken: Container[int]) -> int:
        return ports.spare_port(taken)

    async def shutdown(self) -> None:
        """Stops every program, and returns when the keeper has exited."""
        self._shutting_down = True
        await stop_keeper(self._data_dir)
        with _answer_within(ANSWER_TIMEOUT_S):
            await self._until(lambda: self._link is None)

    async def _why_trial_fails(self, launch: Launch) -> str | None:
        if not (launch.env_file or launch.state_path):
            return None
        with tempfile.TemporaryDirectory(prefix="meshctl-") as no_state:
            trial = launches.as_trial(launch, self._describe(launch), no_state)
            return await self._try(trial, trial["command"])

    async def _try(self, trial: Message, command: tuple[str, ...]) -> str | None:
        status, output = await self._run_hook(trial, command, ANSWER_TIMEOUT_S)
        return None if status == 0 else output or "a trial of its surroundings has not ended in time"

    async def _run_hook(self, launch: Message, command: tuple[str, ...], timeout_s: float) -> tuple[int | None, str]:
        with _answer_within(timeout_s + ANSWER_TIMEOUT_S):
            link = await self._connected()
            try:
                status, output = await link.call(
                    "run_hook", {"launch": launch, "command": command, "timeout_s": timeout_s}
                )
            except LinkLost:  # not repeated: it may have done its work
                return -signal.SIGKILL.value, "killed, as the keeper died"
        return status, output

    def _describe(self, launch: Launch) -> Message:
        if refusal := why_refused(self, launch):
            raise KeeperError(refusal)
        return launches.of_guest(launch, self.terms, self._data_dir)

    async def _call(self, op: str, **arguments: Any) -> Any:
        with _answer_within(ANSWER_TIMEOUT_S):
            while True:
                link = await self._connected()
                with contextlib.suppress(LinkLost):
                    return await link.call(op, arguments)

    async def _connected(self) -> Link:
        while self._link is None:
            if self._shutting_down:
                raise KeeperError("the keeper has been shut down")
            await self._changed.wait()
        return self._link

    async def _until(self, condition: Callable[[], bool]) -> None:
        while not condition():
            await self._changed.wait()

    def _wake_waiters(self) -> None:
        self._changed.set()
        self._changed = trio.Event()

    async def _stay_connected(self, link: Link) -> None:
        await self._mirror(link)
        while not self._shutting_down:
            try:
                await self._mirror(await _connect_or_spawn(self._data_dir))
            except KeeperError as error:
                log.warning("%s", error)
                await trio.sleep(_RESPAWN_RETRY_S)

    async def _mirror(self, link: Link) -> None:
        await link.run(lambda message: self._take_push(link, message))
        self._link = None
        self._wake_waiters()
        await trio.sleep(_RETRY_S)

    def _take_push(self, link: Link, message: Message) -> None:
        if "containment" in message:  # the greeting, which lists everything
            self._link, self.pid, self.containment = link, link.pid, message["containment"]
            self.processes, self.running, self.forwarder = {}, {}, None
            self.version = message.get("release", SILENT_VERSION)
            self.capabilities = tuple(message.get("capabilities", ()))
            gaps = message.get("unenforced", {"always": ["the running keeper is too old for limits and priorities"]})
            self.unenforced = (*gaps["always"], *(gaps.get("yielding", ()) if self.terms.yields else ()))
        changes = msgspec.convert(message.get("processes", {}), dict[str, Process | None])
        self.forwarder = changes.pop(FORWARDER, self.forwarder)
        for id, process in changes.items():
            if process:
                self.processes[id] = process
            else:
                self.processes.pop(id, None)
            if process and not process.over:
                self.running[id] = process
            else:
                self.running.pop(id, None)
        self._wake_waiters()
        self._on_change()


@contextlib.asynccontextmanager
async def open_keeper(
    data_dir: Path, on_change: Callable[[], None], terms: Terms = ANY_GUEST
) -> AsyncIterator[KeeperClient]:
    """Connects to the member's keeper, starting one whenever none runs. It outlives the block, as do its programs."""
    keeper = KeeperClient(data_dir.absolute(), on_change, terms)
    link = await _connect_or_spawn(data_dir.absolute())
    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(keeper._stay_connected, link)
            with _answer_within(ANSWER_TIMEOUT_S):
                await keeper._connected()
            yield keeper
            nursery.cancel_scope.cancel()


def has_keeper(data_dir: Path) -> bool:
    """Whether one runs, or has died and left work."""
    return socket_of(data_dir).is_socket()


async def stop_keeper(data_dir: Path) -> bool:
    """Ends the member's programs and its keeper. Returns whether there was a keeper, or a dead one's work."""
    found = False
    data_dir = data_dir.absolute()
    # Only a keeper that has stopped everything removes its socket. After any other, a new one finishes the work.
    for _ in range(_STOP_ROUNDS):
        if link := await connect(data_dir):
            await _shut_down(link)
        elif has_keeper(data_dir):
            with _answer_within(ANSWER_TIMEOUT_S):
                await spawn_keeper(data_dir, STOP_OPTION)
        else:
            return found
        found = True
    raise KeeperError(f"the keeper in {data_dir} keeps coming back: is its agent still running?")


async def _shut_down(link: Link) -> None:
    with unwrapped():
        async with trio.open_nursery() as nursery:
            nursery.start_soon(link.run, lambda _: None)
            with contextlib.suppress(ProcessLookupError, LinkLost), pidfd.open_process(link.pid) as exited:
                pidfd.send_signal(exited, signal.SIGCONT)
                with _answer_within(ANSWER_TIMEOUT_S):
                    longest_stop_s = await link.call("shutdown", {})
                with _answer_within(longest_stop_s + ANSWER_TIMEOUT_S):
                    await trio.lowlevel.wait_readable(exited)
            nursery.cancel_scope.cancel()


async def _connect_or_spawn(data_dir: Path) -> Link:
    with _answer_within(ANSWER_TIMEOUT_S):
        link = await connect(data_dir)
        while link is None:
            await spawn_keeper(data_dir)
            if (link := await connect(data_dir)) is None:
                await trio.sleep(_RETRY_S)  # another keeper is on its way in, or out
        return link


def _awaits_exec(process: Process | None) -> bool:
    return process is not None and process.state == "starting" and process.pid is None and not process.frozen


@contextlib.contextmanager
def _answer_within(seconds: float) -> Iterator[None]:
    try:
        with trio.fail_after(seconds):
            yield
    except trio.TooSlowError:
        raise KeeperError(f"the keeper did not answer within {seconds:g} s") from None
