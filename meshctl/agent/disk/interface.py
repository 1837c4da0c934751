"""The few file operations that keep a member's state. All of them block, and fail with OSError."""

from typing import Protocol

from meshctl.model.copies import DiskFault


class Disk(Protocol):
    def names_in(self, path: str) -> list[str]:
        """None if there is no such directory."""

    def is_dir(self, path: str) -> bool: ...

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""

    def write(self, path: str, data: bytes) -> None:
        """The file is whole, old or new, after any crash."""

    def read_mark(self, path: str) -> str | None:
        """None if it is not set."""

    def marked_at(self, path: str) -> float:
        """In seconds since 1970."""

    def mark(self, path: str, value: str) -> None:
        """A mark appears whole, and is durable."""

    def unmark(self, path: str) -> None:
        """Durable too. It needs no free space."""

    def make_dirs(self, path: str) -> None:
        """With its missing parents, durably. Other users may pass through them, and list none."""

    def make_private_dir(self, path: str, user: str | None) -> None:
        """Only that user, or else the agent's, may enter it."""

    def hand_over(self, path: str, user: str | None, former_user: str | None) -> None:
        """If the directory is another's, all of theirs in it goes to that user, or else to the agent's.

        Root may have given its files away on purpose, and so takes over only from `former_user`.
        """

    def rename(self, path: str, to: str) -> None:
        """A directory goes whole, in one step. `to` is not there yet."""

    def sync(self, path: str) -> None:
        """Makes the names in this directory durable."""

    def sync_tree(self, path: str) -> None:
        """Makes all in and below this directory durable, if it is there."""

    def fault(self, path: str) -> DiskFault | None:
        """What keeps the disk that holds this file from taking new state, as far as it can be told without a write."""

    def remove(self, path: str) -> None:
        """Whatever is there, if anything."""

    def remove_if_empty(self, path: str) -> None: ...

    def size_of(self, path: str) -> int:
        """The disk space that a tree takes; 0 if it is missing."""
