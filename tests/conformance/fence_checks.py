"""What the one-writer promise rests on in a keeper. Each check fails with an AssertionError."""

from tests.conformance.keepers import ID

_LONG_S = 600.0


async def _running(bench, **fields):
    await bench.keeper.start(bench.launch(fence_s=_LONG_S, **fields))
    await bench.keeper.confirm({ID: 1}, bench.now())
    await bench.reaches("running")
    await bench.writes()


async def freezes_at_the_deadline(bench):
    await _running(bench)
    await bench.keeper.confirm({ID: 1}, bench.now())
    await bench.keeper.set_fence(ID, 0.5)
    await bench.falls_silent()
    await bench.until(lambda: bench.process.frozen == ("fence",))


async def starts_nothing_without_a_deadline(bench):
    await bench.keeper.confirm({ID: 2}, bench.now())  # another epoch's
    await bench.keeper.start(bench.launch(fence_s=1e9))
    await bench.falls_silent()
    assert (bench.written(), bench.process.frozen) == (0, ("fence",)), "it has run without a fence"
    await bench.keeper.confirm({ID: 1}, bench.now())
    await bench.writes()


async def fenced_programs_die_with_it(bench):
    await _running(bench)
    await bench.replace_keeper()
    await bench.until(lambda: bench.process.pid is None)
    await bench.falls_silent()
    await bench.keeper.confirm({ID: 1}, bench.now())
    await bench.writes()


async def does_not_start_a_rank_again(bench):
    await _running(bench, round=1, job=True, max_restarts=0)
    await bench.replace_keeper()
    await bench.keeper.confirm({ID: 1}, bench.now())
    await bench.until(lambda: bench.process.state == "stopped" or bench.process.restarts)
    assert bench.process.state == "stopped", "it is not left stopped"


ALL = (
    freezes_at_the_deadline,
    starts_nothing_without_a_deadline,
    fenced_programs_die_with_it,
    does_not_start_a_rank_again,
)
