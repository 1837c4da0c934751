"""Starting and stopping a gang as one.

Every rank is called in one transaction, and only while none is active. A holder makes its rank active before it
starts it, and inactive after its last exit; a lost rank stops being active only when it is handed on, which takes a
fence or an operator's word. So no ranks of two rounds, and none of two epochs, ever run together.
"""

from msgspec.structs import replace

from meshctl.model.addresses import host_of
from meshctl.model.edit import Edit
from meshctl.model.groups import Fault, Group
from meshctl.model.programs import Instance, Reservation, Result
from meshctl.model.ranks import Call, Part
from meshctl.model.spec import MAX_GROUP_SIZE
from meshctl.sched.groups.gang import Gang, gang_of, is_moving, listed
from meshctl.sched.members.owner_busy import reaction_of
from meshctl.sched.tick import Explanation, Tick

FIRST_BACKOFF_S = 0.25
MAX_BACKOFF_S = 30.0
STABLE_S = 60.0  # a round this long resets the back-off
MASTER_PORT_NAME = "master"


def wind_down(tick: Tick, gang: Gang) -> None:
    parts = _parts(tick, gang.group)
    if _is_done(gang, parts):
        text = f"{gang.name} is done: each of its {len(parts)} ranks exited with status 0"
        _finish(tick, gang, Result("done", gang.group.generation, 0), text)
    elif gang.group.phase == "idle":
        return
    elif gang.group.phase == "running":
        _halt_if_broken(tick, gang, parts)
    elif gang.group.fault and _is_excused(tick, gang, parts):
        tick.stage(tick.edit().put(replace(gang.group, fault=None)))
    elif not any(each.active for each in _replicas(tick, gang.name)):
        _conclude(tick, gang)


def withdraw_calls(tick: Tick, name: str) -> Edit:
    return tick.edit(*(replace(each, call=None) for each in _replicas(tick, name) if each.call))


def _replicas(tick: Tick, name: str) -> list[Instance]:
    """With those that a smaller `group_size` has left out."""
    return [each for _, each in sorted(tick.doc.replicas_of(name).items())]


def _parts(tick: Tick, group: Group) -> dict[int, Part]:
    return {e.index: e.part for e in _replicas(tick, group.name) if e.part and e.part.round == group.round}


def _is_done(gang: Gang, parts: dict[int, Part]) -> bool:
    """In any phase: the last rank's word may come after its round has been halted, or even concluded."""
    group = gang.group
    if gang.program.spec.kind != "job" or not parts or len(parts) != len(group.members):
        return False
    is_past = group.phase == "idle" and (gang.result or group.generation != gang.program.generation)
    return not is_past and all(part.ending == "done" for part in parts.values())


def _halt_if_broken(tick: Tick, gang: Gang, parts: dict[int, Part]) -> None:
    name, is_job = gang.name, gang.program.spec.kind == "job"
    ended = [(index, part) for index, part in parts.items() if part.ending and not (is_job and part.ending == "done")]
    asked = not gang.is_wanted or _is_outdated(gang) or _is_broken_up(tick, gang)
    if not (asked or ended):
        return
    edit, fault = withdraw_calls(tick, name), None
    if not asked:
        index, part = min(ended, key=lambda pair: pair[1].ending != "stopped")  # the others miss their peer
        fault = None if part.ending == "stopped" else Fault(index, part.exit_code)
        member = gang.group.members[index]
        why = part.reason or ("it was stopped" if part.ending == "stopped" else "exited with status 0")
        text = f"{name}:{index} on {member}: {why}; all ranks of {name} stop, to start again together"
        if text != tick.doc.history_of(name).last:  # a crash loop is noted once
            tick.happened(edit, "exited", text, (name,), member)
    tick.stage(edit.put(replace(gang.group, phase="halting", fault=fault)))


def _is_outdated(gang: Gang) -> bool:
    """A changed command waits until the size that comes with it is booked."""
    if gang.size != len(gang.group.members):
        return True
    if gang.group.generation == gang.program.generation:
        return False
    declared = Reservation.of(gang.program.spec)
    return all(each.reservation == declared for each in gang.ranks.values())


def _is_broken_up(tick: Tick, gang: Gang) -> bool:
    spec, moves = gang.program.spec, tick.doc.move_of
    if len(gang.ranks) < gang.size or any(each.call is None or each.missing for each in gang.ranks.values()):
        return True
    # A rank's hooks need its peers, so with any the halt waits for the claim.
    handing_off = any(each.ident in moves and moves[each.ident].phase != "copying" for each in gang.ranks.values())
    return handing_off and not spec.before_stop


def _is_excused(tick: Tick, gang: Gang, parts: dict[int, Part]) -> bool:
    """A rank usually fails before the mesh has learned that it was its peer that was taken away."""
    if gang.group.target or _rank_epochs(gang) != gang.group.rank_epochs or _cannot_run(tick, gang):
        return True
    return any(part.ending == "stopped" and part.reason for part in parts.values())


