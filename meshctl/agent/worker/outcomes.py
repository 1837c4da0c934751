"""What this member has found in the moves that it is part of, whether or not the store has it yet."""

from collections.abc import Container

from meshctl.base.bell import Bell
from meshctl.model.moves import Outcome


class Outcomes:
    def __init__(self, bell: Bell) -> None:
        self.by_move: dict[str, Outcome] = {}
        self.cleared: set[tuple[str, str]] = set()  # (move, phase) for which the hooks have passed
        self._bell = bell

    def add(self, outcome: Outcome) -> None:
        self.by_move[outcome.move] = outcome
        self._bell.ring()

    def keep_only(self, moves: Container[str]) -> None:
        self.by_move = {id: outcome for id, outcome in self.by_move.items() if id in moves}
        self.cleared = {(id, phase) for id, phase in self.cleared if id in moves}
