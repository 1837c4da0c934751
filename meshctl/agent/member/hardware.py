"""The member's cores and GPUs: finding them, and watching what other tenants leave of the GPUs."""

import contextlib
import logging

import trio
from msgspec.structs import replace

from meshctl.base.clock import boottime
from meshctl.model.hardware import WHOLE_CORE, gpu_labels
from meshctl.model.members import Member
from meshctl.probe.gpus import Nvml, open_nvml, share_left
from meshctl.probe.machine import usable_cpus
from meshctl.probe.topology import numa_nodes
from meshctl.runtime.client import KeeperClient, KeeperError

# Without persistence mode, the driver takes seconds to wake each GPU.
OPEN_TIMEOUT_S = 60.0
READ_EVERY_S = 1.0
STALE_S = 5.0

log = logging.getLogger(__name__)


class Hardware:
    def __init__(self) -> None:
        self._nvml: Nvml | None = None
        self._share: float | None = None
        self._read_at = 0.0

    async def described(self, member: Member) -> Member:
        with trio.move_on_after(OPEN_TIMEOUT_S) as patience:
            self._nvml = await trio.to_thread.run_sync(open_nvml, abandon_on_cancel=True)
        if patience.cancelled_caught:
            log.warning("no GPU is offered, as the NVIDIA driver did not answer within %g s", OPEN_TIMEOUT_S)
        cpus, gpus = usable_cpus(), self._nvml.gpus if self._nvml else ()
        cores, labels = dict.fromkeys(cpus, WHOLE_CORE), gpu_labels(gpus) | member.labels
        return replace(member, cores=cores, numa=numa_nodes(cpus), gpus=gpus, labels=labels)

    @property
    def gpu_share(self) -> float | None:
        return self._share if boottime() - self._read_at < STALE_S else None

    async def watch(self, keeper: KeeperClient) -> None:
        """One call at a time, so a driver that hangs holds one thread, and the share goes stale."""
        while self._nvml:
            uses = await trio.to_thread.run_sync(self._nvml.read, abandon_on_cancel=True)
            with contextlib.suppress(KeeperError):
                # Asked second, so that a guest that has just started is among them.
                pids = await keeper.pids() if any(use and use.pids for use in uses) else set()
                self._share, self._read_at = share_left(uses, pids), boottime()
            await trio.sleep(READ_EVERY_S)
