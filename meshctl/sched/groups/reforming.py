"""Bringing each rank to its member in the committed set. All that this needs is in the document.

Lost ranks go first, since the gang cannot run without them; then those that move, each checked and pre-copied like
any instance; then new ones. If a member cannot take its rank after all, the re-form is called off, and the gang
starts again wherever its ranks then are.
"""

from msgspec.structs import replace

from meshctl.model.members import Alive, Marks
from meshctl.sched.groups.field import rank_replicas
from meshctl.sched.groups.gang import Gang, is_moving, listed, seating
from meshctl.sched.moves.start import begin_move, has_free_slot
from meshctl.sched.placement.first import newly_placed, why_unknown_state
from meshctl.sched.placement.queue import Queue
from meshctl.sched.score.filter import Rejection, rejections
from meshctl.sched.tick import Explanation, Tick
from meshctl.sched.tracker import timers
from meshctl.sched.view.unit_replica import UnitReplica
from meshctl.sched.view.units import why_immovable


def seats_of(tick: Tick, gang: Gang) -> dict[int, str]:
    """Where each rank is to go that is neither there nor on its way."""
    if len(gang.group.target) != gang.size:
        return {}
    seats = enumerate(seating(tick.doc, gang, gang.group.target))
    at_rest = [(i, seat) for i, seat in seats if i not in gang.ranks or gang.ranks[i].ident not in tick.doc.move_of]
    return {index: seat for index, seat in at_rest if index not in gang.ranks or gang.ranks[index].holder != seat}


def carry_on(tick: Tick, queue: Queue, gang: Gang) -> None:
    """Lost ranks are left to `handle_losses`, with the seats that have passed the check here."""
    seats, doc = seats_of(tick, gang), tick.doc
    replicas = rank_replicas(tick, gang, seats)
    if obstacle := _obstacle(tick, gang, seats, replicas):
        edit = tick.edit().put(replace(gang.group, target=(), moved=()))
        text = f"the re-form of {gang.name} on {listed(gang.group.target)} is called off: {obstacle}"
        tick.happened(edit, "stays", text, (gang.name,), None)
        tick.remember(edit, gang.name, backoff_until=timers.backoff_after_call_off(doc.history_of(gang.name), tick.now))
        tick.stage(edit)
        return
    placed = [index for index in seats if index in gang.ranks]
    if any(not doc.is_up(gang.ranks[index].holder) for index in placed):
        return
    queue.keep(gang.name, gang.group.target, firmly=True)
    for index in placed:
        _move(tick, gang, replicas[index], seats[index])
    if placed or is_moving(doc, gang):
        return
    if seats:
        _place(tick, gang, seats, replicas)
    else:
        tick.stage(tick.edit().put(replace(gang.group, target=(), moved=())))


def _obstacle(tick: Tick, gang: Gang, seats: dict[int, str], replicas: dict[int, UnitReplica]) -> str | None:
    doc, slots = tick.doc, tick.view.table.slot
    if len(gang.group.target) != gang.size:
        return "its group_size has changed"
    verdicts = {}  # new ranks are alike
    for index, seat in seats.items():
        rank = gang.ranks.get(index)
        if rank and doc.is_up(rank.holder):
            if index in gang.group.moved:
                return f"the move of rank {index} failed"
            if rank.missing or why_immovable(doc, replicas[index].programs):
                return f"rank {index} cannot leave {rank.holder}"
        elif rank and not gang.is_wanted:
            return f"{rank.holder} is down"
        if seat not in slots:
            return f"{seat} is not a member"
        if (kind := (rank and index, replicas[index].programs)) not in verdicts:
            verdicts[kind] = rejections(tick.view, replicas[index], None)
        if code := verdicts[kind][slots[seat]]:
            return f"{seat}: {Rejection(code).text}"
    return None


def _move(tick: Tick, gang: Gang, replica: UnitReplica, seat: str) -> None:
    rank, group = gang.ranks[replica.index], tick.doc.groups[gang.name]
    if not all(tick.doc.instances[id].has_state for id in replica.ids):
        return
    if has_free_slot(tick):
        edit = begin_move(
            tick, replica, rank.holder or "", seat, f"its group is re-formed, as {group.why}", forced=True
        )
        tick.stage(edit.put(replace(group, moved=(*group.moved, replica.index))))
    elif not is_moving(tick.doc, gang):
        text = (
            f"{rank.ident} waits to move to {seat}: max_in_flight is {tick.policy.max_in_flight}, and no slot is free"
        )
        tick.explain(gang.name, Explanation("waiting", "slot", text.__str__, rank.holder))


def _place(tick: Tick, gang: Gang, seats: dict[int, str], replicas: dict[int, UnitReplica]) -> None:
    """All in one transaction."""
    edit, group = tick.edit(), replace(gang.group, target=(), moved=())
    for index, seat in seats.items():
        for new in newly_placed(tick, replicas[index], seat):
            is_over = gang.result and new.program == gang.name  # a rank is never done, or not, by itself
            edit.put(replace(new, result=gang.result, reservation=None, allocation=None) if is_over else new)
        edit.expect(Alive.key_of(seat), Marks.key_of(seat))
    edit.put(group).expect(*(tick.doc.programs[name].key for name in tick.view.unit(gang.name)))
    where = ", ".join(f"rank {index} on {seat}" for index, seat in seats.items())
    text = f"{gang.name} is placed with {where}" + (", on empty state" if gang.group.members else "")
    tick.happened(edit, "placed", text, (gang.name,), next(iter(seats.values())))
    tick.stage(edit)


def has_unknown_state(tick: Tick, gang: Gang) -> bool:
    """Then no member is even chosen."""
    for index in range(gang.size):
        if index not in gang.ranks and (why := why_unknown_state(tick, tick.view.unit(gang.name), index)):
            tick.explain(gang.name, Explanation("unplaced", why, f"{gang.name} has no place: {why}".__str__))
            return True
    return False
