"""Records about members."""

from typing import Literal, get_args

from meshctl.model.copies import Copy, DiskFault
from meshctl.model.frozen import Frozen
from meshctl.model.hardware import Gpu, NumaNode
from meshctl.model.process import Process
from meshctl.model.record import NamedRecord, RecordOfCopies

LOAD_HEARTBEAT_S = 20.0
LOAD_STALE_S = 3 * LOAD_HEARTBEAT_S
DISK_GRAIN = 1 << 20  # a smaller change in the size of a state is not worth a write
# The one release whose agent and keeper do not say their version.
SILENT_VERSION = "0.1.0"
# Begins the key of a problem in a report that is a published port's, and no instance's.
UNPUBLISHED = "publish "

# A member's `on_owner`: the least that any guest does while it is busy.
OwnerRule = Literal["move", "freeze", "evict"]
OWNER_RULES: tuple[OwnerRule, ...] = get_args(OwnerRule)


class Member(NamedRecord, frozen=True):
    """Written at every join, so an unchanged revision proves that the member has not joined again."""

    TABLE = "d/member"
    id: str
    cpu: float
    mem: int
    watts: float | None = None
    labels: dict[str, str] = {}
    address: str = ""
    fingerprint: str = ""  # of the certificate that it serves
    secret_digest: str = ""  # of the secret that it shows to peers
    data_dir: str = ""
    containment: str = ""
    unenforced: tuple[str, ...] = ()  # what it cannot do at that level
    owned: bool = False
    user: str = ""  # the agent's own
    allowed_users: tuple[str, ...] = ()  # none: any
    cores: dict[int, int] = {}  # pieces, by core
    max_shared_cores: int | None = None
    numa: tuple[NumaNode, ...] = ()
    gpus: tuple[Gpu, ...] = ()
    on_owner: OwnerRule | None = None
    cannot_lead: tuple[str, ...] = ()  # why, and how to mend it
    lacks: dict[str, str] = {}  # the keys of a program that it cannot honour, and why
    cpu_features: tuple[str, ...] | None = None  # only of one that trusts checkpoints

    def matches(self, term: str) -> bool:
        """Whether it has that `label=value`."""
        label, _, value = term.partition("=")
        return (self.name if label == "name" else self.labels.get(label)) == value

    def allows(self, user: str | None) -> bool:
        return not self.allowed_users or (user or self.user) in self.allowed_users


class Release(NamedRecord, frozen=True):
    """What a member runs. It counts only if it has the revision of the Member, with which it is written.

    It is not part of that record because 0.1.0, after a downgrade, would carry it over as its own.
    """

    TABLE = "l/release"
    version: str = SILENT_VERSION
    keeper_version: str = SILENT_VERSION
    capabilities: tuple[str, ...] = ()


class Site(NamedRecord, frozen=True):
    """Where a member's data directory was when it last joined. None: the agent could not read it."""

    TABLE = "l/site"
    machine: str | None = None  # a digest of the machine's id
    hardware: str | None = None  # a digest of its firmware's UUID, which a cloned virtual machine does not share
    path: str = ""
    inode: int = 0
    born_ns: int | None = None
    mount: str = ""  # the boot and the device
    stopped: bool = False  # by `agent stop`: nothing runs there
    given_up: bool = False  # by an operator's word: any copy of the directory may join in its place


class Alive(NamedRecord, frozen=True):
    """Lives as long as the agent's lease."""

    TABLE = "d/alive"
    LEASED = True
    session: str = ""
    boot: str = ""
    network: str = ""  # equal for members that share their ports
    # A session and not a flag, which 0.1.0 would carry over. It is here as members do not follow each other's releases.
    knows_leftovers_in: str | None = None

    @property
    def knows_leftovers(self) -> bool:
        return self.knows_leftovers_in == self.session


class OwnerClaim(Frozen, frozen=True):
    IDENTITY = ("id",)
    id: str
    for_s: float | None = None


class Marks(NamedRecord, frozen=True):
    """What operators have said of a member."""

    TABLE = "d/marks"
    cordoned: bool = False
    draining: bool = False
    claim: OwnerClaim | None = None
    heard: str = ""  # the last word said on the machine itself that has reached the store


class Standing(NamedRecord, frozen=True):
    """What the leader has concluded and noted of a member."""

    TABLE = "l/standing"
    up: bool = False
    sensed: str | None = None  # why the sensors latched it busy
    by_pressure: bool = False
    claim: str | None = None  # the owner's claim that has been noted
    claim_until: float | None = None


class Failing(NamedRecord, frozen=True):
    """Jobs that failed on a member and then succeeded on another, since any last succeeded on it."""

    TABLE = "l/failing"
    jobs: tuple[str, ...] = ()
    shunned_until: float | None = None  # in mesh time; meanwhile it gets no job


class Use(Frozen, frozen=True):
    cpu: float = 0.0
    mem: int = 0
    disk: int = 0


class Load(NamedRecord, frozen=True):
    """The last sample for the owner latch, and smoothed figures for the score."""

    TABLE = "l/load"
    foreign_cpu: float = 0.0
    psi_cpu: float | None = None
    gpu_share: float | None = None
    person: bool | None = None
    smooth_cpu: float = 0.0
    smooth_mem: int = 0
    free_disk: int | None = None
    use: dict[str, Use] = {}  # by instance, of those that are live
    disk_fault: DiskFault | None = None


class Report(NamedRecord, frozen=True):
    """What runs and lies on a member, of the instances that are live."""

    TABLE = "l/report"
    processes: dict[str, Process] = {}
    copies: tuple[Copy, ...] = ()
    problems: dict[str, str] = {}  # by instance: why its last step failed
    sensed: str | None = None  # why its own latch holds it busy
    partial: bool = False  # it has copies that neither this nor a leftover lists yet

    @property
    def unpublished(self) -> dict[str, str]:
        return {key: problem for key, problem in self.problems.items() if key.startswith(UNPUBLISHED)}


class Leftover(RecordOfCopies, frozen=True):
    """A member's copies of an instance at rest, unless the instance implies them. The member's report overrides it."""

    TABLE = "l/leftover"
    copies: tuple[Copy, ...] = ()
