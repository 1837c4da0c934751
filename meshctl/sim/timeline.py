"""A result as text: the notes in order, then where everything ended."""

from collections.abc import Iterator

from meshctl.model.notes import Note
from meshctl.model.quantities import format_duration
from meshctl.sim.result import Place, Result


def story(result: Result) -> Iterator[str]:
    """The same for every run of a scenario."""
    times = [format_duration(note.time) for note in result.notes]
    width = max(map(len, times), default=0)
    kind_width = max(12, *(len(note.kind) for note in result.notes))
    for time, note in zip(times, result.notes, strict=True):
        if not _is_in_the_file(note):
            yield f"{time:>{width}}  {note.kind:<{kind_width}}  {note.text}"
    yield ""
    yield f"After {format_duration(result.scenario.duration)}:"
    width = max(map(len, result.places), default=0)
    for name, places in result.places.items():
        yield f"  {name:<{width}}  {', '.join(map(_place, places)) or '(no place)'}"
    outcomes = [move.ok for move in result.moves]
    counts = [f"{outcomes.count(True)} done", f"{outcomes.count(False)} failed", f"{outcomes.count(None)} in flight"]
    yield f"Moves: {', '.join(counts)}. Overload: {format_duration(result.overload_s)}."


def _is_in_the_file(note: Note) -> bool:
    return note.kind == "command" or (note.time == 0 and note.kind in ("leader", "member_up"))


def _place(place: Place) -> str:
    return place.member if place.state == "running" else f"{place.member} ({place.state})"
