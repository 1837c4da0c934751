"""The copies that an instance can start from when its holder's is lost."""

from collections.abc import Iterable, Mapping

from meshctl.model.copies import INCOMING, Copy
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
