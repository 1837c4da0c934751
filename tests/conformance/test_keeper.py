"""What every Keeper promises. tests/runtime has all that only the real one does."""

import pytest
import trio

from meshctl.model.capabilities import KNOWN
from meshctl.model.keys import KEEPER_PREFIX
from meshctl.runtime.link import KeeperError
from tests.conformance import fence_checks
from tests.conformance.keepers import ID, NOT_SICK, Fake, real_bench


@pytest.fixture
async def bench(time, tmp_path):
    if time:
        yield Fake(time)
        return
    async with real_bench(tmp_path) as real:
        yield real


@pytest.mark.parametrize("check", fence_checks.ALL, ids=lambda check: check.__name__)
async def test_the_fence(bench, time, check):
    await check(bench)


@pytest.mark.parametrize("end", ["stop", "kill"])
async def test_a_program_runs_until_it_is_ended_and_only_then_can_be_forgotten(bench, time, end):
    keeper = bench.keeper
    await keeper.start(bench.launch(on_owner="evict"))
    process = await bench.reaches("running")
    assert (process.epoch, process.was_ready, process.on_owner) == (1, True, "evict") and process.pid
    assert process.started_at <= bench.now() and (await keeper.usage()).keys() == {"", ID}
    for refused in (keeper.forget(ID), keeper.start(bench.launch())):
        with pytest.raises(KeeperError, match="still running"):
            await refused
    await getattr(keeper, end)(ID)
    assert bench.process.state in ("stopping", "stopped")
    assert (await bench.reaches("stopped")).stopped_at >= process.started_at
    await bench.falls_silent()
    await keeper.forget(ID)
    await keeper.stop(ID)
    assert not keeper.processes


async def test_a_job_is_done_or_fails_after_its_restarts(bench, time):
    await bench.keeper.start(bench.launch(0, job=True))
    assert ((done := await bench.reaches("done")).exit_code, done.was_ready) == (0, True)
    await bench.keeper.start(bench.launch(3, job=True, max_restarts=1))
    failed = await bench.reaches("failed")
    assert (failed.exit_code, failed.restarts, failed.reason) == (3, 1, "exited with status 3")


async def test_a_service_is_started_again_whatever_its_status(bench, time):
    await bench.keeper.start(bench.launch(0))
    await bench.until(lambda: bench.process.restarts >= 2)
    assert not bench.process.over


async def test_a_program_is_frozen_while_any_reason_is_left(bench, time):
    await bench.keeper.start(bench.launch())
    await bench.writes()
    await bench.keeper.freeze(ID, "owner")
    async with bench.keeper.frozen_for_copy(ID):
        written = bench.written()
    await bench.until(lambda: bench.process.frozen == ("owner",))
    await bench.falls_silent()
    assert bench.written() == written
    await bench.keeper.thaw(ID, "owner")
    await bench.writes()


async def test_a_program_is_held_still_unseen_and_leaving_tells_if_it_was_not(bench, time):
    keeper = bench.keeper
    await keeper.start(bench.launch())
    await bench.writes()
    for _ in range(20):
        async with keeper.held_still(ID, 600):
            written = bench.written()
            await trio.sleep(0.01)
            assert bench.written() == written
    await bench.writes()
    assert not bench.process.frozen
    for disturb, limit_s in ((bench.writes, 0.2), (bench.replace_keeper, 600), (lambda: keeper.stop(ID), 600)):
        with pytest.raises(KeeperError, match="did not stay still"):
            async with keeper.held_still(ID, limit_s):
                await trio.sleep(0.3)
                await disturb()


async def test_a_program_that_is_not_fenced_outlives_its_keeper(bench, time):
    await bench.keeper.start(bench.launch())
    await bench.reaches("running")
    await bench.replace_keeper()
    await bench.writes()
    assert (bench.process.state, bench.process.restarts) == ("running", 0)


async def test_a_fence_can_be_put_on_and_taken_off(bench, time):
    await bench.keeper.start(bench.launch())
    await bench.writes()
    await bench.keeper.set_fence(ID, 600.0)
    assert (bench.process.fence_s, bench.process.frozen) == (600.0, ("fence",))
    await bench.falls_silent()
    await bench.keeper.set_fence(ID, None)
    await bench.writes()


async def test_hooks_give_their_status_and_a_spare_port_is_not_a_taken_one(bench, time):
    statuses = [(await bench.keeper.run_hook(bench.launch(), (name,), 30))[0] for name in ("true", "false")]
    assert statuses == [0, 1] and await bench.keeper.why_cannot_run(bench.launch(), ()) is None
    assert bench.keeper.spare_port(range(0, 65536, 2)) % 2 == 1


async def test_a_keeper_honours_every_key_and_one_that_is_too_old_for_a_key_starts_nothing(bench, time):
    keeper, launch = bench.keeper, bench.launch(needs=tuple(sorted(KNOWN)))
    assert await keeper.why_cannot_run(launch, ()) is None
    keeper.version = "0.1.0"
    keeper.capabilities = tuple(set(keeper.capabilities) - {f"{KEEPER_PREFIX}stop_scope"})
    assert (await keeper.why_cannot_run(launch, ())).startswith("stop_scope needs a later keeper than 0.1.0: drain")
    with pytest.raises(KeeperError, match="stop_scope needs a later keeper"):
        await keeper.start(launch)


async def test_a_program_whose_check_fails_is_restarted_but_not_while_it_is_frozen(bench, time):
    await bench.keeper.start(bench.launch(ready=NOT_SICK, unhealthy_after=2.0))
    await bench.writes()
    await bench.reaches("running")
    await bench.keeper.freeze(ID, "owner")
    bench.fall_sick()
    await trio.sleep(3.0)
    assert (bench.process.times_unhealthy, bench.process.restarts) == (0, 0)
    await bench.keeper.thaw(ID, "owner")
    await bench.until(lambda: bench.process.reason == "its ready check fails")
    assert (bench.process.state, bench.process.restarts) == ("starting", 0)
    await bench.until(lambda: bench.process.restarts == 1 and bench.process.state == "running")
    assert (bench.process.times_unhealthy, bench.process.reason) == (1, "unhealthy: its ready check failed for 2 s")
