"""A standby's own decisions: which syncs it takes, what it tells the mesh, and when its copy goes."""

from collections.abc import Iterable
from typing import Literal

from meshctl.model.copies import Copy
from meshctl.model.document import Document
from meshctl.model.members import Member
from meshctl.model.programs import Instance
from meshctl.model.standbys import Standby, State
from meshctl.sched.worker.actions import LocalState

# A copy that is set aside is kept like that of a member that was lost.
Fate = Literal["delete", "set aside"]


def why_not_sync(doc: Document, member: str, holder: str | None, states: Iterable[State]) -> str | None:
    if doc.is_catching_up:
        return "the mesh is catching up with a restored store"
    for id, lineage, epoch in states:
        instance = doc.instances.get(id)
        if instance is None or (instance.holder, instance.lineage, instance.epoch) != (holder, lineage, epoch):
            return f"{member} takes a sync of {id} only from its holder"
        if member not in instance.standbys:
            return f"{member} is no standby of {id}"
        if loss_of(doc, instance):
            return f"{id} counts as lost"
    return None


def why_not_now(doc: Document, has: LocalState, states: Iterable[State], *, urgent: bool) -> str | None:
    if any(id in doc.move_of and doc.move_of[id].target == has.member for id, _, _ in states):
        return f"it is moving to {has.member}"
    return f"{has.member} is in use by its owner" if not urgent and (has.claimed or has.sensed) else None


def must_set_aside(doc: Document, copy: Copy) -> bool:
    """Before a sync overwrites it."""
    instance = doc.instances[copy.id]
    return not (is_continued(copy, instance) or _is_erased(doc, copy, instance))


def _is_erased(doc: Document, copy: Copy, instance: Instance | None) -> bool:
    is_its_own = instance is not None and copy.lineage == instance.lineage and copy.epoch <= instance.erased_through
    return is_its_own or doc.is_erased(copy)


def is_named(instance: Instance | None, member: str) -> bool:
    return instance is not None and (member in instance.standbys or member in instance.former_standbys)


def loss_of(doc: Document, instance: Instance) -> int:
    """0 unless it is lost. Otherwise a revision that has risen if it was ever back in between."""
    if instance.holder is None or (doc.is_up(instance.holder) and not instance.missing):
        return 0
    return max(doc.revision_of(instance.key), doc.revision_of(Member.key_of(instance.holder)))


def record_of(doc: Document, member: str, id: str, copy: Copy | None, *, is_syncing: bool) -> Standby | None:
    instance = doc.instances.get(id)
    loss = loss_of(doc, instance) if instance and is_named(instance, member) and not is_syncing else 0
    return Standby(member, id, copy, loss) if copy or loss else None


def unheard_standby(doc: Document, instance: Instance) -> str | None:
    """One that is up, and may have a newer copy of a lost instance than it has listed."""
    loss, records = loss_of(doc, instance), doc.table(Standby)
    for name in (*instance.standbys, *instance.former_standbys):
        record = records.get(f"{name}@{instance.ident}") if name in doc.reports else None
        if doc.is_up(name) and (record.loss if record else 0) != loss:
            return name
    return None


def is_continued(copy: Copy, instance: Instance) -> bool:
    """Whether the instance's state has all that the copy has. Not so if it was replaced while this member was away."""
    if copy.lineage != instance.lineage or copy.epoch > instance.epoch:
        return False
    fresh = instance.fresh_start
    if fresh is None or fresh.epoch <= copy.epoch:
        return True
    origin = fresh.origin
    if origin is None or (origin.lineage, origin.epoch) != (copy.lineage, copy.epoch):
        return False
    return origin.instant is None or origin.instant >= (copy.instant or origin.instant)


def fate_of(doc: Document, member: str, id: str, copy: Copy | None) -> Fate | None:
    """None while it stays. With no `copy`, of what a sync that was cut has left."""
    instance = doc.instances.get(id)
    if copy and doc.is_erased(copy):
        return "delete"
    if doc.is_catching_up or Instance.key_of(id) in doc.unreadable:
        return None
    if instance is None:
        return None if copy else "delete"
    if copy and _is_erased(doc, copy, instance):
        return "delete"
    if is_named(instance, member) and instance.holder:
        return None
    if copy is None:
        return "delete"
    # It may be the last, unless the holder is up and has the state.
    if id in doc.move_of or not (instance.has_state and not instance.missing and doc.is_up(instance.holder)):
        return None
    return "delete" if is_continued(copy, instance) else "set aside"
