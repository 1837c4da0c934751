"""A program's output on its way to one viewer, who may be slower than the program."""

import codecs
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

import trio

from meshctl.client import AsyncClient, MeshError
from meshctl.model.errors import Forbidden, first_of
from meshctl.web.views.frame import View
from meshctl.wording.text import inert, readable

if TYPE_CHECKING:
    from meshctl.client.logs import Output

PAST_LINES = 200
MOST_WAITING_BYTES = 1 << 17
_EVERY_S = 0.5


class Backlog:
    """What has not been sent yet. When that is too much, the oldest goes."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[str | None, bytes]] = deque()  # by its source; None: a remark of ours
        self._size, self._skipped = 0, False
        self._decoders = defaultdict[str, codecs.IncrementalDecoder](
            partial(codecs.getincrementaldecoder("utf-8"), "backslashreplace")
        )

    def add(self, piece: "Output") -> None:
        self._keep(f"{piece.program}:{piece.index} {piece.member}" if piece.several else piece.member, piece.data)

    def remark(self, text: str) -> None:
        self._keep(None, inert(text).encode())

    def take(self) -> list[View]:
        taken: list[View] = [{"remark": "some output is left out, as it came too fast"}] * self._skipped
        for source, data in self._waiting:
            if source is None:
                taken.append({"remark": data.decode()})
            else:
                taken.append({"source": inert(source), "text": readable(self._decoders[source].decode(data))})
        self._waiting.clear()
        self._size, self._skipped = 0, False
        return taken

    def _keep(self, source: str | None, data: bytes) -> None:
        self._skipped |= len(data) > MOST_WAITING_BYTES
        self._waiting.append((source, data := data[-MOST_WAITING_BYTES:]))
        self._size += len(data)
        while self._size > MOST_WAITING_BYTES:
            self._size -= len(self._waiting.popleft()[1])
            self._skipped = True


async def relay(client: AsyncClient, program: str, send: Callable[[View], Awaitable[object]]) -> None:
    """Sends something at every beat, so that the viewer can tell silence from a lost connection."""
    backlog, ended = Backlog(), trio.Event()
    ending = {"why": "it has ended", "final": True}

    async def follow() -> None:
        try:
            await client.logs(program, backlog.add, follow=True, lines=PAST_LINES, warn=backlog.remark)
        except* MeshError as errors:
            error = first_of(errors)
            ending.update(why=inert(str(error)), final=isinstance(error, Forbidden))
        ended.set()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(follow)
        while not ended.is_set():
            await send({"pieces": backlog.take()})
            with trio.move_on_after(_EVERY_S):
                await ended.wait()
    await send({"pieces": backlog.take(), "ending": ending})
