"""A member's side of `logs`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TypeVar

import trio
from msgspec.structs import replace

from meshctl.model.copies import standby_path
from meshctl.model.errors import MeshError
from meshctl.model.names import split_instance
from meshctl.peer.calls import ListLog, LogEnd, LogListing, LogPiece, ReadLog
from meshctl.peer.channel import MAX_CONNECTIONS
from meshctl.runtime.logs import log_path, read_from, stretches_of, stretches_since
from meshctl.transfer.peers import Connection

# The other connections are kept for moves.
MAX_READERS = MAX_CONNECTIONS // 2
# Further followers get what there is, and call again.
MAX_FOLLOWERS = MAX_READERS // 2
PIECE_BYTES = 128 << 10
POLL_S = 0.1

T = TypeVar("T")
_readers = trio.lowlevel.RunVar[int]("readers of logs", 0)


async def give_log(member: str, data_dir: Path, channel: Connection, call: ListLog | ReadLog) -> None:
    split_instance(call.id)  # it becomes part of a path
    path = Path(standby_path(str(data_dir), call.id), "logs.log") if call.of_standby else log_path(data_dir, call.id)
    others = _readers.get()
    if others >= MAX_READERS:
        raise MeshError(f"{member} is serving {MAX_READERS} readers of logs already")
    _readers.set(others + 1)
    try:
        if isinstance(call, ListLog) and call.generation:
            await channel.send(LogListing(await _on_disk(partial(stretches_since, path, call.generation))))
        elif isinstance(call, ListLog):
            await channel.send(LogListing(await _on_disk(partial(stretches_of, path, call.last_lines))))
        elif call.end is None and others >= MAX_FOLLOWERS:
            # To the present end: a program that keeps writing would otherwise keep it here.
            ends = {each.epoch: each.end for each in await _on_disk(partial(stretches_of, path))}
            await _send(channel, path, replace(call, end=ends.get(call.epoch, 0)))
        else:
            await _send(channel, path, call)
    finally:
        _readers.set(_readers.get() - 1)


async def _send(channel: Connection, path: Path, call: ReadLog) -> None:
    offset = call.offset
    while call.end is None or offset < call.end:
        start, data = await _on_disk(partial(read_from, path, call.epoch, offset, PIECE_BYTES))
        if call.end is not None:
            data = data[: max(call.end - start, 0)]
        if data:
            await channel.send(LogPiece(start, data))
            offset = start + len(data)
        elif call.end is None:
            await _idle(channel)
        else:
            break
    await channel.send(LogEnd())


async def _idle(channel: Connection) -> None:
    """Raises once the follower has hung up, which frees its place."""
    with trio.move_on_after(POLL_S):
        await channel.receive(LogEnd)


async def _on_disk(read: Callable[[], T]) -> T:
    try:
        return await trio.to_thread.run_sync(read, abandon_on_cancel=True)
    except OSError as error:
        raise MeshError(f"cannot read the log: {error.strerror}") from error
