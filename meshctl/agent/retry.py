"""Riding out a store, or a keeper, that does not answer."""

import logging

import trio

from meshctl.model.errors import MeshError, NewerFormat

RETRY_S = 0.25

log = logging.getLogger(__name__)


class Refused(MeshError):
    """The mesh will not have this member. Trying again cannot help."""


class Displaced(Refused):
    """The member is another copy of this data directory, so whatever runs here is a second writer."""


class Retry:
    """A block after which the caller tries again. Its error is logged once, however often it repeats."""

    def __init__(self, doing: str) -> None:
        self._doing = doing
        self._last: str | None = None

    async def __aenter__(self) -> None:
        pass

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None and self._last is not None:
            log.info("can %s again", self._doing)
            self._last = None
        if not isinstance(error, MeshError) or isinstance(error, Refused | NewerFormat):
            return False
        if str(error) != self._last:
            log.warning("cannot %s: %s", self._doing, error)
        self._last = str(error)
        await trio.sleep(RETRY_S)
        return True
