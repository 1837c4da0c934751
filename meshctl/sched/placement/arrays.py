"""Which of an array's tasks a tick looks at: in each line the first, and the next for as long as they start."""

from collections.abc import Iterable, Iterator

from meshctl.sched.tick import Explanation, Tick


def with_those_next_in_line(tick: Tick, anchors: Iterable[str]) -> Iterator[str]:
    """Each is to be settled before the next is asked for."""
    lines = tick.view.lines
    for anchor in anchors:
        if not tick.doc.arrays or (line := lines.line_of(anchor)) is None:
            yield anchor
            continue
        last = None
        while not line.is_stopped and (first := lines.first_of(line)) and first != last:
            at_once = tick.doc.programs[first].spec.at_once
            if at_once and lines.started(line.array) >= at_once and not line.awaits_retry:
                text = f"{first} waits for another task of {line.array} to end, as at_once is {at_once}"
                tick.explain(first, Explanation("waiting", "at_once", text.__str__))
                break
            yield (last := first)
