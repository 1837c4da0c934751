"""One task at a time works on a subject, such as an instance with its copies and its process."""

from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager

from meshctl.base.bell import Bell


class Locks:
    def __init__(self, bell: Bell) -> None:
        self.taken: set[str] = set()
        self._bell = bell

    def try_take(self, subjects: tuple[str, ...]) -> bool:
        """All of them or none."""
        if free := self.taken.isdisjoint(subjects):
            self.taken.update(subjects)
        return free

    def release(self, subjects: Iterable[str]) -> None:
        self.taken.difference_update(subjects)
        self._bell.ring()

    @asynccontextmanager
    async def locked(self, *subjects: str) -> AsyncIterator[None]:
        await self._bell.until(lambda: self.taken.isdisjoint(subjects))
        self.taken.update(subjects)
        try:
            yield
        finally:
            self.release(subjects)
