"""What happens in `demo --web`: owners come and go, and the programs keep out of their way."""

import json
import os
import sys
from contextlib import suppress
from itertools import cycle
from typing import NoReturn

import trio

from meshctl.cli.demo import worker
from meshctl.cli.demo.stage import Stage
from meshctl.cli.demo.story import POLICY
from meshctl.cli.render.output import say
from meshctl.client.values import Sensors, Status
from meshctl.model.errors import MeshError
from meshctl.web.server import Options, serve

MEMBERS = ("ada", "bob", "cyd")
AT_WORK_S, AWAY_S = 20, 10
_OWNERS_SHARE = 0.5
# Timers that are long enough to watch. Only an owner is reason to move, as the members may share cores.
_POLICY = POLICY | {"hold": "6s", "dwell": "10s", "smoothing": "2s", "moves_per_min": 10, "min_gain": 1.4}


def _program(share: float, **keys: object) -> dict[str, object]:
    return {"command": [sys.executable, "-IS", worker.__file__, str(share)], "cpu": share, "mem": "32MiB", **keys}


_PROGRAMS = {
    "render": _program(0.2),
    "indexer": _program(0.1),
    "search": _program(0.05, replicas=2),
    "orders": _program(0.05, standbys=1, sync_every="5s"),
}


async def keep_running(stage: Stage) -> NoReturn:
    """Each member gets one core, which is its own if the machine has three."""
    cores = dict(zip(MEMBERS, cycle(sorted(os.sched_getaffinity(0)))))
    await stage.client.set_policy(_POLICY)
    async with trio.open_nursery() as nursery:
        announced = trio.Event()

        def announce(url: str, _: bool) -> None:
            say(url)
            say("Open that page to watch three members, whose owners come and go. Ctrl-C ends it all.", "cyan")
            announced.set()

        nursery.start_soon(serve, stage.store, "default", Options(allow_changes=True), announce)
        await announced.wait()
        for name in MEMBERS:
            await stage.start_agent(name, "--cpus", str(cores[name]), "--mem", "1GiB")
        await stage.until("three members", _all_take_work)
        await stage.client.apply(json.dumps({"programs": _PROGRAMS}))
        nursery.start_soon(stage.narrate)
        while True:
            for name in MEMBERS:
                await trio.sleep(AWAY_S / 2)
                await _owner_works(stage, name, cores[name])
                await trio.sleep(AWAY_S / 2)


def _all_take_work(status: Status) -> bool:
    """A member gets no program before its first report of load."""
    return bool(status.leader) and sum(each.sensors != Sensors() for each in status.members.values()) == len(MEMBERS)


async def _owner_works(stage: Stage, member: str, core: int) -> None:
    with suppress(MeshError):  # a store that is slow for a moment ends no demo
        await stage.client.owner_busy(member, AT_WORK_S)
    with trio.move_on_after(AT_WORK_S):
        command = [sys.executable, "-IS", worker.__file__, str(_OWNERS_SHARE), str(core)]
        await trio.run_process(command, start_new_session=True)