def _cannot_run(tick: Tick, gang: Gang) -> bool:
    doc, spec = tick.doc, gang.program.spec
    if any(each.missing or each.holder not in doc.members for each in gang.ranks.values()):
        return True
    return any(not doc.is_up(member) or reaction_of(doc, spec, member).yields for member in gang.holders)


def _conclude(tick: Tick, gang: Gang) -> None:
    group, spec = replace(gang.group, phase="idle", fault=None), gang.program.spec
    if (fault := gang.group.fault) and spec.kind == "job" and group.restarts >= spec.max_restarts:
        text = f"{gang.name} has failed: rank {fault.rank} ended it, and max_restarts is {spec.max_restarts}"
        _finish(tick, gang, Result("failed", group.generation, fault.exit_code), text)
        return
    if fault:
        again = group.backoff_s and tick.now - group.began_at < STABLE_S
        backoff_s = min(2 * group.backoff_s, MAX_BACKOFF_S) if again else FIRST_BACKOFF_S
        group = replace(group, restarts=group.restarts + 1, backoff_s=backoff_s, retry_at=tick.now + backoff_s)
    tick.stage(tick.edit().put(group))


def _finish(tick: Tick, gang: Gang, result: Result, text: str) -> None:
    ranks = [each for each in _replicas(tick, gang.name) if each.index < MAX_GROUP_SIZE]
    edit = tick.edit(*(replace(each, call=None, result=result) for each in ranks))
    tick.happened(edit, "exited", text, (gang.name,), gang.group.members[0])
    tick.stage(edit.put(replace(gang.group, phase="idle", fault=None)))


def begin_round(tick: Tick, gang: Gang) -> None:
    group = gang.group
    if group.phase == "running" or group.target or not gang.is_whole or is_moving(tick.doc, gang):
        return
    if active := [each for each in _replicas(tick, gang.name) if each.active]:
        _explain_if_stuck(tick, gang, active)
    elif group.phase == "idle" and _rank_epochs(gang) != group.rank_epochs:
        if _renew_epoch(tick, gang):
            begin_round(tick, gang_of(tick.doc, gang.name))
    elif group.phase == "idle" and gang.is_wanted and _is_ready(tick, gang):
        _call(tick, gang)


def _explain_if_stuck(tick: Tick, gang: Gang, active: list[Instance]) -> None:
    """The ranks that it still has are explained as lost."""
    for each in active:
        if gang.is_wanted and each.index >= gang.size and not tick.doc.is_up(each.holder):
            ways = f"it waits for {each.holder}, or for `meshctl member forget {each.holder}`"
            text = f"{gang.name} cannot start while its former rank {each.index} may be running; {ways}"
            tick.explain(gang.name, Explanation("waiting", ways, text.__str__, each.holder))


def _rank_epochs(gang: Gang) -> tuple[int, ...]:
    return tuple(each.epoch for each in gang.ranks.values())


def _renew_epoch(tick: Tick, gang: Gang) -> bool:
    old = gang.group
    epoch = max(old.epoch + 1, tick.doc.catch_up.floor + 1, *(each.fencing_token for each in gang.ranks.values()))
    edit = tick.edit().put(replace(old, epoch=epoch, members=gang.holders, rank_epochs=_rank_epochs(gang), why=""))
    if old.members and old.members != gang.holders:
        text = f"{gang.name} is re-formed on {listed(gang.holders)} as epoch {epoch}" + (old.why and f": {old.why}")
        tick.happened(edit, "group_reformed", text, (gang.name,), gang.holders[0])
    return tick.stage(edit.expect(gang.program.key))


def _is_ready(tick: Tick, gang: Gang) -> bool:
    backs_off = gang.group.generation == gang.program.generation and tick.now < gang.group.retry_at
    if backs_off or _cannot_run(tick, gang) or gang.ranks[0].master_port is None:
        return False
    return all(each.booked and each.has_state for each in gang.ranks.values())


def _call(tick: Tick, gang: Gang) -> None:
    program, group, first = gang.program, gang.group, gang.ranks[0]
    if group.generation != program.generation:
        group = replace(group, generation=program.generation, restarts=0, backoff_s=0.0)
    round = 1 + max(group.round, *(each.part.round if each.part else 0 for each in _replicas(tick, gang.name)))
    host = host_of(tick.doc.members[first.holder or ""].address)
    named = program.spec.ports.get(MASTER_PORT_NAME)
    port = first.ports.get(MASTER_PORT_NAME) if named == "auto" else named
    call = Call(round, gang.size, host, port or first.master_port or 0)
    # Without its port, rank 0 picks another for the next round.
    ranks = [replace(each, call=call, generation=program.generation, master_port=None) for each in gang.ranks.values()]
    ranks = [replace(each, epoch_lead=group.epoch - each.epoch) for each in ranks]
    tick.stage(tick.edit(*ranks).put(replace(group, phase="running", round=round, began_at=tick.now)))
