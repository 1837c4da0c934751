"""Where a program's connections may go."""

from typing import NamedTuple


class Target(NamedTuple):
    run: tuple[str, int, int, int]  # instance, epoch, generation and restarts
    host: str
    port: int


class Routes(NamedTuple):
    vouched: tuple[Target, ...] = ()
    # Their agent is down. That stops no program, but nobody would say if one ended and a stranger took its port.
    unvouched: tuple[Target, ...] = ()
    leaving: tuple[tuple[Target, str], ...] = ()  # each with the move whose pre-copy has ended
