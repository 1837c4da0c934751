"""When spare copies, and the state and records of removed programs, may go.

The leader only raises marks on the instance; each member deletes its own copies. A spare copy is kept for at least
`keep_copies_for`, and goes only while the holder is up and has the state.
"""

from msgspec.structs import replace

from meshctl.model.groups import Group
from meshctl.model.programs import Aging, Instance, Program, ProgramHistory
from meshctl.sched.tick import Tick


def age_state(tick: Tick) -> None:
    doc = tick.doc
    due = []
    for id, instance in doc.instances.items():
        program = doc.programs.get(instance.program)
        if program and id not in doc.move_of and (aged := _aged(tick, program, instance)) is not instance:
            due.append(aged)
    for instance in sorted(due, key=lambda each: each.ident):
        edit = tick.edit(instance)
        if instance.holder is None and (holder := doc.instances[instance.ident].holder):
            text = f"the state of {instance.ident} is deleted, as it was removed keep_copies_for ago"
            edit.note("removed", text, instance.program, holder)
        tick.stage(edit)
    for name in sorted(name for name, program in doc.programs.items() if program.removed):
        _purge(tick, name)


def _aged(tick: Tick, program: Program, instance: Instance) -> Instance:
    if instance.holder is None:
        return instance
    if not program.declares(instance.index):
        return _aged_tombstone(tick, instance)
    if instance.retired_at is not None:
        return replace(instance, retired_at=None)
    if instance.aging is None:
        earlier = instance.epoch - 1
        if earlier > instance.spare_through and _has_spares(tick, instance):
            return replace(instance, aging=Aging(earlier, tick.now))
        return instance
    safe = instance.has_state and not instance.missing and tick.doc.is_up(instance.holder)
    if safe and tick.now - instance.aging.since >= tick.policy.keep_copies_for:
        return replace(instance, aging=None, spare_through=instance.aging.epoch)
    return instance


def _has_spares(tick: Tick, instance: Instance) -> bool:
    by_member = tick.view.copies.get(instance.ident, {})
    return any(copy.epoch < instance.epoch for copies in by_member.values() for copy in copies)


def _aged_tombstone(tick: Tick, instance: Instance) -> Instance:
    if instance.active:
        return instance
    revision = tick.doc.revision_of(Program.key_of(instance.program))
    if instance.retired_at is None or instance.retired_by != revision:
        return replace(instance, retired_at=tick.now, retired_by=revision)
    if tick.now - instance.retired_at < tick.policy.keep_copies_for:
        return instance
    epoch = instance.epoch
    blank = instance.handed_to(None, epoch)
    return replace(blank, reservation=None, result=None, aging=None, retired_at=None, erased_through=epoch)


def _purge(tick: Tick, name: str) -> None:
    """Members learn what to delete from these records, so they stay until no member can have anything left."""
    doc = tick.doc
    instances = [instance for _, instance in sorted(doc.replicas_of(name).items())]
    if any(each.holder or each.ident in tick.view.copies for each in instances):
        return
    if instances and not tick.view.table.up.all():
        return
    for instance in instances:
        floor = max(doc.budget.epoch_floor, instance.fencing_token)
        edit = tick.edit().delete(instance.key).expect(Program.key_of(name))
        tick.stage(edit.overwrite(replace(doc.budget, epoch_floor=floor)))
    tick.stage(tick.edit().delete(Program.key_of(name)).drop(ProgramHistory.key_of(name), Group.key_of(name)))
