"""`run` against a real store that holds what agents would have written."""

import json

import pytest
import trio
from msgspec.structs import replace

from meshctl.client import Client, MeshError, connect
from meshctl.model.programs import Result
from tests.support.seeding import member, on_store, placed, report, seed


@pytest.fixture
def programs(store):
    return lambda: on_store(store, lambda mesh: mesh.read()).programs


def finish(store, state="done", generation=1):
    instance = on_store(store, lambda mesh: mesh.read()).instances["fit:0"]
    seed(store, replace(instance, active=False, result=Result(state, generation, int(state == "failed"))))


@pytest.fixture
def running(store):
    seed(store, *member("a"), report("a", "fit"), *placed("fit", "a", kind="job"))


def test_options_mean_what_a_file_means(cli, programs):
    options = "--cpu 2 --mem 1GiB --gpus 1 --gpu-mem 2GiB --priority -3 --env A=b=c --env B= --user nobody --port web"
    options += " --port db=5000 --require class=big --pin a --pin b --max-restarts 0 --on-owner freeze --on-loss wait"
    settings = ["--set", "stop_timeout=1m", "--set", "ready={ tcp = 'web' }", "--set", "forbid=['x=y']"]
    command = ["train", "--cpu", "9", "--", "a b", "--help"]
    assert cli.ok("run", "fit", *options.split(), *settings, "--", *command) == "fit: created\n"
    keys = {"cpu": 2, "mem": "1GiB", "gpus": 1, "gpu_mem": "2GiB", "priority": -3, "env": {"A": "b=c", "B": ""}}
    keys |= {"user": "nobody", "ports": {"web": "auto", "db": 5000}, "require": ["class=big"], "pin": ["a", "b"]}
    keys |= {"max_restarts": 0, "on_owner": "freeze", "stop_timeout": 60, "ready": {"tcp": "web"}, "forbid": ["x=y"]}
    cli.apply(json.dumps({"programs": {"same": {"command": command, "kind": "job", **keys}}}))
    assert programs()["fit"].spec == programs()["same"].spec


def test_a_stopped_service(cli, programs):
    out = cli.ok("run", "web", "--service", "--stopped", "--json", "--", "serve")
    assert json.loads(out) == {"name": "web", "action": "created", "warnings": [], "status": None} | {
        "tasks": 0,
        "sent_bytes": None,
    }
    assert (programs()["web"].spec.kind, programs()["web"].stopped) == ("service", True)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fit train", "after `--`"),
        ("fit --", "after `--`"),
        ("fit python -- train", "after `--`"),
        ("-- python train", "NAME"),
        ("a/b -- train", "a/b"),
        ("fit --mem 512 -- train", "--mem: "),
        ("fit --gpu-mem lots -- train", "--gpu-mem: "),
        ("fit --group-size 0 -- train", "--group-size: "),
        ("fit --on-owner frezee -- train", "--on-owner: expected one of"),
        ("fit --port web=0 -- train", "--port web: "),
        ("fit --require gpu -- train", "--require: expected"),
        ("fit --env A -- train", "--env: 'A' needs `=`"),
        ("fit --env A=1 --env A=2 -- train", "--env: 'A' is given twice"),
        ("fit --set cpu=x -- train", "--set cpu: "),
        ("fit --set cpu_limt=1 -- train", "--set cpu_limt: unknown key"),
        ("fit --cpu 2 --set cpu_limit=1 -- train", "--set cpu_limit: 1 is below"),
        ("fit --cpu 2 --set cpu=1 -- train", "--cpu sets it too"),
        ("fit --set kind=service -- train", "--service"),
        ("fit --set pin=[a -- train", "--set pin: expected a TOML list"),
        ("fit -- train ${MESH_NOPE}", "CMD: unknown variable"),
        ("fit --stopped --wait -- train", "never return"),
    ],
)
def test_bad_input_names_the_option(cli, programs, line, message):
    ran = cli("run", *line.split())
    assert (ran.status, message in ran.err, programs()) == (2, True, {}), ran


def test_a_user_before_the_command_is_the_stores(cli):
    assert "are for etcd" in cli("--user", "operator", "run", "fit", "--", "train").err


@pytest.mark.parametrize(("name", "state"), [("fit", "running"), ("queued", "waiting"), ("held", "stopped")])
@pytest.mark.parametrize("command", ["train", "other"])
def test_a_name_in_use_is_refused(cli, running, programs, name, state, command):
    cli.ok("run", "queued", "--", "train")
    cli.ok("run", "held", "--stopped", "--", "train")
    before = programs()
    ran = cli("run", name, "--", command)
    assert (ran.status, programs()) == (1, before)
    assert f"is {state}" in ran.err and f"meshctl rm {name}" in ran.err


@pytest.mark.parametrize("state", ["done", "failed"])
def test_a_finished_job_runs_again_on_its_state(cli, store, running, programs, state):
    lineage = programs()["fit"].lineage
    for generation in (1, 2):  # with a new command, then with the same
        finish(store, state, generation)
        assert "runs again, on the state that it left" in cli.ok("run", "fit", "--", "more")
        program = programs()["fit"]
        assert (program.lineage, program.generation, program.spec.command) == (lineage, generation + 1, ("more",))
        assert cli("run", "fit", "--", "more").status == 1


def test_a_removed_name_says_that_its_state_returns(cli, running, programs):
    cli.ok("rm", "fit")
    assert "state was still kept" in cli.ok("run", "fit", "--", "more")
    assert (programs()["fit"].removed, programs()["fit"].generation) == (False, 2)


@pytest.mark.parametrize(("state", "status"), [("done", 0), ("failed", 1)])
def test_wait_exits_0_only_for_a_job_that_is_done(cli, store, running, monkeypatch, state, status):
    finish(store)
    wait = Client.wait
    monkeypatch.setattr(Client, "wait", lambda *arguments: (finish(store, state, 2), wait(*arguments))[1])
    assert cli("run", "fit", "--wait", "--", "train").status == status


async def test_of_many_that_race_for_a_name_one_wins(store):
    winners = []

    async def race(command):
        async with connect(store) as client:
            try:
                winners.append((command, (await client.run("fit", [command])).action))
            except MeshError as error:
                assert "exists already" in str(error)

    async with trio.open_nursery() as nursery:
        for number in range(6):
            nursery.start_soon(race, f"train{number}")
    [(command, action)] = winners
    doc = await trio.to_thread.run_sync(on_store, store, lambda mesh: mesh.read())
    assert (action, doc.programs["fit"].spec.command) == ("created", (command,))
