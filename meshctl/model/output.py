"""A program's output, as a member keeps it."""

from meshctl.model.frozen import Frozen


class Stretch(Frozen, frozen=True):
    """The bytes of one epoch's output that are kept."""

    epoch: int
    start: int
    end: int
    lines: int = 0  # counted only where the last lines were asked for
