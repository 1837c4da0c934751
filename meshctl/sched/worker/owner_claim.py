"""The owner's claim as the member knows it, and keeping that in step with the claim in the store.

What was said on the machine, and has yet to reach the store, wins. Otherwise the member follows the store, and runs
the claim's time on its own clock, so that it also ends with no leader. The store keeps which word it last heard, or a
member that missed its own write would say it again, and undo an operator's answer to it.
"""

from msgspec.structs import replace

from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.frozen import Frozen
from meshctl.model.members import Marks, OwnerClaim
from meshctl.model.notes import ANYONE
from meshctl.sched.commands.signing import Signature, owner_words, signed


class LocalClaim(Frozen, frozen=True):
    id: str | None = None  # None: there is none
    until: float | None = None
    unsent: bool = False
    word: str = ""  # a fresh token for each `busy` or `auto` said on the machine
    by: str = ANYONE  # who said it

    def holds(self, now: float) -> bool:
        return self.id is not None and (self.until is None or now < self.until)


def following(claim: LocalClaim, marks: Marks | None, now: float) -> LocalClaim:
    if marks is None:  # nobody has lifted it: the store has never had it, or was lost
        return replace(claim, unsent=claim.holds(now))
    stored = marks.claim
    if (stored and stored.id) == claim.id:
        return replace(claim, unsent=False)
    if claim.unsent and not (claim.word and claim.word == marks.heard):
        return claim
    return LocalClaim(stored.id, None if stored.for_s is None else now + stored.for_s) if stored else LocalClaim()


def to_store(claim: LocalClaim, marks: Marks, now: float) -> Marks:
    """For a claim that has been through `following`."""
    if claim.unsent:
        marks = replace(marks, heard=claim.word)
    if claim.id is None or not claim.holds(now):
        return replace(marks, claim=None)
    if not claim.unsent:
        return marks
    return replace(marks, claim=OwnerClaim(claim.id, None if claim.until is None else max(round(claim.until - now), 1)))


def storing(doc: Document, claim: LocalClaim, marks: Marks) -> Edit:
    """Writes what `to_store` gave. A word that changes the claim leaves a note; a claim that runs out does not."""
    edit = Edit(doc).put(marks)
    if claim.unsent and claim.word and marks.claim != doc.marks_of(marks.name).claim:
        return signed(edit, Signature(claim.by, owner_words(marks.name, marks.claim), claim.word))
    return edit
