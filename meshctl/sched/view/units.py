"""Units: an anchor and all that is colocated with it."""

from collections.abc import Iterable, Mapping

from meshctl.model.document import Document
from meshctl.model.spec import Spec


def anchor_of(doc: Document, name: str) -> str:
    """A follower whose anchor is missing is its own anchor."""
    chain = [name]
    while (program := doc.programs.get(chain[-1])) and not program.removed:
        above = doc.programs.get(program.spec.colocate_with or "")
        if above is None or above.removed:
            break
        if above.name in chain:  # two applies that raced can leave a cycle
            return min(chain[chain.index(above.name) :])
        chain.append(above.name)
    return chain[-1]


def unit_of(doc: Document, anchor: str) -> tuple[str, ...]:
    """Its programs in stop order. The followers of a removed program are units of their own."""
    if not doc.followers_of(anchor) or (anchor in doc.programs and doc.programs[anchor].removed):
        return (anchor,)
    names = [anchor]
    for name in names:
        names.extend(doc.followers_of(name) - {anchor})
    return stop_order({name: doc.programs[name].spec for name in names if name in doc.programs})


def why_immovable(doc: Document, programs: Iterable[str], it: str | None = None) -> str | None:
    """Why nothing, not even an operator, moves these programs. The one that is `it` goes unnamed."""
    name = next((name for name in programs if doc.programs[name].spec.migrate == "never"), None)
    return name and f'{"it" if name == it else name} has migrate = "never"'


def stop_order(specs: Mapping[str, Spec]) -> tuple[str, ...]:
    """A program comes before those it feeds; ties and cycles go by name."""
    left = sorted(specs)
    order = []
    while left:
        below = {name: _downstream(specs, name, left) for name in left}
        # One is free to go when all that feed it are in a cycle with it.
        first = next(n for n in left if all(other in below[n] for other in left if n in below[other]))
        order.append(first)
        left.remove(first)
    return tuple(order)


def _downstream(specs: Mapping[str, Spec], name: str, among: list[str]) -> set[str]:
    reached = [name]
    for step in reached:
        reached.extend({fed for fed in specs[step].feeds if fed in among and fed not in reached})
    return set(reached)
