"""Finding room for several replicas at once, by putting them in the books for a moment and asking the filter."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import NamedTuple

import numpy as np

from meshctl.sched.hardware.allotting import Lack
from meshctl.sched.score.best_member import choose
from meshctl.sched.score.filter import Rejections, rejections
from meshctl.sched.score.terms import replica_terms
from meshctl.sched.tick import Tick
from meshctl.sched.view.books import Booking, booking, to_reserve, use_of
from meshctl.sched.view.unit_replica import UnitReplica

# Neither bound is reached with six replicas, so for those the search is complete.
_MOST_STEPS = 100_000
_MOST_FILTERINGS = 1200


class Seeker(NamedTuple):
    replica: UnitReplica
    source: str
    members: list[str]  # the others that pass the filter for it alone, the best first
    rejections: Rejections


def seeker_of(tick: Tick, replica: UnitReplica, source: str) -> Seeker:
    choice = choose(tick.view, replica, tick.now, besides=source)
    if choice.member is None:
        return Seeker(replica, source, [], choice.rejections)
    slots, names = np.flatnonzero(choice.rejections == 0), tick.view.table.names
    by_score = slots[np.argsort(-replica_terms(tick.view, replica).score[slots], kind="stable")].tolist()
    others = (names[slot] for slot in by_score if names[slot] not in (source, choice.member))
    return Seeker(replica, source, [choice.member, *others], choice.rejections)


def passes(tick: Tick, replica: UnitReplica, member: str) -> bool:
    return not rejections(tick.view, replica, tick.now)[tick.view.table.slot[member]]


@contextmanager
def arrived(tick: Tick, replica: UnitReplica, member: str, left: str | None = None) -> Iterator[None]:
    """The books as they would be with the replica on this member, and no longer on the one that it has `left`."""
    doc, bookings = tick.doc, dict[tuple[str, str], Booking | None]()
    wanted = {id: reservation for id in replica.ids if (reservation := to_reserve(doc, doc.instances[id]))}
    given = tick.view.allot(member, wanted)
    for id in replica.ids:
        use, allocation = use_of(doc, doc.instances[id]), None if isinstance(given, Lack) else given.get(id)
        bookings[id, member] = booking(doc, member, wanted.get(id), use, use.disk if use else 0, allocation)
        if left:
            bookings[id, left] = None
    with tick.view.supposing(bookings):
        yield


def pack(tick: Tick, seekers: Sequence[Seeker]) -> str | None:
    """The best member for the first that leaves room for all the others. None if no way to place them all is found."""
    first, rivals = seekers[0], sorted(seekers[1:], key=lambda each: len(each.members))
    # One with more members to choose from than there are others will find one that none of them has touched.
    while rivals and len(rivals[-1].members) > len(rivals):
        rivals.pop()
    search = _Search(tick, [first, *rivals])
    if not search.places_from(1, {}):
        return None
    return next((member for member in first.members if search.places_from(1, {member: (0,)})), None)


class _Search:
    """Depth first. What fits on one member does not depend on the others, so each answer of the filter is kept."""

    def __init__(self, tick: Tick, seekers: list[Seeker]) -> None:
        self._tick, self._seekers = tick, seekers
        self._answers: dict[tuple[str, tuple[int, ...]], bool] = {}
        self._steps = 0

    def places_from(self, position: int, taken: dict[str, tuple[int, ...]]) -> bool:
        """`taken`: by member, the positions of the seekers that are on it."""
        if position == len(self._seekers):
            return True
        self._steps += 1
        if self._steps > _MOST_STEPS or len(self._answers) > _MOST_FILTERINGS:
            return False
        tries = ((member, (*taken.get(member, ()), position)) for member in self._seekers[position].members)
        return any(self._fit(m, on) and self.places_from(position + 1, taken | {m: on}) for m, on in tries)

    def _fit(self, member: str, together: tuple[int, ...]) -> bool:
        *earlier, last = together
        if earlier and (member, together) not in self._answers:
            with ExitStack() as books:
                for position in earlier:
                    books.enter_context(arrived(self._tick, self._seekers[position].replica, member))
                self._answers[member, together] = passes(self._tick, self._seekers[last].replica, member)
        return not earlier or self._answers[member, together]
