from meshctl.web.history import KEPT_S, POINTS, STEP_S, History, Sample

START = 1_800_000_000


def record(history, seconds, owner):
    for second in seconds:
        history.record(START + second, {"a": None if owner is None else Sample(owner, 0, 0, 0, 0)})


def owners(history):
    return history.series("a", "owner_cpu", history.window())


def test_it_keeps_an_hour_and_shows_means():
    history = History()
    record(history, range(0, 600, STEP_S), 99)
    assert history.window().span_s == 600
    for second in range(600, 600 + KEPT_S, STEP_S):
        record(history, [second], 10 if second % 4 else 30)
    assert (history.window().start, history.window().span_s) == (START + 600, KEPT_S)
    assert owners(history) == [20] * POINTS


def test_an_outage_and_a_member_that_is_down_leave_gaps_but_a_slow_overview_does_not():
    history = History()
    record(history, [0, 4], 10)
    record(history, [6], None)
    record(history, [8, 18], 20)
    assert owners(history)[-11:] == [None, 10, 10, 10, None, 20, None, None, None, None, 20]


def test_a_forgotten_member_and_a_clock_that_jumps_leave_nothing():
    history = History()
    for jump in (-100, 10**8):
        record(history, [0], 10)
        record(history, [jump], 20)
        assert set(owners(history)) == {None, 20}
    history.record(START + 10**8 + STEP_S, {})
    assert set(owners(history)) == {None}
