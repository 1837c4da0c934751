"""The copies that an instance can start from when its holder's is lost."""

from collections.abc import Iterable, Mapping

from meshctl.model.copies import CURRENT, INCOMING, STANDBY, Copy
from meshctl.model.document import Document
from meshctl.model.programs import Instance
from meshctl.model.quantities import format_age


def newest_survivor(doc: Document, instance: Instance, copies: Mapping[str, Iterable[Copy]]) -> tuple[str, Copy] | None:
    """A sealed copy counts, and a standby's. A pre-copy is torn, and an unsealed one stopped at an unknown point."""
    found = [
        (member, copy)
        for member, each in sorted(copies.items())
        if doc.is_up(member)
        for copy in each
        if copy.lineage == instance.lineage and _counts(copy, instance)
    ]
    return max(found, key=lambda pair: pair[1].rank, default=None)


def _counts(copy: Copy, instance: Instance) -> bool:
    if copy.slot == STANDBY:
        return copy.epoch > instance.erased_through
    return bool(copy.sealed_for and copy.intact and copy.slot != INCOMING) and copy.epoch > instance.spare_through


def describe_copy(copy: Copy, wall: float | None, member: str | None = None) -> str:
    text = f"the {'standby ' * (copy.slot == STANDBY)}copy from epoch {copy.epoch}" + (
        f" on {member}" if member else ""
    )
    if wall is None or copy.taken_at is None:
        return text
    return f"{text}, which is {format_age(wall - copy.taken_at)} old" + " and was taken after it stopped" * copy.is_last


def why_missing(doc: Document, instance: Instance, what: str = "state") -> str:
    """Its holder may well have a copy, which a store that was restored mistakes for the newest."""
    for copy in doc.copies_of(instance.ident).get(instance.holder or "", ()):
        is_own = (copy.slot, copy.lineage, copy.epoch) == (CURRENT, instance.lineage, instance.epoch)
        if is_own and copy.intact and (copy.superseded or copy.seal in doc.catch_up.in_doubt):
            went = "went" if copy.superseded else "may have gone"
            return (
                f"its newest state {went} from {instance.holder} to a member that has not been heard since the restore"
            )
    return f"its {what} is missing on {instance.holder}"
