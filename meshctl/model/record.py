"""The base of the document's records.

A record lives at `TABLE/ident` under the mesh's prefix. Tables under `d/` are followed by every member; those
under `l/` only by the leader, so that members do not hear of each other's load.
"""

from typing import ClassVar

from meshctl.model.frozen import Frozen

SHARED = ("d/", "d0")
EVERYTHING = ("d/", "l0")


class Record(Frozen, frozen=True):
    TABLE: ClassVar[str]
    LEASED: ClassVar[bool] = False

    @property
    def ident(self) -> str:
        """Empty for a table of one record."""
        return ""

    @property
    def key(self) -> str:
        return self.key_of(self.ident)

    @property
    def needs(self) -> tuple[str, ...]:
        """The capabilities without which an agent would act wrongly on it."""
        return ()

    @classmethod
    def key_of(cls, ident: str = "") -> str:
        return f"{cls.TABLE}/{ident}"


class NamedRecord(Record, frozen=True):
    """One for each member, or for each program, under its name."""

    name: str

    @property
    def ident(self) -> str:
        return self.name


class RecordOfCopies(Record, frozen=True):
    """What one member has of one instance."""

    member: str
    id: str  # of the instance

    @property
    def ident(self) -> str:
        return f"{self.member}@{self.id}"

    @classmethod
    def span_of(cls, member: str) -> tuple[str, str]:
        return cls.key_of(f"{member}@"), cls.key_of(f"{member}A")
