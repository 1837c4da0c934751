"""Among equal priorities, the user with the fewest cores goes next. That changes with each unit that is placed."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator

from meshctl.sched.placement.arrays import with_those_next_in_line
from meshctl.sched.tick import Tick


def in_fair_turns(tick: Tick, anchors: Iterable[str]) -> Iterator[str]:
    """`anchors` are in turn as of the start of the tick. Each is to be settled before the next is asked for."""
    if not tick.doc.grants:
        return with_those_next_in_line(tick, anchors)
    by_user: defaultdict[str | None, list[str]] = defaultdict(list)
    for anchor in anchors:
        by_user[tick.doc.programs[anchor].belongs_to].append(anchor)
    # `merge` asks for the turn of a user's next unit only once their last one is settled.
    return heapq.merge(*(with_those_next_in_line(tick, each) for each in by_user.values()), key=tick.view.turn)
