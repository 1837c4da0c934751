"""What a store offers: linearizable reads, transactions, leases and a feed of changes.

Ranges are [start, end) in key order. Every call raises StoreUnreachable after about DEADLINE_S without an
answer, and a write that raised it may still commit.
"""

from collections.abc import AsyncIterator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Protocol

from msgspec import Struct

from meshctl.model.errors import MeshError

DEADLINE_S = 3.0
MAX_TXN_OPS = 128  # conditions and operations are counted apart
MAX_TXN_BYTES = 1_500_000  # keys and values; leaves room for framing within etcd's 1.5 MiB


class LeaseGone(MeshError):
    """A Put named a lease that has expired or was revoked. Nothing was written."""


class Entry(Struct, frozen=True):
    """A key as of the revision that last changed it. A delete has no value, and `created` 0."""

    key: str
    value: bytes | None
    revision: int
    created: int


class Snapshot(Struct, frozen=True):
    revision: int
    entries: list[Entry]


class Update(Struct, frozen=True):
    """A complete listing that replaces all that was known, or the changes of whole revisions, in order."""

    revision: int
    entries: list[Entry]
    complete: bool


class Unchanged(Struct, frozen=True):
    """The key was last written at this revision; 0 means that it is absent."""

    key: str
    revision: int


class CreatedAt(Struct, frozen=True):
    """The key has existed since exactly this revision; 0 means that it is absent."""

    key: str
    revision: int


class Put(Struct, frozen=True):
    key: str
    value: bytes
    lease: int = 0


class Delete(Struct, frozen=True):
    key: str
    end: str | None = None


class Get(Struct, frozen=True):
    key: str


Condition = Unchanged | CreatedAt
Op = Put | Delete | Get


class TxnResult(Struct, frozen=True):
    """`entries` holds what the Gets found, if the conditions held."""

    ok: bool
    revision: int
    entries: list[Entry]


class Store(Protocol):
    name: str

    async def range(self, start: str, end: str, *, limit: int = 0, reverse: bool = False) -> Snapshot:
        """Read a range at one revision."""

    async def ranges(self, spans: Sequence[tuple[str, str]]) -> Snapshot:
        """Read several ranges at one revision, one after another."""

    async def txn(self, conditions: Sequence[Condition], ops: Sequence[Op]) -> TxnResult:
        """Apply the operations in order, as one revision, if all conditions hold. Never applied twice."""

    async def grant(self, ttl_s: float) -> int:
        """Start a lease of at least `ttl_s`. Keys put with it are deleted when it ends."""

    async def refresh(self, lease: int) -> bool:
        """Start the lease's time afresh; False if it is dead."""

    async def revoke(self, lease: int) -> None:
        """End the lease now, unless it is dead already."""

    async def compact(self, revision: int) -> None:
        """Drop the history before a revision, unless it is gone already."""

    def follow(self, start: str, end: str) -> AbstractAsyncContextManager[AsyncIterator[Update]]:
        """A complete listing, then changes; after any break, a new complete listing.

        It waits out outages. Only a refusal of the first listing, such as a wrong password, is raised.
        Revisions never fall, unless the store itself was wiped or restored. Cancelling a wait loses nothing.
        """
