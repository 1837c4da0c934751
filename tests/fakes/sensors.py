"""Sensors that read what a test has set."""

from meshctl.model.sample import Sample


class FakeSensors:
    def __init__(self):
        self.foreign_cpu, self.person = 0.0, False

    def sample(self, mesh_cpu_s, mesh_mem):
        return Sample(self.foreign_cpu, 1 << 30, None, 500 << 30, person=self.person)

    async def round_trip_s(self, address, timeout_s):
        return 0.001
