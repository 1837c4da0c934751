"""How a member knows that the store is behind its disk, and says so. `sched/catching_up.py` has what follows."""

from msgspec.structs import replace

from meshctl.model.copies import CURRENT
from meshctl.model.document import Document
from meshctl.model.leading import CatchUp
from meshctl.model.members import Member
from meshctl.sched.members.sites import last_write
from meshctl.sched.worker.actions import LocalState

# 2020-01-01. The seconds since then fit into 31 bits until 2088.
_FLOOR_COUNTS_FROM = 1_577_836_800


def has_lost_writes(doc: Document, member: str, bookmark: int) -> bool:
    return member in doc.members and last_write(doc, member) < bookmark


def has_later_epochs(doc: Document, has: LocalState) -> bool:
    """The labels on the disk tell it too, where the bookmark is missing or was not saved in time."""
    for id, slots in has.copies.items():
        copy, instance = slots.get(CURRENT), doc.instances.get(id)
        if copy and instance and copy.lineage == instance.lineage:
            is_held = (instance.holder, instance.epoch) == (has.member, copy.epoch) and not instance.missing
            if copy.epoch > instance.epoch or (is_held and copy.superseded):
                return True
    return False


def is_awaited(doc: Document, member: str) -> bool:
    """Whether the mesh is catching up, and the member has yet to join again for that."""
    catch_up = doc.catch_up
    return catch_up.open and doc.revision_of(Member.key_of(member)) < doc.revision_of(catch_up.key)


def was_passed_over(doc: Document, member: str) -> bool:
    """Whether it had joined by the time that the mesh gave up waiting for it."""
    catch_up = doc.catch_up
    is_absent = not catch_up.open and member in catch_up.absent
    return is_absent and doc.revision_of(Member.key_of(member)) < doc.revision_of(catch_up.key)


def may_end_a_doubt(doc: Document, member: str) -> bool:
    return bool(doc.catch_up.in_doubt) and member in doc.catch_up.absent


def opened(doc: Document, member: str, wall: float) -> CatchUp:
    """A member that is away may have any epoch. But no instance has used one a second, so the time is beyond all."""
    floor = max(doc.catch_up.floor, int(wall) - _FLOOR_COUNTS_FROM)
    return replace(doc.catch_up, open=True, noticed_by=member, floor=floor)
