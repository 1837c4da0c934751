"""Waiting for an etcd that has only just been started, or has just lost its leader."""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import TypeVar, TypeVarTuple

import trio

from meshctl.model.errors import StoreUnreachable

PATIENCE_S = 60.0
PAUSE_S = 0.25

T = TypeVar("T")
A = TypeVarTuple("A")


async def patiently(call: Callable[[*A], Awaitable[T]], *arguments: *A) -> T:
    deadline = trio.current_time() + PATIENCE_S
    while trio.current_time() < deadline:
        with suppress(StoreUnreachable):
            return await call(*arguments)
        await trio.sleep(PAUSE_S)
    try:
        return await call(*arguments)
    except StoreUnreachable as error:
        raise StoreUnreachable(f"{error}; read `journalctl -u meshctl-etcd`, and then repeat this command") from None
