"""A stand-in for libnvidia-ml.so.1, beneath the real `pynvml`: it takes the C arguments and gives the C replies.

Its GPUs are read from a JSON file at each call: {"fails": {FUNCTION: ERROR}, "gpus": [GPU]}, where a GPU is
{"uuid", "mem", "mig", "compute": {PID: PERCENT}, "graphics": {PID: PERCENT}, "fails": {FUNCTION: ERROR}}.
As a script, `nvml.py FILE PYTHON -m MODULE ARGUMENT...` runs that module on it.
"""

import ctypes
import json
import runpy
import sys
import time
from pathlib import Path

import pynvml
from pynvml import NVML_ERROR_INSUFFICIENT_SIZE, NVML_ERROR_NOT_FOUND, NVML_ERROR_NOT_SUPPORTED, NVML_SUCCESS

GIB = 1 << 30
_REAL_CDLL = ctypes.CDLL


def describe(path, *gpus, fails=None):
    listed = [{"uuid": f"GPU-{n:08x}-0000-0000-0000-000000000000", "mem": 16 * GIB} | g for n, g in enumerate(gpus)]
    Path(f"{path}.new").write_text(json.dumps({"gpus": listed, "fails": fails or {}}))
    Path(f"{path}.new").replace(path)
    return [gpu["uuid"] for gpu in listed]


def install(path, set_attribute=setattr):
    def load(name, *arguments, **options):
        return Library(path) if name == "libnvidia-ml.so.1" else _REAL_CDLL(name, *arguments, **options)

    set_attribute(ctypes, "CDLL", load)
    set_attribute(pynvml, "CDLL", load)
    set_attribute(pynvml, "nvmlLib", None)
    set_attribute(pynvml, "_nvmlGetFunctionPointer_cache", {})


class Library:
    def __init__(self, path):
        self._path, self._initialised = Path(path), False

    def __getattr__(self, symbol):
        name = symbol.removeprefix("nvml").removeprefix("DeviceGet").partition("_v")[0]
        return lambda *arguments: self._call(name, [getattr(each, "_obj", each) for each in arguments])

    def _call(self, name, arguments):
        machine = json.loads(self._path.read_text())
        if name in machine["fails"]:
            return machine["fails"][name]
        self._initialised |= name == "InitWithFlags"
        if not self._initialised:
            return pynvml.NVML_ERROR_UNINITIALIZED
        if name in _OF_MACHINE:
            return _OF_MACHINE[name](machine["gpus"], *arguments) or NVML_SUCCESS
        gpu = machine["gpus"][ctypes.cast(arguments[0], ctypes.c_void_p).value - 1]
        return gpu.get("fails", {}).get(name) or _OF_GPU[name](gpu, *arguments[1:]) or NVML_SUCCESS


def _handle(gpus, index, handle):
    ctypes.c_void_p.from_buffer(handle).value = index.value + 1
    return gpus[index.value].get("fails", {}).get("HandleByIndex")


def _fill(array, count, rows):
    """With too little room, the count that is needed comes back."""
    room, count.value = count.value, len(rows)
    if room < len(rows):
        return NVML_ERROR_INSUFFICIENT_SIZE
    for entry, row in zip(array or (), rows, strict=False):
        for field, value in row.items():
            setattr(entry, field, value)
    return NVML_SUCCESS


def _running(kind):
    return lambda gpu, count, array: _fill(array, count, [{"pid": int(pid)} for pid in gpu.get(kind, {})])


def _busy(gpu):
    return gpu.get("compute", {}) | gpu.get("graphics", {})


def _samples(gpu, array, count, since):
    """Only processes that were at work have one."""
    now = round(time.time() * 1e6)
    rows = [{"pid": int(pid), "smUtil": percent, "timeStamp": now} for pid, percent in _busy(gpu).items() if percent]
    return _fill(array, count, rows) if rows and since.value < now else NVML_ERROR_NOT_FOUND


_OF_MACHINE = {
    "InitWithFlags": lambda _gpus, _flags: None,
    "Count": lambda gpus, count: setattr(count, "value", len(gpus)),
    "HandleByIndex": _handle,
}
_OF_GPU = {
    "UUID": lambda gpu, text, _size: setattr(text, "value", gpu["uuid"].encode()),
    "Name": lambda _gpu, text, _size: setattr(text, "value", b"NVIDIA T4"),
    "MemoryInfo": lambda gpu, memory: setattr(memory, "total", gpu["mem"]),
    "MigMode": lambda gpu, now, _next: setattr(now, "value", gpu["mig"]) if "mig" in gpu else NVML_ERROR_NOT_SUPPORTED,
    "ComputeRunningProcesses": _running("compute"),
    "GraphicsRunningProcesses": _running("graphics"),
    "ProcessUtilization": _samples,
    "UtilizationRates": lambda gpu, rates: setattr(rates, "gpu", min(sum(_busy(gpu).values()), 100)),
}

if __name__ == "__main__":
    install(sys.argv[1])
    del sys.path[0]  # this folder has modules named like libraries
    sys.argv = sys.argv[4:]
    runpy.run_module(sys.argv[0], run_name="__main__")
