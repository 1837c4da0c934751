"""The base of the document's records.

A record lives at `TABLE/ident` under the mesh's prefix. Tables under `d/` are followed by every member; those
under `l/` only by the leader, so that members do not hear of each other's load. Those under `c/` are followed by every
member too, but users cannot read them.
"""

from typing import ClassVar

from meshctl.model.frozen import Frozen

Span = tuple[str, str]  # its first key, and the first beyond it

PRIVATE = ("c/", "d/")
SHARED = ("c/", "d0")
EVERYTHING = ("c/", "l0")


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
    def span_of(cls, member: str) -> Span:
        return starting_with(cls.key_of(f"{member}@"))


def starting_with(prefix: str) -> Span:
    return prefix, prefix[:-1] + chr(ord(prefix[-1]) + 1)


def one_key(key: str) -> Span:
    return key, f"{key} "  # no name has a space, or anything that sorts before one


def whole_table(kind: type[Record]) -> Span:
    return starting_with(kind.key_of())
