"""Errors that reach the user as one message and an exit status."""

from collections.abc import Iterator
from contextlib import contextmanager


class MeshError(Exception):
    """An operation was refused, or failed."""

    exit_status = 1
    by_peer = False  # the other end of a call is at fault


class BadInput(MeshError):
    """A file, flag or value is wrong. The mesh is unchanged."""

    exit_status = 2


class StoreUnreachable(MeshError):
    """The store refuses, hangs or has no quorum. A write that raised this may still commit."""

    exit_status = 3


class Forbidden(MeshError):
    """The caller's role does not allow it."""


class StoreFull(MeshError):
    """The store's database is out of space."""


class NewerFormat(MeshError):
    """Stored data was written by a later meshctl."""


def first_of(error: BaseException) -> BaseException:
    """The first error in a group, however deeply nurseries have wrapped it."""
    return first_of(error.exceptions[0]) if isinstance(error, BaseExceptionGroup) else error


@contextmanager
def unwrapped() -> Iterator[None]:
    """Lets a lone error leave a nursery as it was raised."""
    try:
        yield
    except BaseExceptionGroup as group:
        if len(group.exceptions) > 1:
            raise
        raise group.exceptions[0] from group.exceptions[0].__cause__
