"""What happens in the demo. The headings say what is done to the mesh; every timed line is one of its own notes."""

import json
import sys

from meshctl.cli.demo import counter
from meshctl.cli.demo.stage import Stage
from meshctl.cli.render.output import say
from meshctl.client.values import Status
from meshctl.model.errors import MeshError

LEADER, HOME, REFUGE = "ada", "bob", "cyd"
PROGRAM = "counter"
# Short timers. All three members share this machine's load, so its sensors must not call any of them busy.
POLICY = {"tick": "200ms", "hold": "1s", "smoothing": "1s", "owner_cpu": 1, "owner_psi": 1}


async def tell(stage: Stage) -> list[str]:
    """Returns the members on which the counter ran, in order."""
    await _form_mesh(stage)
    await _start_counter(stage)
    await _owner_returns(stage)
    await _kill_leader_mid_move(stage)
    return [HOME, REFUGE, HOME]


async def _form_mesh(stage: Stage) -> None:
    say("1. Three agents start on this machine, and elect a leader.", "cyan")
    await stage.client.set_policy(POLICY)
    await stage.start_agent(LEADER)
    await stage.until("a leader", lambda status: status.leader)
    for name in (HOME, REFUGE):
        await stage.start_agent(name)
    await stage.until("three members", lambda _: {LEADER, HOME, REFUGE} <= _noted(stage, "member_up"))


async def _start_counter(stage: Stage) -> None:
    _heading("2. A counter starts. Each step goes to its state, and to a ledger outside.")
    await stage.client.cordon(LEADER)  # it is killed later, and should not be an end of that move
    await stage.client.cordon(REFUGE)  # until there is a reason to go there
    has_counted = "import sys; sys.exit(sys.argv[2] not in open(sys.argv[1]).read())"
    program = {
        "command": [sys.executable, "-I", counter.__file__, str(stage.ledger), str(stage.hold)],
        "ready": {"command": [sys.executable, "-IS", "-c", has_counted, str(stage.ledger), " ${MESH_EPOCH}\n"]},
    }
    await stage.client.apply(json.dumps({"programs": {PROGRAM: program}}))
    await stage.until("the counter to run", lambda status: _runs_on(status, HOME))


async def _owner_returns(stage: Stage) -> None:
    _heading(f"3. The owner of {HOME} wants it back: meshctl owner busy --member {HOME}")
    await stage.client.owner_busy(HOME)
    await stage.client.uncordon(REFUGE)
    await stage.until("the counter to leave", lambda status: _runs_on(status, REFUGE))


async def _kill_leader_mid_move(stage: Stage) -> None:
    _heading(f"4. The owner leaves, and the counter is sent home: meshctl move {PROGRAM} {HOME}")
    stage.hold.touch()  # so that the handoff lasts until the leader is dead
    await stage.client.owner_auto(HOME)
    await stage.client.request_move(PROGRAM, HOME)
    status = await stage.until("the handoff", lambda s: s.leader and any(m.phase == "handoff" for m in s.moves))
    _heading(f"5. In the middle of that move, the leader is killed: kill -9 on {status.leader}")
    await stage.kill_agent(str(status.leader))
    stage.hold.unlink()
    await stage.until("a successor to end the move", lambda s: _runs_on(s, HOME))
    kinds = [note.kind for note in stage.notes if note.move == status.moves[0].id]
    if kinds[-2:] != ["move_resumed", "move_done"]:
        raise MeshError(f"the demo went wrong: the notes of the interrupted move are {', '.join(kinds)}")


def _runs_on(status: Status, member: str) -> bool:
    instance = status.programs[PROGRAM].instances[0]
    return (instance.member, instance.state) == (member, "running") and not status.moves


def _noted(stage: Stage, kind: str) -> set[str | None]:
    return {note.member for note in stage.notes if note.kind == kind}


def _heading(text: str) -> None:
    say()
    say(text, "cyan")
