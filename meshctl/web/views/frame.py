"""What a view is made from, and the parts that all views use."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from msgspec import Struct

from meshctl.client.overview import Overview
from meshctl.model.notes import Note
from meshctl.web.history import History
from meshctl.wording.remarks import Line

T = TypeVar("T")
View = dict[str, Any]


class Frame(NamedTuple):
    number: int
    view: Overview
    lines: Sequence[Line]
    history: History
    notes: Sequence[Note]  # oldest first


class Query(Struct, frozen=True, forbid_unknown_fields=True):
    """What one viewer looks at. Only that is sent, however large the mesh."""

    after: int = 0  # the number of the frame that it has
    program: str = ""  # whose own view it is
    members: str = ""  # these three are words to look for
    programs: str = ""
    notes: str = ""
    kind: str = ""  # of note
    load: Literal["cpu", "mem"] = "cpu"
    order: Literal["state", "load"] = "state"
    members_page: int = 0
    programs_page: int = 0
    notes_page: int = 0


def matching(search: str, described: Iterable[tuple[T, str]]) -> list[T]:
    """Those whose text has every word, in any case."""
    found = list(described)
    for word in search.casefold().split():
        found = [each for each in found if word in each[1].casefold()]
    return [thing for thing, _ in found]


def paged(things: Sequence[T], page: int, size: int) -> tuple[Sequence[T], View]:
    """A page that is no longer there gives the last one."""
    pages = max(-(-len(things) // size), 1)
    page = min(max(page, 0), pages - 1)
    shown = things[page * size : (page + 1) * size]
    text = f"{page * size + 1:,} to {page * size + len(shown):,} of {len(things):,}"
    return shown, {"page": page, "pages": pages, "text": text}
