"""Others may load this machine too, so real load is judged by bounds that their work cannot break."""

import os
import resource
import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from meshctl.probe.load import LoadSensor, busy_seconds

CORE = max(os.sched_getaffinity(0))
WORK_S = 0.6
# The kernel counts a core's time in ticks.
SLACK_S = 0.2
SPIN = f"import os, time; os.sched_setaffinity(0, [{CORE}])\nwhile time.process_time() < {WORK_S}: pass"


def work_in_a_child():
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([sys.executable, "-S", "-c", SPIN], check=True, timeout=120)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def work_here():
    until = time.process_time() + WORK_S
    while time.process_time() < until:
        pass
    return 0.0


def foreign_and_elapsed_seconds(sensor, work):
    """`work` returns the CPU seconds to report as the mesh's."""
    sensor.sample(0, 0)
    began = time.monotonic()
    mesh_cpu_s = work()
    elapsed_s = time.monotonic() - began
    return sensor.sample(mesh_cpu_s, 0).foreign_cpu * elapsed_s, elapsed_s


@pytest.fixture
def on_one_core(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, [CORE])
    yield LoadSensor(tmp_path, (CORE,), None)
    os.sched_setaffinity(0, allowed)


def test_a_stranger_counts_even_after_it_has_exited(on_one_core):
    foreign_s, _ = foreign_and_elapsed_seconds(on_one_core, lambda: 0 * work_in_a_child())
    assert foreign_s > WORK_S - SLACK_S


@pytest.mark.parametrize("work", [work_in_a_child, work_here])
def test_the_meshs_own_work_does_not_count(on_one_core, work):
    foreign_s, elapsed_s = foreign_and_elapsed_seconds(on_one_core, work)
    assert foreign_s < elapsed_s - WORK_S + SLACK_S


def test_a_sample_needs_an_earlier_reading_from_the_same_keeper(tmp_path):
    sensor = LoadSensor(tmp_path, None, None)
    assert [sensor.sample(cpu_s, 0) is not None for cpu_s in (5, 5, 1, 2)] == [False, True, False, True]


def second_sample(data_dir, mem=None, mesh_cpu_s=0, mesh_mem=0):
    sensor = LoadSensor(data_dir, None, mem)
    sensor.sample(0, 0)
    return sensor.sample(mesh_cpu_s, mesh_mem)


def test_foreign_load_is_never_negative(tmp_path):
    sample = second_sample(tmp_path, mesh_cpu_s=1000, mesh_mem=2**50)
    assert (sample.foreign_cpu, sample.foreign_mem) == (0, 0)


def test_only_work_on_the_chosen_cores_counts():
    stat = [
        b"cpu  9999 9999 9999 9999 9999 9999 9999 9999 0 0",
        b"cpu0 9999 0 0 0 0 0 0 0 0 0",
        b"cpu2 100 200 400 9999 9999 800 1600 9999 50 50",
        b"intr 1",
    ]
    assert busy_seconds(stat, {2}) == 3100 / os.sysconf("SC_CLK_TCK")


@pytest.mark.parametrize(("allowance_gib", "foreign_gib"), [(None, 10), (4, 0), (8, 2)])
def test_others_take_from_an_allowance_only_once_the_rest_is_full(tmp_path, monkeypatch, allowance_gib, foreign_gib):
    memory = psutil.virtual_memory()._replace(total=16 * 2**30, available=5 * 2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    mesh_mem = 2**30 - psutil.Process().memory_info().rss
    sample = second_sample(tmp_path, mem=allowance_gib and allowance_gib * 2**30, mesh_mem=mesh_mem)
    assert sample.foreign_mem == pytest.approx(foreign_gib * 2**30, abs=2**23)


@pytest.mark.parametrize(("cache_gib", "foreign_gib"), [(8, 4), (0.5, 11), (64, 11)])
def test_what_zfs_would_give_back_is_nobodys(tmp_path, monkeypatch, cache_gib, foreign_gib):
    memory = psutil.virtual_memory()._replace(total=16 * 2**30, available=5 * 2**30)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr("meshctl.probe.load._ZFS_CACHE", tmp_path / "arcstats", raising=False)
    rows = {"c_min": 2**30, "size": int(cache_gib * 2**30), "hdr_size": 7}
    (tmp_path / "arcstats").write_text("".join(f"{name:<32}4    {size}\n" for name, size in rows.items()))
    sample = second_sample(tmp_path, mesh_mem=-psutil.Process().memory_info().rss)
    assert sample.foreign_mem == pytest.approx(foreign_gib * 2**30, abs=2**23)


def test_pressure_rises_when_two_want_one_core(on_one_core):
    on_one_core.sample(0, 0)
    with subprocess.Popen([sys.executable, "-S", "-c", SPIN]):
        work_here()
    pressure = on_one_core.sample(0, 0).psi_cpu
    if pressure is None:
        with pytest.raises(OSError):
            Path("/proc/pressure/cpu").read_bytes()
    else:
        assert 0 < pressure <= 1


def test_free_disk_is_that_of_the_data_directory(tmp_path):
    assert 0 < second_sample(tmp_path).free_disk <= shutil.disk_usage(tmp_path).total
    assert second_sample(tmp_path / "gone").free_disk == 0
