"""What a member measures: other tenants' load, a person at the machine, and the way to its peers."""

from typing import Protocol

import trio
from msgspec.structs import replace

from meshctl.agent.member.hardware import Hardware
from meshctl.agent.settings import AgentSettings
from meshctl.model.sample import Sample
from meshctl.probe.load import LoadSensor
from meshctl.probe.network import round_trip_s
from meshctl.probe.person import Presence
from meshctl.runtime.client import KeeperClient


class Sensors(Protocol):
    def sample(self, mesh_cpu_s: float, mesh_mem: int) -> Sample | None:
        """Since the last one, with the mesh's own use taken out. None while there is no interval to measure."""

    async def round_trip_s(self, address: str, timeout_s: float) -> float | None:
        """None if the peer cannot be reached."""


class SystemSensors:
    round_trip_s = staticmethod(round_trip_s)

    def __init__(self, settings: AgentSettings, hardware: Hardware) -> None:
        self._load = LoadSensor(settings.data_dir, settings.cpus, settings.mem)
        self._presence = Presence(owned=settings.owned, probe=settings.owner_probe)
        self._hardware = hardware

    async def watch(self, keeper: KeeperClient) -> None:
        """Keeps the figures fresh that are slow to read."""
        async with trio.open_nursery() as nursery:
            nursery.start_soon(self._presence.watch)
            nursery.start_soon(self._hardware.watch, keeper)

    def sample(self, mesh_cpu_s: float, mesh_mem: int) -> Sample | None:
        sample = self._load.sample(mesh_cpu_s, mesh_mem)
        return sample and replace(sample, person=self._presence.person, gpu_share=self._hardware.gpu_share)
