"""The order in which a keeper that shuts down stops its programs."""

from contextlib import suppress

import pytest
import trio

from meshctl.model.programs import Instance, Program
from meshctl.model.spec import Spec
from meshctl.runtime.client import FORWARDER, KeeperError, open_keeper, stop_keeper
from meshctl.sched.worker.launch import launch_of
from tests.support.processes import until

SCRIPT = "trap 'echo $0 asked >> order; sleep 0.2; echo $0 gone >> order; exit' TERM; : > $0.up; sleep 300 & wait"


@pytest.mark.parametrize(
    ("feeds", "order"),
    [
        ({"db": (), "web": ("queue", "elsewhere"), "queue": ("db",)}, ["web", "queue", "db"]),
        ({"c": ("b",), "b": ("c",), "z": ("b",)}, ["z", "b", "c"]),
    ],
    ids=["chain", "cycle"],
)
async def test_a_program_stops_after_those_that_feed_it_even_with_no_agent(bare, feeds, order):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        for name, fed in feeds.items():
            launch = launch_of(Program(name, "l", Spec(("true",), feeds=fed)), Instance(name, 0, "l"), "/")
            await bare.start(["sh", "-c", SCRIPT, name], id=launch.id, feeds=launch.feeds)
        await until(lambda: len(list(bare.cwd.glob("*.up"))) == len(feeds))
    await stop_keeper(bare.data_dir)
    assert bare.read("order").splitlines() == [f"{name} {step}" for name in order for step in ("asked", "gone")]


async def test_a_fenced_program_is_asked_to_stop_before_its_fence_could_kill_it(bare):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.confirm()
        await bare.start(["sh", "-c", SCRIPT, "p"], fence_s=60)
        slow = "trap 'until grep -q p.gone order; do sleep 0.05; done; exit' TERM; : > web.up; sleep 300 & wait"
        await bare.start(slow, id="web:0", feeds=("p:0",), stop_timeout=200)
        await until(lambda: len(list(bare.cwd.glob("*.up"))) == 2)
    await stop_keeper(bare.data_dir)
    assert bare.read("order") == "p asked\np gone\n"


async def test_a_fenced_program_waits_for_its_feeder_while_its_agent_confirms_it(bare):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper, trio.open_nursery() as nursery:
        await bare.confirm()
        await bare.start(["sh", "-c", SCRIPT, "p"], fence_s=60)
        await bare.start(["sh", "-c", SCRIPT.replace("0.2", "5.5"), "web"], id="web:0", feeds=("p:0",))
        await until(lambda: len(list(bare.cwd.glob("*.up"))) == 2)
        nursery.start_soon(bare.keeper.shutdown)
        with suppress(KeeperError):
            while True:
                await bare.confirm()
                await trio.sleep(0.1)
    assert bare.read("order") == "web asked\nweb gone\np asked\np gone\n"


async def test_the_forwarder_is_no_instance_and_stops_after_them_all(bare):
    async with open_keeper(bare.data_dir, lambda: None) as bare.keeper:
        await bare.keeper.start_forwarder(bare.launch(["sh", "-c", SCRIPT, "forwarder"], id=FORWARDER))
        await bare.start(["sh", "-c", SCRIPT, "p"])
        await until(lambda: len(list(bare.cwd.glob("*.up"))) == 2)
        assert bare.keeper.forwarder.pid and list(bare.keeper.processes) == ["p:0"]
    await stop_keeper(bare.data_dir)
    assert bare.read("order") == "p asked\np gone\nforwarder asked\nforwarder gone\n"
