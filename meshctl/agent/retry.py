"""Riding out a store, or a keeper, that does not answer."""

import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import trio

from meshctl.model.errors import MeshError, NewerFormat

RETRY_S = 0.25

log = logging.getLogger(__name__)


class Refused(MeshError):
    """The mesh will not have this member. Trying again cannot help."""


class Retry:
    """Logs an error once, however often it repeats."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._last: str | None = None

    @asynccontextmanager
    async def logged(self) -> AsyncIterator[None]:
        try:
            yield
        except (Refused, NewerFormat):
            raise
        except MeshError as error:
            if str(error) != self._last:
                log.warning("cannot %s: %s", self._doing, error)
            self._last = str(error)
            await trio.sleep(RETRY_S)
        else:
            if self._last is not None:
                log.info("can %s again", self._doing)
            self._last = None
