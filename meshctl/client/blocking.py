"""The client for plain code: each call connects, runs the trio client's call of the same name, and disconnects."""

import functools
from collections.abc import Awaitable, Callable
from typing import Concatenate, ParamSpec, TypeVar

import trio

from meshctl.client.api import AsyncClient, connect
from meshctl.store.settings import StoreSettings

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(method: Callable[Concatenate[AsyncClient, P], Awaitable[T]]) -> Callable[Concatenate["Client", P], T]:
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        async def connected() -> T:
            async with connect(self.store, self.mesh) as client:
                return await method(client, *args, **kwargs)

        return trio.run(connected)

    functools.update_wrapper(call, method)
    return call


class Client:
    def __init__(self, store: StoreSettings | str | None = None, mesh: str = "default") -> None:
        self.store, self.mesh = store, mesh

    full_name = _blocking(AsyncClient.full_name)
    status = _blocking(AsyncClient.status)
    leader = _blocking(AsyncClient.leader)
    notes = _blocking(AsyncClient.notes)
    follow_notes = _blocking(AsyncClient.follow_notes)
    follow_overview = _blocking(AsyncClient.follow_overview)
    where = _blocking(AsyncClient.where)
    proxy = _blocking(AsyncClient.proxy)
    logs = _blocking(AsyncClient.logs)
    export = _blocking(AsyncClient.export)
    apply = _blocking(AsyncClient.apply)
    run = _blocking(AsyncClient.run)
    stop = _blocking(AsyncClient.stop)
    start = _blocking(AsyncClient.start)
    restart = _blocking(AsyncClient.restart)
    remove = _blocking(AsyncClient.remove)
    wait = _blocking(AsyncClient.wait)
    wait_for_all = _blocking(AsyncClient.wait_for_all)
    sched_status = _blocking(AsyncClient.sched_status)
    pause = _blocking(AsyncClient.pause)
    resume = _blocking(AsyncClient.resume)
    set_autoreform = _blocking(AsyncClient.set_autoreform)
    reform = _blocking(AsyncClient.reform)
    set_policy = _blocking(AsyncClient.set_policy)
    explain = _blocking(AsyncClient.explain)
    plan = _blocking(AsyncClient.plan)
    request_move = _blocking(AsyncClient.request_move)
    move = _blocking(AsyncClient.move)
    pin = _blocking(AsyncClient.pin)
    unpin = _blocking(AsyncClient.unpin)
    cordon = _blocking(AsyncClient.cordon)
    uncordon = _blocking(AsyncClient.uncordon)
    drain = _blocking(AsyncClient.drain)
    owner_busy = _blocking(AsyncClient.owner_busy)
    owner_auto = _blocking(AsyncClient.owner_auto)
    get_state = _blocking(AsyncClient.get_state)
    put_state = _blocking(AsyncClient.put_state)
    recover = _blocking(AsyncClient.recover)
    forget = _blocking(AsyncClient.forget)
    accept = _blocking(AsyncClient.accept)
