"""The copies that may go before their time when disk runs short."""

from collections.abc import Mapping

from meshctl.model.copies import Copy
from meshctl.model.document import Document


def expendable(doc: Document, copies: Mapping[str, Mapping[str, Copy]]) -> list[Copy]:
    """Never one that may be the last: the holder must be up and have a later state."""
    return [
        copy
        for id, slots in copies.items()
        if (instance := doc.instances.get(id)) and id not in doc.move_of
        if instance.has_state and not instance.missing and doc.is_up(instance.holder)
        for copy in slots.values()
        if copy.sealed_for and copy.lineage == instance.lineage and copy.epoch < instance.epoch
    ]
