"""A theme for each guard that the simulator's own themes reach too seldom for a short search.

Any change to the agent gives every seed another story, so a guard must be caught again within a few dozen tries.
"""

from functools import partial

from meshctl.model.copies import INCOMING
from tests.simulator import commands as c
from tests.simulator import faults as f
from tests.simulator.records import PREFIX
from tests.simulator.themes import MEMORY_THEMES, Theme

ONE = {"replicas": 1, "kind": "service", "migrate": "state", "exclusive": True, "can_move": (), "before_stop": ()}
FENCED = ONE | {"on_loss": "replace"}
WAITS = ONE | {"on_loss": "wait"}
SYNCED = FENCED | {"standbys": 2, "sync_every": 1.0}
SHORT_FENCE = {"lease": 2.0, "fence": 1.5, "replace_after": 1.6, "tick": 0.5}
LONG_LEASE = SHORT_FENCE | {"lease": 15.0}
EAGER = {"max_in_flight": 2, "moves_per_min": 20, "dwell": 2.0, "move_cost": 0.0}


def nothing(mesh, rng, member):
    pass


def holder_of(mesh, member):
    return next((each.holder for each in mesh.doc.instances.values() if each.holder), member)


def on_holder(event):
    def strike(mesh, rng, member):
        event(mesh, rng, holder_of(mesh, member))

    strike.__name__ = event.__name__
    return strike


def dies_while_standbys_are_unheard(mesh, rng, member):
    """They take more syncs, and cannot tell of them."""
    for name, machine in mesh.machines.items():
        if name != member:
            machine.link.lossy_until = mesh.time.now + 8.0
    mesh.time.after(1.5, lambda: f.switch_off(mesh, member, 10.0))


def on_leader(event):
    def strike(mesh, rng, member):
        event(mesh, rng, mesh.doc.leader.name if mesh.doc.leader else member)

    strike.__name__ = event.__name__
    return strike


def lag(mesh, member, lag_s, span_s=12.0):
    link = mesh.machines[member].link
    link.stale_until, link.lag_s = mesh.time.now + span_s, lag_s


def lag_the_leader(mesh, lag_s):
    if mesh.doc.leader:
        lag(mesh, mesh.doc.leader.name, lag_s, 8.0)


def claim_follows_lost_lease(mesh, rng, member):
    lag_the_leader(mesh, 0.5)
    f.lease_expires(mesh, rng, member)
    mesh.machines[member].life.paused_until = mesh.time.now + 0.3


def holder_rejoins_unseen(mesh, rng, member):
    mesh.machines[member].crash_agent(3.0)
    mesh.time.after(2.6, lambda: lag_the_leader(mesh, 8.0))


def holder_is_away_twice(mesh, rng, member):
    mesh.machines[member].crash_agent(2.5)
    mesh.time.after(3.5, lambda: mesh.machines[member].crash_agent(2.5))


def removal_on_a_busy_member(mesh, rng, member):
    c.remove(mesh, rng, member)
    c.owner_arrives(mesh, rng, member)


def removal_while_away(mesh, rng, member):
    mesh.machines[member].crash_agent(12.0)
    c.remove(mesh, rng, member)


def broken_everywhere(mesh, rng, member):
    if mesh.doc.moves:
        for machine in mesh.machines.values():
            machine.keeper.broken.update(mesh.doc.programs)


def broken_but_the_last(mesh, rng, member):
    for move in mesh.doc.moves.values():
        mesh.machines[move.target].keeper.broken.update(move.programs[:-1])


def holder_dies_in_a_move(mesh, rng, member):
    for move in mesh.doc.moves.values():
        f.switch_off(mesh, move.source, 12.0)
        mesh.time.after(rng.uniform(1.5, 6.0), lambda source=move.source: c.attempt(c.recover, mesh, rng, source))
        lag_the_leader(mesh, 8.0)


def reads_are_held_up(mesh, rng, member):
    def cut():
        mesh.machines[member].link.cut_until = mesh.time.now + 8.0

    mesh.time.after(0.002, cut)


def fence_shortens_unheard(mesh, rng, member):
    link = mesh.machines[member].link
    link.cut_until = mesh.time.now + 12.0
    c.apply_policy(mesh, fence=1.5, replace_after=1.6)


def owner_comes_while_paused(mesh, rng, member):
    if not mesh.doc.control.paused:
        c.pause_or_resume(mesh, rng, member)
    c.owner_arrives(mesh, rng, member)


