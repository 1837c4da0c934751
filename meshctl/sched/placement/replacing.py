"""Instances whose holder is down, or has lost their state.

An exclusive instance that may be running is replaced only when its keeper must have frozen it: the holder has
acknowledged the present fence, this leader has itself seen the holder absent for longer than that, and the
transaction is conditional on the holder not having joined again.
"""

from collections import defaultdict
from collections.abc import Mapping

from meshctl.model.document import Document
from meshctl.model.leading import Control
from meshctl.model.programs import Instance, Origin
from meshctl.model.quantities import format_duration
from meshctl.sched.members.standings import Standings
from meshctl.sched.moves.start import describe
from meshctl.sched.placement.making_room import RoomMaker
from meshctl.sched.placement.survivors import describe_copy, newest_survivor, why_missing
from meshctl.sched.score.best_member import choose
from meshctl.sched.standbys.keeping import unheard_standby
from meshctl.sched.tick import Explanation, Tick, member_keys
from meshctl.sched.view.unit_replica import replica_of

HEARING_LEASES = 4


def handle_losses(
    tick: Tick, anchor: str, standings: Standings, seats: Mapping[int, str] | None = None, room: RoomMaker | None = None
) -> None:
    """For a group, `seats` is where a committed re-form puts its ranks."""
    doc = tick.doc
    lost: defaultdict[tuple[int, str], list[Instance]] = defaultdict(list)
    for name in tick.view.unit(anchor):
        for index, instance in doc.replicas_of(name).items():
            gone = instance.holder and (instance.missing or not doc.is_up(instance.holder))
            if gone and instance.wanted(doc.programs[name]) and instance.ident not in doc.move_of:
                lost[index, instance.holder or ""].append(instance)
    for (index, holder), instances in sorted(lost.items()):
        absent_s, seat = standings.absent_for(holder, tick.now), seats.get(index) if seats else None
        waits = next(filter(None, (_why_wait(tick, each, absent_s, seat) for each in instances)), None)
        if waits := waits or _replace(tick, anchor, holder, instances, seat, room):
            for instance in instances:
                text = f"{_name(tick, instance)} is lost, as {_what_happened(doc, instance)}; {waits}"
                tick.blocked(instance.program, Explanation("lost", waits, text.__str__, holder))


def _name(tick: Tick, instance: Instance) -> str:
    return describe(tick, (instance.program,), instance.index)


def _what_happened(doc: Document, instance: Instance) -> str:
    return why_missing(doc, instance) if instance.missing else f"{instance.holder} is down"


def _why_wait(tick: Tick, instance: Instance, absent_s: float, seat: str | None) -> str | None:
    spec, policy, up = tick.doc.programs[instance.program].spec, tick.policy, tick.doc.is_up(instance.holder)
    never_ran = not instance.has_state and instance.origin is None
    if spec.replicas == "all":
        return f"it belongs to {instance.holder}"
    if spec.on_loss == "wait" and not never_ran:
        return f"it waits for {instance.holder}, or for `meshctl recover {instance.ident}`"
    if spec.lockstep and not (up or seat):
        return "it is replaced when its group is re-formed"
    if tick.doc.control.paused and not seat:
        return "it is not replaced while the mesh is paused"
    # One whose disk hangs must not hold up a replacement on another for good.
    if absent_s < policy.replace_after + HEARING_LEASES * policy.lease and (
        unheard := _unheard(tick, instance, absent_s)
    ):
        return f"it is replaced once {unheard} has said how new its standby copy is"
    if up:
        return "it is replaced once it has exited" if instance.active else None
    if absent_s < policy.replace_after:
        return f"it is replaced if {instance.holder} stays away for {format_duration(policy.replace_after)}"
    if spec.exclusive and instance.active and instance.fence_s != policy.fence:
        return f"it may still be running, as {instance.holder} has not acknowledged its fence"
    return None


def _unheard(tick: Tick, instance: Instance, absent_s: float) -> str | None:
    is_due = not instance.active if tick.doc.is_up(instance.holder) else absent_s >= tick.policy.replace_after
    return unheard_standby(tick.doc, instance) if is_due else None


def _replace(
    tick: Tick, anchor: str, holder: str, instances: list[Instance], seat: str | None, room: RoomMaker | None
) -> str | None:
    """Returns why it cannot be done. The new holders are booked by `admit`, like any instance that starts again."""
    doc, view = tick.doc, tick.view
    survivors = {
        each.program: survivor
        for each in instances
        if doc.programs[each.program].spec.migrate != "stateless"
        if (survivor := newest_survivor(doc, each, doc.copies_of(each.ident)))
    }
    home = holder if doc.is_up(holder) else next((member for member, _ in survivors.values()), seat)
    if home is None:
        replica = replica_of(doc, anchor, [each.program for each in instances], instances[0].index)
        choice = choose(view, replica, tick.now)
        if (home := choice.member) is None:
            making = room and room.make(replica, choice.rejections)
            return f"no member can replace it ({choice.why_not(view, holder)})" + (f"; {making.text}" if making else "")
    edit = tick.edit().expect(Control.key_of(), *member_keys(holder))
    for instance in instances:
        member, copy = survivors.get(instance.program, (home, None))
        new = instance.restarted_on(member, doc.next_epoch(instance), Origin.of(copy) if copy else None)
        edit.put(new).expect(doc.programs[instance.program].key, *member_keys(member))
        state = f"{describe_copy(copy, tick.wall)}; what it wrote since is lost" if copy else "empty state"
        name = _name(tick, instance)
        text = f"{name} is replaced on {member}, as {_what_happened(doc, instance)}: it starts on {state}"
        edit.note("lost", text, instance.program, holder)
        placed = f"{name} is placed on {member} in place of {holder}, on {state}"
        tick.happened(edit, "placed", placed, (instance.program,), member)
    tick.stage(edit)
    return None
