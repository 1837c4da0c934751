"""The copies that an instance can start from when its holder's is lost."""

from collections.abc import Iterable, Mapping

from meshctl.model.copies import CURRENT, INCOMING, Copy
from meshctl.model.document import Document
from meshctl.model.programs import Instance


def newest_survivor(doc: Document, instance: Instance, copies: Mapping[str, Iterable[Copy]]) -> tuple[str, Copy] | None:
    """Only a sealed copy counts: a pre-copy is torn, and an unsealed one stopped at an unknown point."""
    found = [
        (member, copy)
        for member, each in sorted(copies.items())
        if doc.is_up(member)
        for copy in each
        if copy.lineage == instance.lineage and copy.sealed_for and copy.intact and copy.slot != INCOMING
        if copy.epoch > instance.spare_through
    ]
    return max(found, key=lambda pair: pair[1].epoch, default=None)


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
