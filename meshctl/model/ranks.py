"""What the leader and a rank's holder say to each other, in the rank's instance record."""

from typing import Literal

from meshctl.model.frozen import Frozen

Ending = Literal["done", "failed", "stopped"]


class Call(Frozen, frozen=True):
    """The leader's word to run, the same for every rank. A round is one start of the whole gang."""

    round: int
    size: int
    master_addr: str
    master_port: int


class Part(Frozen, frozen=True):
    """The holder's answer to a call. A rank is started at most once a round."""

    round: int
    agent: str  # the run of the agent that answered: a later one cannot know whether the rank was started
    ending: Ending | None = None
    exit_code: int | None = None
    reason: str | None = None  # for "stopped": None if it was asked to stop
