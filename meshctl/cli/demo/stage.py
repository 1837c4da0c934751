"""The demo's mesh: its agents, their files, and the notes as they come."""

import os
import subprocess
import sys
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NoReturn

import trio

from meshctl.cli.render.output import say
from meshctl.client import AsyncClient, StoreSettings, connect
from meshctl.client.values import Status
from meshctl.model.errors import MeshError
from meshctl.model.notes import Note
from meshctl.runtime.client import stop_keeper
from meshctl.wording.notes import note_colour

STEP_TIMEOUT_S = 60.0
_EXIT_TIMEOUT_S = 10.0
_POLL_S = 0.1


class Stage:
    def __init__(self, directory: Path, store: str, client: AsyncClient) -> None:
        self.client = client
        self.ledger, self.hold = directory / "ledger", directory / "hold"
        self.notes: list[Note] = []
        self._directory, self.store = directory, StoreSettings(store)
        self._agents: dict[str, trio.Process] = {}
        self._killed: set[str] = set()
        self._began = trio.current_time()

    async def start_agent(self, name: str, *options: str) -> None:
        command = [sys.executable, "-P", "-m", "meshctl", "agent", "--store", self.store.url, "--name", name]
        command += ["--data-dir", str(self._directory / name), "--listen", "127.0.0.1:0", *options]
        env = {key: value for key, value in os.environ.items() if not key.startswith("MESHCTL_")}
        env["MESHCTL_CONFIG"] = ""  # not this machine's own
        with self._log(name).open("wb") as log, trio.CancelScope(shield=True):
            self._agents[name] = await trio.lowlevel.open_process(
                command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=env, start_new_session=True
            )

    async def kill_agent(self, name: str) -> None:
        self._killed.add(name)
        self._agents[name].kill()
        await self._agents[name].wait()

    async def until(self, what: str, holds: Callable[[Status], object]) -> Status:
        """Prints the mesh's notes meanwhile."""
        with trio.move_on_after(STEP_TIMEOUT_S):
            while True:
                status = await self.client.status()
                await self._print_new_notes()
                if holds(status):
                    return status
                self._check_agents()
                await trio.sleep(_POLL_S)
        raise MeshError(f"the demo waited {STEP_TIMEOUT_S:g}s in vain for {what}")

    async def narrate(self) -> NoReturn:
        """Prints the notes from here on. A move may fail, as a viewer can ask for any."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self.client.follow_notes, self._print, self.notes[-1].seq if self.notes else 0)
            while True:
                self._check_agents()
                await trio.sleep(1)

    async def close(self) -> None:
        self.hold.unlink(missing_ok=True)
        with trio.CancelScope(shield=True):
            async with trio.open_nursery() as nursery:
                for name in self._agents:
                    nursery.start_soon(self._stop_member, name)

    async def _stop_member(self, name: str) -> None:
        agent = self._agents[name]
        agent.terminate()
        with trio.move_on_after(_EXIT_TIMEOUT_S):
            await agent.wait()
        await self.kill_agent(name)
        await stop_keeper(self._directory / name)

    async def _print_new_notes(self) -> None:
        for note in await self.client.notes(self.notes[-1].seq if self.notes else 0):
            self.notes.append(note)
            self._print(note)
            if note.kind == "move_failed":
                raise MeshError(f"the demo went wrong: {note.text}")

    def _print(self, note: Note) -> None:
        say(f"{trio.current_time() - self._began:7.1f}s  {note.text}", note_colour(note))

    def _check_agents(self) -> None:
        for name, agent in self._agents.items():
            if agent.returncode is not None and name not in self._killed:
                last_words = self._log(name).read_text(errors="replace").strip().rpartition("\n")[2]
                raise MeshError(f"the demo's agent {name} exited with status {agent.returncode}: {last_words}")

    def _log(self, name: str) -> Path:
        return self._directory / f"{name}.log"


@asynccontextmanager
async def open_stage(directory: Path) -> AsyncIterator[Stage]:
    store = f"sqlite://{directory}/store.db"
    async with connect(store) as client:
        stage = Stage(directory, store, client)
        try:
            yield stage
        finally:
            await stage.close()
