"""Which members keep bundles for the others. Everyone works it out alike, so it takes neither a record nor a leader."""

from meshctl.model.document import Document
from meshctl.sched.members.owner_busy import why_busy

COPIES = 2


def in_keeping_order(doc: Document) -> list[str]:
    """Those that are up. The order is steady, so that the next submission finds the files of the last."""

    def rank(name: str) -> tuple[object, ...]:
        is_owned = doc.members[name].owned
        is_unfit = doc.marks_of(name).draining or doc.disk_fault_of(name) is not None
        return is_unfit, is_owned, is_owned and why_busy(doc, name) is not None, name

    return sorted(filter(doc.is_up, doc.members), key=rank)
