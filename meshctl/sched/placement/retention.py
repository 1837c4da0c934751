"""When spare copies, and the state and records of removed programs, may go.

The leader only raises marks on the instance; each member deletes its own copies. A spare copy is kept for at least
`keep_copies_for`, and goes only while the holder is up and has the state.

A removed program's records go once no member that is up has anything left of it. For members that are down the leader
leaves an `Erasure`. Only that lets a member delete state whose instance the store does not have.
"""

from msgspec.structs import replace

from meshctl.model.capabilities import ERASURE
from meshctl.model.document import Document
from meshctl.model.edit import PENDING
from meshctl.model.groups import Group
from meshctl.model.leading import Control
from meshctl.model.members import Leftover, Member, Report
from meshctl.model.programs import Aging, Erasure, Instance, Program, ProgramHistory
from meshctl.model.standbys import Standby
from meshctl.sched.tick import Tick


def age_state(tick: Tick) -> None:
    doc = tick.doc
    if Control.key_of() in doc.unreadable:  # keep_copies_for may be longer than its default
        return
    due = []
    for id, instance in doc.instances.items():
        program = doc.programs.get(instance.program)
        if program and id not in doc.move_of and (aged := _aged(tick, program, instance)) is not instance:
            due.append(aged)
    for instance in sorted(due, key=lambda each: each.ident):
        edit = tick.edit(instance)
        if _is_given_up(instance):
            text = f"the state of {instance.ident} is deleted, as it was removed keep_copies_for ago"
            edit.note("removed", text, instance.program, doc.instances[instance.ident].holder)
        tick.stage(edit)
    down = [name for name in doc.all_ids(Member) if not doc.is_up(name)]
    if not doc.still_listing():
        for name in sorted(name for name, program in doc.programs.items() if program.removed):
            tick.attempt(_purge, tick, name, down)
        for _, erasure in sorted(doc.erasures.items()):
            _settle_erasure(tick, erasure)
    if not doc.has_roles:  # then `member forget` does it
        _drop_leftovers_of_former_members(tick)


def _drop_leftovers_of_former_members(tick: Tick) -> None:
    listings: list[Leftover | Standby] = [*tick.doc.leftovers.values(), *tick.doc.table(Standby).values()]
    for key, member in sorted((each.key, each.member) for each in listings if each.member not in tick.doc.reports):
        tick.stage(tick.edit().delete(key).expect(Report.key_of(member)))


def _aged(tick: Tick, program: Program, instance: Instance) -> Instance:
    if not program.declares(instance.index):
        return instance if _is_given_up(instance) else _aged_tombstone(tick, instance)
    if instance.holder is None:
        return instance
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


def _is_given_up(instance: Instance) -> bool:
    """Having no holder is not enough: `member forget` takes that away, and leaves the state."""
    return instance.holder is None and instance.erased_through >= instance.epoch


def _has_spares(tick: Tick, instance: Instance) -> bool:
    by_member = tick.doc.copies_of(instance.ident)
    return any(copy.epoch < instance.epoch and not copy.instant for copies in by_member.values() for copy in copies)


def _aged_tombstone(tick: Tick, instance: Instance) -> Instance:
    if instance.active:
        return instance
    revision = tick.doc.revision_of(Program.key_of(instance.program))
    if instance.retired_at is None or instance.retired_by != revision:
        return replace(instance, retired_at=tick.now, retired_by=revision)
    if tick.now - instance.retired_at < tick.policy.keep_copies_for or _is_only_implied(tick.doc, instance):
        return instance
    epoch = instance.epoch
    blank = instance.handed_to(None, epoch)
    blank = replace(blank, standbys=(), former_standbys=(), standby_shortfall=None)
    return replace(blank, reservation=None, result=None, aging=None, retired_at=None, erased_through=epoch)


def _is_only_implied(doc: Document, instance: Instance) -> bool:
    """Its holder has yet to list its state, without which the records would be purged before that is deleted."""
    holder = instance.holder or ""
    has_it = instance.has_state and not instance.missing
    return has_it and doc.lists_leftovers(holder) and holder not in doc.copies_of(instance.ident)


def _purge(tick: Tick, name: str, down: list[str]) -> None:
    """Members that are up learn what to delete from these records, so they stay until those have nothing left."""
    doc = tick.doc
    instances = [instance for _, instance in sorted(doc.replicas_of(name).items())]
    if doc.has_unreadable_instance(name):
        return
    if any(not _is_given_up(each) or any(map(doc.is_up, doc.copies_of(each.ident))) for each in instances):
        return
    absent = [member for member in down if instances and _may_have_state(doc, member, name)]
    if any(ERASURE not in doc.release_of(member).capabilities for member in absent):
        return
    for instance in instances:
        floor = max(doc.budget.epoch_floor, instance.fencing_token)
        edit = tick.edit().delete(instance.key).expect(Program.key_of(name))
        if absent:
            edit.put(_erasure(doc, instance, absent))
        if not tick.stage(edit.overwrite(replace(doc.budget, epoch_floor=floor))):
            return
    edit = tick.edit().drop(ProgramHistory.key_of(name), Group.key_of(name))
    if not doc.has_roles:
        tick.stage(edit.delete(Program.key_of(name)))
    elif name in doc.histories or name in doc.groups:  # no member may delete a program: `operators.sweep` does
        tick.stage(edit.expect(Program.key_of(name)))


def _may_have_state(doc: Document, member: str, program: str) -> bool:
    """Its last report may have been cut off, so only a member that was down all the program's life surely has none."""
    standing = doc.standings.get(member)
    if standing is None or standing.up or doc.revision_of(standing.key) == PENDING:
        return True
    last_seen = max(doc.revision_of(standing.key), doc.revision_of(Member.key_of(member)))
    return last_seen >= doc.history_of(program).first_revision


def _erasure(doc: Document, instance: Instance, members: list[str]) -> Erasure:
    new = Erasure(instance.ident, instance.lineage, instance.epoch, tuple(members))
    old = doc.erasures.get(new.ident, new)
    return replace(new, through=max(old.through, new.through), members=tuple(sorted({*old.members, *members})))


def _settle_erasure(tick: Tick, erasure: Erasure) -> None:
    left = tuple(member for member in erasure.members if _has_yet_to_erase(tick, member, erasure.instance))
    if left != erasure.members:
        tick.stage(tick.edit().put(replace(erasure, members=left)) if left else tick.edit().delete(erasure.key))


def _has_yet_to_erase(tick: Tick, member: str, id: str) -> bool:
    """One that is up, and is not still listing, has said all that it has."""
    doc, report = tick.doc, tick.doc.reports.get(member)
    if not doc.is_up(member) or Report.key_of(member) in doc.unreadable:
        return Member.key_of(member) in doc.entries
    process = report.processes.get(id) if report else None
    copies = doc.copies_of(id).get(member, ())
    return any(map(doc.is_erased, copies)) or (process is not None and doc.is_erased(process))
