import math

import pytest

from meshctl.model.members import LOAD_HEARTBEAT_S, Use
from meshctl.model.policy import Policy
from meshctl.model.sample import Sample
from meshctl.sched.members.load_reports import LoadReporter


def reports(cores_by_second, use=None):
    reporter, sent = LoadReporter("a", 8, 16 << 30), {}
    for now, cores in enumerate(cores_by_second):
        if load := reporter.measure(Sample(cores, 0, None, 1 << 40), use or {}, Policy(), now):
            reporter.sent(sent.setdefault(now, load), now)
    return sent


def test_steady_load_is_sent_only_as_a_heartbeat():
    assert list(reports([1, 1.02] * 25)) == [0, LOAD_HEARTBEAT_S, 2 * LOAD_HEARTBEAT_S]


def test_the_smallest_change_is_sent_if_the_latch_would_see_it():
    assert list(reports([3.99, 3.99, 4.01, 4.01, 3.99])) == [0, 2, 4]


def test_smoothing_is_a_time_constant():
    load = reports([0] + [8] * 10)[10]
    assert (load.foreign_cpu, load.smooth_cpu) == (8, pytest.approx(8 * (1 - 1 / math.e), abs=0.001))


def test_a_programs_first_moments_are_not_reported():
    sent = reports([0] * 6, {"p:0": Use(2, 1 << 20)})
    assert {now: load.use for now, load in sent.items()} == {0: {}, 5: {"p:0": Use(2, 1 << 20)}}
