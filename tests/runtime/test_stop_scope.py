"""Who gets the stop signal."""

from tests.support.processes import until

CHILD = "sh -c \"trap 'echo child >> asked; exit' TERM; : > up; until [ -e leave ]; do sleep 0.01; done\""
PARENT = f"trap 'echo parent >> asked; : > leave; wait; exit' TERM; {CHILD} & wait"


async def stopped(rig):
    await until((rig.cwd / "up").exists)
    await rig.keeper.stop("p:0")
    await rig.reaches("stopped")
    return rig.read("asked").split()


async def test_only_the_first_process_is_asked(each):
    await each.start(PARENT, stop_scope="main")
    assert await stopped(each) == ["parent"]


async def test_of_a_program_in_the_background_the_oldest_process_is_asked(rig):
    (rig.cwd / "daemon").write_text(PARENT)
    await rig.start("sh daemon & echo $! > helper", stop_scope="main")
    daemon = await rig.helper()
    await until(lambda: rig.process.pid == daemon)
    assert await stopped(rig) == ["parent"]


async def test_what_the_first_process_leaves_behind_is_killed_after_the_timeout(rig):
    await rig.start(f"{CHILD} & wait", stop_scope="main", stop_timeout=0.3)
    assert await stopped(rig) == []


async def test_after_a_crash_nobody_is_left_to_pass_the_signal_on_so_all_get_it(rig):
    await rig.start(f"{CHILD} & until [ -e up ]; do sleep 0.01; done; exit 1", stop_scope="main", stop_timeout=300)
    await until(lambda: "child" in rig.read("asked"))
