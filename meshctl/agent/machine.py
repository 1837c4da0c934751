"""All that an agent's loops reach of the world, besides the store. Each part has a real form and a fake one."""

import time
from collections.abc import Callable
from typing import NamedTuple, Protocol, TypeVar

import trio

from meshctl.agent.disk.interface import Disk
from meshctl.agent.member.sensors import Sensors
from meshctl.base import clock
from meshctl.model.members import Site
from meshctl.runtime.interface import Keeper
from meshctl.transfer.peers import Peers

T = TypeVar("T")


class Clock(Protocol):
    def boottime(self) -> float:
        """Seconds since boot. It never jumps, and it runs on through a suspend."""

    def boot_id(self) -> str:
        """Names this run of `boottime`."""

    def wall(self) -> float:
        """Seconds since 1970. It may jump."""

    async def in_thread(self, work: Callable[[], T], *, abandon_on_cancel: bool = False) -> T:
        """Lets time, and the other tasks, go on while `work` blocks. Unless abandoned, it is always waited for."""


class SystemClock:
    boottime, boot_id, wall = staticmethod(clock.boottime), staticmethod(clock.boot_id), staticmethod(time.time)

    async def in_thread(self, work: Callable[[], T], *, abandon_on_cancel: bool = False) -> T:
        return await trio.to_thread.run_sync(work, abandon_on_cancel=abandon_on_cancel)


class Machine(NamedTuple):
    keeper: Keeper
    disk: Disk
    peers: Peers
    clock: Clock
    sensors: Sensors
    network: str  # equal for members that share their ports
    site: Site
