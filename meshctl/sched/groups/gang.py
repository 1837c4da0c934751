"""One group as the document has it."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from meshctl.model.document import Document
from meshctl.model.groups import Group
from meshctl.model.programs import Instance, Program, Result


class Gang(NamedTuple):
    program: Program
    group: Group
    size: int  # one that runs stays below a raised `group_size` until it is re-formed
    ranks: dict[int, Instance]  # those that have a holder

    @property
    def name(self) -> str:
        return self.program.name

    @property
    def holders(self) -> tuple[str, ...]:
        return tuple(each.holder or "" for each in self.ranks.values())

    @property
    def by_seniority(self) -> list[tuple[int, Instance]]:
        """Of two ranks on one member, the one that has run there comes before the one that took over a copy."""
        return sorted(self.ranks.items(), key=lambda pair: pair[1].origin is not None)

    @property
    def is_whole(self) -> bool:
        """Each rank has a member of its own."""
        return len(set(self.holders)) == self.size

    @property
    def is_wanted(self) -> bool:
        return not (self.program.removed or self.program.stopped or self.result)

    @property
    def result(self) -> Result | None:
        return next((each.result for each in self.ranks.values() if each.finished(self.program)), None)


def gang_of(doc: Document, name: str) -> Gang:
    program, group, replicas = doc.programs[name], doc.groups.get(name) or Group(name), doc.replicas_of(name)
    size = program.spec.group_size
    placed = {index: each for index in range(size) if (each := replicas.get(index)) and each.holder}
    starts_afresh = group.phase == "idle" and group.generation != program.generation
    grows = max(len(group.target), max(placed, default=-1) + 1) > len(group.members)
    if group.members and not (starts_afresh or grows):
        size = min(size, len(group.members))
    return Gang(program, group, size, {index: each for index, each in placed.items() if index < size})


def is_moving(doc: Document, gang: Gang) -> bool:
    return any(each.ident in doc.move_of for each in gang.ranks.values())


def seating(doc: Document, gang: Gang, members: Collection[str]) -> tuple[str, ...]:
    """These members by rank. One that stays keeps its rank; of two ranks on it, the one that has run there."""
    seated: dict[str, int] = {}
    for index, rank in gang.by_seniority:
        move = doc.move_of.get(rank.ident)
        if (member := move.target if move else rank.holder or "") in members:
            seated.setdefault(member, index)
    by_rank, free = {index: member for member, index in seated.items()}, (m for m in members if m not in seated)
    return tuple(by_rank[index] if index in by_rank else next(free) for index in range(len(members)))


def listed(members: Sequence[str]) -> str:
    return ", ".join(members)
