"""What is left of a member when its agent is gone."""

import math

from tests.simulator.disk import Disk
from tests.simulator.gangs import GangAudit
from tests.simulator.keeper import Keeper
from tests.simulator.ledger import Ledger
from tests.simulator.link import Link
from tests.simulator.store import Store
from tests.simulator.timeline import Timeline


class Machine:
    def __init__(self, name: str, time: Timeline, store: Store, ledger: Ledger, gangs: GangAudit) -> None:
        self.name, self.time, self.ledger = name, time, ledger
        self.link = Link(time, store)
        self.disk = Disk(time)
        self.keeper = Keeper(name, time, self.disk, ledger, gangs)
        self.off_until = 0.0
        self.unreachable_until = 0.0  # by its peers
        self.owner_present = False
        self.next_pull_hangs = False

    @property
    def off(self) -> bool:
        return self.time.now < self.off_until

    @property
    def gone_for_good(self) -> bool:
        return self.off_until == math.inf
