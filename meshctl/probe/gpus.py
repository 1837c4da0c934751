"""NVIDIA GPUs, through NVML. Every call here can block for seconds on a sick driver, so it belongs in a thread."""

import ctypes
import logging
import os
import statistics
import time
from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import psutil

from meshctl.model.extras import how_to_install
from meshctl.model.hardware import Gpu

LIBRARY = "libnvidia-ml.so.1"
# The driver's samples are 1/6 s to 1 s apart, so a shorter window could miss a process that is at work.
_WINDOW_S = 2.0

log = logging.getLogger(__name__)


class GpuUse(NamedTuple):
    """Of one GPU. Shares are from 0 to 1; None: the GPU cannot tell."""

    pids: frozenset[int]  # that have it open
    by_pid: dict[int, float] | None
    total: float | None


class Nvml:
    def __init__(self, library: Any, devices: Sequence[tuple[Gpu, object]]) -> None:
        self.gpus = tuple(gpu for gpu, _ in devices)
        self._library, self._handles = library, [handle for _, handle in devices]

    def read(self) -> list[GpuUse | None]:
        """None for a GPU that does not answer."""
        return [self._use(handle) for handle in self._handles]

    def _use(self, handle: object) -> GpuUse | None:
        nvml = self._library
        try:
            running = nvml.nvmlDeviceGetComputeRunningProcesses(handle)
            running += nvml.nvmlDeviceGetGraphicsRunningProcesses(handle)
        except nvml.NVMLError:
            return None
        return GpuUse(frozenset(process.pid for process in running), self._by_pid(handle), self._total(handle))

    def _by_pid(self, handle: object) -> dict[int, float] | None:
        nvml = self._library
        try:  # NVML stamps its samples with wall time, in microseconds
            samples = nvml.nvmlDeviceGetProcessUtilization(handle, round((time.time() - _WINDOW_S) * 1e6))
        except nvml.NVMLError as error:
            # The binding raises even SUCCESS, when there was no sample to make room for.
            return {} if error.value in (nvml.NVML_ERROR_NOT_FOUND, nvml.NVML_SUCCESS) else None
        shares = defaultdict(list)
        for sample in samples:
            if sample.pid and sample.smUtil <= 100:
                shares[sample.pid].append(sample.smUtil / 100)
        return {pid: statistics.fmean(each) for pid, each in shares.items()}

    def _total(self, handle: object) -> float | None:
        try:
            return float(self._library.nvmlDeviceGetUtilizationRates(handle).gpu / 100)
        except self._library.NVMLError:
            return None


def open_nvml() -> Nvml | None:
    """None when there is no GPU to offer."""
    try:
        ctypes.CDLL(LIBRARY)  # first, so that a machine with no driver does not pay for the import
        import pynvml
    except OSError:
        return None
    except ImportError:
        log.warning("no GPU is offered, though there is an NVIDIA driver: %s", how_to_install("gpu"))
        return None
    try:
        pynvml.nvmlInit()
        count = pynvml.nvmlDeviceGetCount()
    except pynvml.NVMLError as error:
        log.warning("no GPU is offered, as the NVIDIA driver fails: %s", error)
        return None
    devices = [device for index in range(count) if (device := _device(pynvml, index))]
    return Nvml(pynvml, devices) if devices else None


def _device(nvml: Any, index: int) -> tuple[Gpu, object] | None:
    try:
        handle = nvml.nvmlDeviceGetHandleByIndex(index)
        if not _is_offered(index, uuid := nvml.nvmlDeviceGetUUID(handle)):
            return None
        if _is_partitioned(nvml, handle):
            log.warning("GPU %d is not offered, as it is in MIG mode", index)
            return None
        return Gpu(uuid, nvml.nvmlDeviceGetMemoryInfo(handle).total, nvml.nvmlDeviceGetName(handle)), handle
    except nvml.NVMLError as error:
        log.warning("GPU %d is not offered, as the NVIDIA driver fails: %s", index, error)
        return None


def _is_offered(index: int, uuid: str) -> bool:
    """NVML itself ignores the agent's CUDA_VISIBLE_DEVICES."""
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return True
    names = [name.strip() for name in visible.split(",")]
    return str(index) in names or any(name.startswith("GPU-") and uuid.startswith(name) for name in names)


def _is_partitioned(nvml: Any, handle: object) -> bool:
    try:
        return bool(nvml.nvmlDeviceGetMigMode(handle)[0] == nvml.NVML_DEVICE_MIG_ENABLE)
    except (nvml.NVMLError_NotSupported, nvml.NVMLError_FunctionNotFound):
        return False


def share_left(uses: Sequence[GpuUse | None], mesh_pids: Container[int]) -> float | None:
    """What other tenants leave of the GPU that they use most, among those that can tell."""
    known = [foreign for use in uses if use and (foreign := _foreign_use(use, mesh_pids)) is not None]
    return round(max(1 - max(known), 0.0), 2) if known else None


def _foreign_use(use: GpuUse, mesh_pids: Container[int]) -> float | None:
    # A process that has ended, or that NVML names by its pid outside this container, may be the mesh's own.
    others = {pid for pid in use.pids if pid not in mesh_pids}
    if not all(map(psutil.pid_exists, others)):
        return None
    if use.by_pid is not None:
        return sum(share for pid, share in use.by_pid.items() if pid in others)
    if not others:
        return 0.0
    return use.total if others == use.pids else None
