"""What goes wrong, each on or near `member`. Every fault ends by itself, but for one machine that may stay off."""

import math
from random import Random

from meshctl.model.copies import CURRENT
from meshctl.model.groups import Group
from meshctl.model.leading import Control, MeshTime, MoveBudget
from meshctl.model.members import Failing, Marks, Member, Report
from meshctl.model.moves import Move, Outcome
from meshctl.model.programs import Instance, Program, ProgramHistory
from meshctl.model.standbys import Standby
from tests.simulator.commands import attempt, forget, recover
from tests.simulator.commands import move as ask_for_move
from tests.simulator.mesh import Mesh
from tests.simulator.records import PREFIX

LONGEST_FAULT_S = 12.0
_TABLES = (
    Move,
    Outcome,
    Instance,
    Program,
    Member,
    Marks,
    Control,
    Report,
    Group,
    ProgramHistory,
    MoveBudget,
    MeshTime,
    Standby,
    Failing,
)


def _span(rng: Random) -> float:
    return rng.uniform(0.05, rng.choice((2.0, LONGEST_FAULT_S, LONGEST_FAULT_S)))


def agent_crashes(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.machines[member].crash_agent(_span(rng))


def agent_restarts(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.machines[member].crash_agent(rng.uniform(0.05, 0.5))


def agent_pauses(mesh: Mesh, rng: Random, member: str) -> None:
    life = mesh.machines[member].life
    life.paused_until = max(life.paused_until, mesh.time.now + _span(rng))


def keeper_crashes(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.machines[member].keeper.crash(rng.uniform(0.1, 3.0))


def switch_off(mesh: Mesh, member: str, span_s: float) -> None:
    machine = mesh.machines[member]
    machine.off_until = max(machine.off_until, mesh.time.now + span_s)
    machine.crash_agent(span_s)
    machine.keeper.lose_power()
    machine.disk.lose_power()


def power_fails(mesh: Mesh, rng: Random, member: str) -> None:
    can_be_spared = sum(not each.gone_for_good for each in mesh.machines.values()) > 2
    span_s = math.inf if can_be_spared and rng.random() < 0.15 else _span(rng)
    switch_off(mesh, member, span_s)
    if rng.random() < 0.6:
        answer = rng.choice((recover, recover, recover, forget))
        mesh.time.after(rng.uniform(1.5, 6.0), lambda: attempt(answer, mesh, rng, member))


def shuts_down(mesh: Mesh, rng: Random, member: str) -> None:
    span_s = _span(rng)
    mesh.machines[member].shut_down(lambda: switch_off(mesh, member, span_s))


def partition(mesh: Mesh, rng: Random, member: str) -> None:
    """From the store, from its peers, or from both."""
    until, side = mesh.time.now + _span(rng), rng.random()
    if side < 0.85:
        _cut_off(mesh, member, until)
    if side > 0.5:
        mesh.machines[member].interface.unreachable_until = until


def store_outage(mesh: Mesh, rng: Random, member: str) -> None:
    until = mesh.time.now + _span(rng)
    for name in mesh.machines:
        _cut_off(mesh, name, until)


def store_is_restored(mesh: Mesh, rng: Random, member: str) -> None:
    """A backup is taken now. Later the store goes away, and comes back as that."""
    if mesh.has_backup or mesh.doc.catch_up.open:
        return
    backup, outage_s, mesh.has_backup = mesh.server.back_up(), _span(rng), True

    def go_away() -> None:
        for name in mesh.machines:
            _cut_off(mesh, name, mesh.time.now + outage_s)
        mesh.time.after(outage_s, restore)

    def restore() -> None:
        mesh.restore(backup)
        mesh.has_backup = False

    attempt(ask_for_move, mesh, rng, member)
    mesh.time.after(rng.uniform(0.1, rng.choice((1.0, 8.0))), go_away)


def _cut_off(mesh: Mesh, member: str, until: float) -> None:
    link = mesh.machines[member].link
    link.cut_until = max(link.cut_until, until)


def lease_expires(mesh: Mesh, rng: Random, member: str) -> None:
    if session := mesh.machines[member].agent.session:
        mesh.server.revoke(session.lease)


def calls_go_astray(mesh: Mesh, rng: Random, member: str) -> None:
    link = mesh.operator_link if rng.random() < 0.1 else mesh.machines[member].link
    link.lossy_until = mesh.time.now + _span(rng)


def watch_lags(mesh: Mesh, rng: Random, member: str) -> None:
    link = mesh.machines[member].link
    link.stale_until, link.lag_s = mesh.time.now + _span(rng), _span(rng)


def watch_breaks(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.machines[member].link.reconnect()


def records_garble(mesh: Mesh, rng: Random, member: str) -> None:
    """One table cannot be read for a while, by this member or by all."""
    table, span_s = rng.choice(_TABLES), _span(rng)
    mesh.ledger.garbled.add(table)
    for machine in mesh.machines.values() if rng.random() < 0.4 else [mesh.machines[member]]:
        machine.link.garble(PREFIX + table.key_of(), span_s)


def move_garbles(mesh: Mesh, rng: Random, member: str) -> None:
    """Its source cannot read it for a while, or nobody ever can again."""
    for _, move in sorted(mesh.doc.moves.items()):
        if rng.random() < 0.7:
            mesh.machines[move.source].link.garble(PREFIX + move.key, _span(rng))
            continue
        for machine in mesh.machines.values():
            machine.link.garble(PREFIX + move.key, math.inf)


def disk_fills(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.machines[member].disk.full_until = mesh.time.now + _span(rng)


def disk_turns_read_only(mesh: Mesh, rng: Random, member: str) -> None:
    """Its programs still write, which is harder on the checkers than the truth."""
    mesh.machines[member].disk.read_only_until = mesh.time.now + _span(rng)


def directory_vanishes(mesh: Mesh, rng: Random, member: str) -> None:
    hide_directory(mesh, rng, member, rng.choice((_span(rng), math.inf)))
    if rng.random() < 0.5:
        mesh.time.after(_span(rng), lambda: attempt(recover, mesh, rng, member))


def machine_stutters(mesh: Mesh, rng: Random, member: str) -> None:
    """For a moment its disk and its calls fail together, then its watch lags, and the operator is impatient."""
    link, now = mesh.machines[member].link, mesh.time.now
    hide_directory(mesh, rng, member, rng.uniform(0.2, 1.0))
    link.lossy_until, link.stale_until, link.lag_s = now + 0.5, now + _span(rng), LONGEST_FAULT_S
    for delay_s in (2.0, 4.0, 6.0):
        mesh.time.after(delay_s, lambda: attempt(recover, mesh, rng, member))


def hide_directory(mesh: Mesh, rng: Random, member: str, span_s: float) -> None:
    disk = mesh.machines[member].disk
    if not (copies := [copy for copy in disk.copies() if copy.intact]):
        return
    copy = rng.choice(copies + [each for each in copies if each.slot == CURRENT])
    folder = disk.folder_of(copy)
    mesh.ledger.is_mislaid(member, copy)
    folder.there = False
    mesh.time.after(span_s, lambda: setattr(folder, "there", True))


def copy_hangs(mesh: Mesh, rng: Random, member: str) -> None:
    mesh.machines[member].interface.next_pass_hangs = True


def program_breaks(mesh: Mesh, rng: Random, member: str) -> None:
    """It no longer becomes ready on this member, or on the one that it is moving to."""
    for move in mesh.doc.moves.values():
        mesh.machines[move.target].keeper.broken.add(rng.choice(move.programs))
    if mesh.doc.programs and not mesh.doc.moves:
        mesh.machines[member].keeper.broken.add(rng.choice(sorted(mesh.doc.programs)))


def program_is_killed(mesh: Mesh, rng: Random, member: str) -> None:
    for entry in mesh.machines[member].keeper.entries.values():
        if entry.launch.keeps_memory and entry.process.state != "stopping":
            entry.kill_by_a_fault()


def program_connects(mesh: Mesh, rng: Random, member: str) -> None:
    """So that no checkpoint of it can be taken."""
    for entry in mesh.machines[member].keeper.entries.values():
        entry.connected_until = mesh.time.now + _span(rng)


def program_crashes(mesh: Mesh, rng: Random, member: str) -> None:
    for entry in mesh.machines[member].keeper.entries.values():
        entry.exit(1)