def owner_follows(mesh, rng, member):
    for delay_s in (0.0, 5.0, 10.0):
        mesh.time.after(delay_s, lambda: c.owner_arrives(mesh, rng, holder_of(mesh, member)))


def load_follows(mesh, rng, member):
    for delay_s in (0.0, 6.0, 12.0):
        mesh.time.after(delay_s, lambda: c.load_shifts(mesh, rng, holder_of(mesh, member)))


def when(mesh, condition, act):
    """At the first commit after which the condition holds."""

    def watch(commit):
        if condition():
            mesh.server.watchers.remove(watch)
            act()

    mesh.server.watchers.append(watch)


def source_dies_on_the_way_back(mesh, rng, member):
    def returning():
        return [move for move in mesh.doc.moves.values() if mesh.machines[move.target].disk.copies()]

    def lose_source():
        for move in returning():
            mesh.time.after(rng.uniform(0.1, 0.3), lambda source=move.source: f.switch_off(mesh, source, 12.0))

    when(mesh, returning, lose_source)
    mesh.time.after(2.0, lambda: c.attempt(c.move, mesh, rng, member))


def lease_ends_unseen(mesh, rng, member):
    lag(mesh, member, 12.0)
    f.lease_expires(mesh, rng, member)


def replaced_unseen(mesh, rng, member):
    lease_ends_unseen(mesh, rng, member)
    mesh.machines[member].life.paused_until = mesh.time.now + 6.0


def agent_dies_as_it_is_fenced(mesh, rng, member):
    def fenced():
        return any(each.fence_s for each in mesh.doc.held_by(member).values())

    when(mesh, fenced, lambda: mesh.machines[member].crash_agent(10.0))
    c.change_on_loss(mesh, rng, member)


def source_dies_unseen_by_the_target(mesh, rng, member):
    def strike(move):
        f.switch_off(mesh, move.source, 12.0)
        lag(mesh, move.target, 12.0)

    moves = mesh.doc.moves
    when(mesh, lambda: moves, lambda: mesh.time.after(0.3, partial(strike, moves[min(moves)])))


def loss_is_reported_late(mesh, rng, member):
    """By an agent that has died since, and whose successor has found the state again."""
    machine = mesh.machines[member]
    f.hide_directory(mesh, rng, member, 3.0)
    machine.link.cut_until = mesh.time.now + 3.5
    mesh.time.after(3.3, lambda: machine.crash_agent(0.2))
    mesh.time.after(3.8, lambda: lag(mesh, member, 12.0))
    for delay_s in range(5, 13):
        mesh.time.after(delay_s, lambda: c.attempt(c.recover, mesh, rng, member))


def stopped_as_it_finishes(mesh, rng, member):
    mesh.machines[member].link.cut_until = mesh.time.now + 1.5
    for machine in mesh.machines.values():
        for entry in list(machine.keeper.entries.values()):
            entry.exit(0)
    c.stop(mesh, rng, member)


def target_dies_before_a_restore(mesh, rng, member):
    def switch_off_the_holder():
        f.switch_off(mesh, holder_of(mesh, member), 40.0)

    f.store_is_restored(mesh, rng, member)
    mesh.time.after(1.0, switch_off_the_holder)


def seal_is_forgotten(mesh, rng, member):
    for move in mesh.doc.moves.values():
        source = mesh.machines[move.source]
        source.disk.read_only_until = mesh.time.now + 12.0

        def strike(source=source, move=move):
            source.crash_agent(0.05)
            source.link.garble(PREFIX + move.key, 12.0)
            mesh.machines[move.target].link.cut_until = mesh.time.now + 1.5

        when_verified(mesh, mesh.machines[move.target].disk, strike)


def when_verified(mesh, disk, act, tries=300):
    if any(copy.slot == INCOMING and copy.verified for copy in disk.copies()):
        act()
    elif tries:
        mesh.time.after(0.01, partial(when_verified, mesh, disk, act, tries - 1))


def all_lose_power_soon(mesh, rng, member):
    for name in mesh.machines:
        mesh.time.after(1.0, partial(f.switch_off, mesh, name, 1.0))


def only(fault, command, task, **fields):
    return Theme((fault,) * 5, (command,) * 3, (task,), **fields)


