"""Themes for the guards that the simulator's own themes reach too seldom for a short search."""

from tests.simulator import commands, faults
from tests.simulator.themes import GANG_THEMES, Theme

FENCED = {"on_loss": "replace", "replicas": 1, "kind": "service"}
SHORT_FENCE = {"lease": 2.0, "fence": 1.5, "replace_after": 1.6}


def lag_the_leader(mesh, lag_s):
    if mesh.doc.leader:
        link = mesh.machines[mesh.doc.leader.name].link
        link.stale_until, link.lag_s = mesh.time.now + 8.0, lag_s


def claim_follows_lost_lease(mesh, rng, member):
    lag_the_leader(mesh, 0.5)
    faults.lease_expires(mesh, rng, member)
    mesh.machines[member].life.paused_until = mesh.time.now + 0.3


def holder_rejoins_unseen(mesh, rng, member):
    mesh.machines[member].crash_agent(3.0)
    mesh.time.after(2.6, lambda: lag_the_leader(mesh, 8.0))


def removal_on_a_busy_member(mesh, rng, member):
    commands.remove(mesh, rng, member)
    commands.owner_arrives(mesh, rng, member)


def only(fault, command, task, **fields):
    return Theme((fault,) * 5, (command,) * 3, (task,), **fields)


AMBUSHES = {
    "pause holds autoreform back": only(faults.watch_breaks, commands.pause_or_resume, "lead", gangs=True),
    "a gang that finishes as it is halted is done": GANG_THEMES[1]._replace(commands=(commands.stop,) * 3),
    "an abort is conditional on the move": only(claim_follows_lost_lease, commands.move, "claim"),
    "a replacement is conditional on no new join": only(
        holder_rejoins_unseen, commands.start, "Kill", moves=1, spec=FENCED, policy=SHORT_FENCE
    ),
    "the keeper has the fence before it is acknowledged": only(
        faults.agent_crashes, commands.change_on_loss, "SetFence", spec=FENCED | {"on_loss": "wait"}, policy=SHORT_FENCE
    ),
    "a removed anchor has no followers": only(
        faults.watch_breaks,
        removal_on_a_busy_member,
        "lead",
        moves=1,
        policy={"max_in_flight": 2, "moves_per_min": 20, "dwell": 2.0, "keep_copies_for": 600.0},
        pairs=1.0,
    ),
}
