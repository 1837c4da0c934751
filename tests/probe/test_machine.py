import os
import platform

import psutil
import pytest

from meshctl.model.errors import BadInput
from meshctl.probe.machine import Machine, describe, parse_cpus

CORES = sorted(os.sched_getaffinity(0))


def test_a_list_of_cores_is_sorted_and_counts_each_once():
    assert parse_cpus(", ".join(map(str, CORES[::-1] * 2))) == tuple(CORES)


def test_ranges_include_both_ends(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(8)))
    assert parse_cpus("0-3,6") == (0, 1, 2, 3, 6)


@pytest.mark.parametrize(
    ("text", "cause"),
    [("", "not a core"), ("-1", "not a core"), ("0;1", "not a core"), ("1-0", "backwards"), ("0-99999", "may use")],
)
def test_a_bad_list_names_its_cause(text, cause):
    with pytest.raises(BadInput, match=cause):
        parse_cpus(text)


def test_a_machine_offers_what_it_is_told_to_or_all():
    assert describe(None, None) == Machine(len(CORES), psutil.virtual_memory().total, platform.machine())
    assert describe((CORES[0],), 2**20) == Machine(1, 2**20, platform.machine())


@pytest.mark.parametrize("mem", [0, 2**59])
def test_memory_that_is_not_there_is_refused(mem):
    with pytest.raises(BadInput, match="cannot offer"):
        describe(None, mem)