# fmt: off
AMBUSHES = {
    "the stop in a handoff takes a checkpoint": MEMORY_THEMES[0],
    "a copy without its checkpoint is not synced": MEMORY_THEMES[1]._replace(faults=(f.program_is_killed,) * 3),
    "a member says that the store is behind": only(f.store_is_restored, c.move, "Pull", spec=FENCED),
    "an instance goes to its newest copy": only(f.store_is_restored, c.move, "Pull", spec=FENCED),
    "no epoch from before a restore is given again": only(
        nothing, target_dies_before_a_restore, "Pull", spec=FENCED, policy=SHORT_FENCE, moves=1),
    "an instance goes back to an earlier copy only when it has exited": only(c.go_back, c.move, "Supersede", spec=ONE),
    "the claim is conditional on the move": only(claim_follows_lost_lease, c.move, "claim", spec=ONE),
    "an abort is conditional on the move": only(claim_follows_lost_lease, c.move, "claim", spec=ONE),
    "any other change of holder deletes the move": only(holder_dies_in_a_move, c.move, "Pull", spec=WAITS),
    "a move that stalls is ended": only(f.copy_hangs, c.move, "Pull", spec=ONE),
    "a sealed source waits until the move is gone": only(claim_follows_lost_lease, c.move, "claim", spec=ONE),
    "a sealed source waits while it cannot read the move": only(f.move_garbles, c.move, "claim", spec=ONE),
    "so does one whose disk took no seal": only(
        seal_is_forgotten, c.move, "Pull", spec=WAITS, policy=LONG_LEASE | {"move_timeout": 8.0}),
    "a copy is synced before it counts as whole": only(all_lose_power_soon, c.move, "Keep", spec=WAITS),
    "a program's state is synced before it is called stopped": only(all_lose_power_soon, c.stop, "Stop", spec=WAITS),
    "the target keeps its staged copy until the claim is settled": only(f.calls_go_astray, c.move, "claim", spec=ONE),
    "the move back is tried once": only(broken_everywhere, c.move, "claim", spec=ONE),
    "an outcome counts only for the move it names": only(nothing, c.move, "claim", spec=ONE, moves=8),
    "a verdict needs every program of the unit": only(broken_but_the_last, c.move, "claim", spec=ONE, pairs=1.0),
    "a pre-copy is never a survivor": only(
        nothing, source_dies_unseen_by_the_target, "Kill", spec=FENCED, policy=SHORT_FENCE),
    "a pre-copy never overwrites a sealed copy": only(
        nothing, source_dies_on_the_way_back, "Supersede", spec=FENCED,
        policy=SHORT_FENCE | {"keep_copies_for": 600.0}),
    "a tombstone stays until the holder confirms the exit": only(
        nothing, on_holder(removal_while_away), "Stop", spec=WAITS, moves=1, policy={"keep_copies_for": 4.0}),
    "a tombstone ages from the latest removal": only(
        nothing, c.remove_twice, "Stop", spec=ONE, moves=1, policy={"keep_copies_for": 4.0}),
    "epochs never restart": only(nothing, c.remove, "Discard", spec=ONE, moves=1, policy={"keep_copies_for": 1.0}),
    "a removed anchor has no followers": only(
        f.watch_breaks, removal_on_a_busy_member, "lead", moves=1, pairs=1.0,
        policy=EAGER | {"keep_copies_for": 600.0}),
    "on_loss = wait is never replaced": only(
        on_holder(f.directory_vanishes), nothing, "lead", spec=WAITS, moves=1),
    "a confirmation needs the agent's own liveness key": only(
        nothing, on_holder(lease_ends_unseen), "Kill", spec=FENCED, policy=LONG_LEASE, moves=1),
    "a confirmation needs the member to be the holder": only(
        nothing, on_holder(replaced_unseen), "Kill", spec=FENCED, policy=SHORT_FENCE, moves=1),
    "the fence counts from when the read began": only(
        reads_are_held_up, nothing, "confirm", spec=FENCED, policy=SHORT_FENCE, moves=1),
    "the holder has acknowledged the fence": only(
        nothing, on_holder(fence_shortens_unheard), "confirm", spec=FENCED, moves=1,
        policy=SHORT_FENCE | {"fence": 8.0, "replace_after": 8.1}),
    "the keeper has the fence before it is acknowledged": only(
        nothing, on_holder(agent_dies_as_it_is_fenced), "Kill", spec=WAITS, policy=SHORT_FENCE, moves=1),
    "the holder acknowledges before it starts": only(f.power_fails, nothing, "Write", spec=WAITS, policy=SHORT_FENCE),
    "the leader waits for replace_after": only(
        on_holder(f.agent_crashes), nothing, "confirm", spec=FENCED, moves=1,
        policy=SHORT_FENCE | {"fence": 8.0, "replace_after": 8.1}),
    "a join restarts the leader's wait": only(
        on_holder(holder_is_away_twice), nothing, "Kill", spec=FENCED, policy=SHORT_FENCE, moves=1),
    "a replacement is conditional on no new join": only(
        holder_rejoins_unseen, c.start, "Kill", spec=FENCED, policy=SHORT_FENCE, moves=1),
    "recover waits for a holder that is up to confirm the exit": only(
        nothing, on_holder(loss_is_reported_late), "Kill", spec=WAITS, policy=LONG_LEASE, moves=1),
    "missing state does not start empty": only(on_holder(f.directory_vanishes), nothing, "lead", spec=WAITS, moves=1),
    "the leader's writes are conditional on its key": only(claim_follows_lost_lease, c.move, "lead"),
    "a later write of the leader shuts out an earlier one": only(on_leader(f.calls_go_astray), c.move, "lead"),
    "a successor knows the dwell": only(
        on_leader(f.agent_restarts), owner_follows, "Supersede", spec=ONE, policy=EAGER | {"dwell": 60.0}),
    "a successor knows the budget": only(
        on_leader(f.agent_restarts), load_follows, "Supersede", spec=ONE, policy=EAGER | {"moves_per_min": 1}),
    "a successor knows the pause": only(
        on_leader(f.agent_restarts), on_holder(owner_comes_while_paused), "Kill", spec=ONE, policy=EAGER, moves=1),
    "a successor knows who is busy": only(on_leader(f.agent_restarts), c.owner_arrives, "Supersede", moves=1),
    "a round waits until no rank is active": only(f.program_crashes, c.change_command, "Start", gangs=True),
    "a holder does not start a rank again after a reboot": only(
        f.power_fails, nothing, "Start", gangs=True, spec=WAITS, policy={"lease": 4.0}),
    "a rank never moves singly": only(nothing, c.drain, "lead", gangs=True),
    "a group's epoch rises when a rank changes member": only(nothing, c.displace_rank, "lead", gangs=True, spec=ONE),
    "a lost lease halts no gang": only(f.agent_crashes, nothing, "lead", gangs=True, spec=WAITS),
    "pause holds autoreform back": only(nothing, owner_comes_while_paused, "lead", gangs=True),
    "a gang that finishes as it is halted is done": only(
        nothing, on_holder(stopped_as_it_finishes), "Kill", gangs=True, spec=WAITS | {"kind": "job"}, moves=1),
    "a job's result is recorded": only(nothing, c.move, "lead", spec=ONE | {"kind": "job"}),
    "only a program that asks for it is fenced": only(on_holder(f.partition), nothing, "lead", spec=WAITS),
    "a program waits for its setup": only(nothing, nothing, "lead", spec=ONE | {"setup": ("install",)}),
    "a job is tried on one other member only": only(f.program_crashes, c.submit_array, "lead", spec=ONE),
    "an array keeps to at_once": only(nothing, c.submit_array, "lead", spec=ONE),
    "a lost lease stops no program": only(f.lease_expires, nothing, "lead", spec=WAITS),
    "a snapshot is taken while the programs are still": only(nothing, nothing, "lead", spec=SYNCED),
    "a sync never writes to the whole copy": only(f.agent_restarts, nothing, "Pull", spec=SYNCED),
    "the second tree is the copy only once it is equal": only(nothing, nothing, "lead", spec=SYNCED),
    "the newest of the standby copies is chosen": only(
        on_holder(f.power_fails), nothing, "lead", spec=SYNCED, policy=SHORT_FENCE, moves=1),
    "a replacement waits for each standby's last word": only(
        on_holder(dies_while_standbys_are_unheard), nothing, "Pull", spec=SYNCED, policy=SHORT_FENCE, moves=1),
    "a last sync counts only for a program that has stopped": only(nothing, c.stop, "sync", spec=SYNCED),
    "a replacement is noted": only(on_holder(f.power_fails), nothing, "lead", spec=FENCED, policy=SHORT_FENCE),
}
# fmt: on
