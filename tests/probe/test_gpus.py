import os
import sys

import pynvml
import pytest

from meshctl.model.hardware import Gpu, NumaNode
from meshctl.probe import gpus
from meshctl.probe.gpus import open_nvml, share_left
from meshctl.probe.topology import numa_nodes
from tests.support import nvml

GUEST, OWNER, UNSEEN = os.getpid(), os.getppid(), 1 << 23  # the last is above any pid_max
NO_SAMPLES = {"ProcessUtilization": pynvml.NVML_ERROR_NOT_SUPPORTED}
LOST = {"ComputeRunningProcesses": pynvml.NVML_ERROR_GPU_IS_LOST}


@pytest.fixture
def driver(tmp_path, monkeypatch):
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    nvml.install(tmp_path / "gpus", monkeypatch.setattr)
    return lambda *listed, **options: nvml.describe(tmp_path / "gpus", *listed, **options)


def test_gpus_are_found_by_uuid(driver):
    first, second = driver({}, {"mem": 5, "mig": 0})
    assert open_nvml().gpus == (Gpu(first, 16 * nvml.GIB, "NVIDIA T4"), Gpu(second, 5, "NVIDIA T4"))


def test_no_library_is_silent_and_no_binding_is_named(driver, monkeypatch, caplog):
    driver({})
    with monkeypatch.context() as patch:
        patch.setattr(gpus, "LIBRARY", "libmeshctl-absent.so")
        assert open_nvml() is None
    assert not caplog.messages
    monkeypatch.setitem(sys.modules, "pynvml", None)
    assert open_nvml() is None
    (message,) = caplog.messages
    assert message.startswith("no GPU is offered, though there is an NVIDIA driver: run `pip install '.[gpu]'`")


def test_a_failing_driver_gets_one_line(driver, caplog):
    driver({}, fails={"InitWithFlags": pynvml.NVML_ERROR_DRIVER_NOT_LOADED})
    assert open_nvml() is None
    assert caplog.messages == ["no GPU is offered, as the NVIDIA driver fails: Driver Not Loaded"]


def test_a_lost_or_partitioned_gpu_leaves_the_others(driver, caplog):
    *_, good = driver({"fails": {"HandleByIndex": pynvml.NVML_ERROR_GPU_IS_LOST}}, {"mig": 1}, {})
    assert [gpu.uuid for gpu in open_nvml().gpus] == [good]
    assert [message.split()[-1] for message in caplog.messages] == ["lost", "mode"]


def test_the_agents_own_variable_limits_what_it_offers(driver, monkeypatch):
    uuids = driver({}, {}, {})
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", f"0,{uuids[2][:12]}")
    assert [gpu.uuid for gpu in open_nvml().gpus] == [uuids[0], uuids[2]]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert open_nvml() is None


@pytest.mark.parametrize(
    ("listed", "share"),
    [
        ([{}], 1),
        ([{"compute": {GUEST: 100}}], 1),
        ([{"compute": {GUEST: 20}, "graphics": {OWNER: 80}}], 0.2),
        ([{"compute": {OWNER: 0}}], 1),
        ([{"compute": {OWNER: 10}}, {"compute": {OWNER: 60}}], 0.4),
        ([{"compute": {GUEST: 90}, "fails": NO_SAMPLES}], 1),
        ([{"compute": {OWNER: 90}, "fails": NO_SAMPLES}], 0.1),
        ([{"compute": {GUEST: 50, OWNER: 40}, "fails": NO_SAMPLES}], None),
        ([{"compute": {UNSEEN: 100}}], None),
        ([{"fails": LOST}], None),
        ([{"fails": LOST}, {"compute": {OWNER: 90}}], 0.1),
    ],
)
def test_the_share_left_counts_only_other_tenants(driver, listed, share):
    driver(*listed)
    assert share_left(open_nvml().read(), {GUEST}) == share


def test_numa_nodes_hold_only_the_members_cores(tmp_path):
    for number, cpus in {0: "0-1,4", 2: "", 10: "2-3,5"}.items():
        (folder := tmp_path / f"node{number}").mkdir()
        (folder / "cpulist").write_text(f"{cpus}\n")
        (folder / "meminfo").write_text(f"Node {number} MemTotal:   {number + 1} kB\nNode {number} MemFree: 0 kB\n")
    assert numa_nodes({1, 3, 4}, tmp_path) == (NumaNode((1, 4), 1024), NumaNode((3,), 11 * 1024))
    assert numa_nodes({0, 1}, tmp_path) == numa_nodes({0}, tmp_path / "absent") == ()
