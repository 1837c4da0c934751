"""Listening, and serving the page until cancelled."""

import ipaddress
import logging
import os
import socket
from collections.abc import Callable
from contextlib import closing, suppress
from typing import Any, NamedTuple

import hypercorn.trio
import trio

from meshctl.client import BadInput, Client, StoreSettings, connect
from meshctl.model.addresses import join_address
from meshctl.peer.channel import Listener, listen
from meshctl.web.access import Access, new_token
from meshctl.web.app import Site
from meshctl.web.board import Board
from meshctl.web.guard import guarded

_LOOPBACK, _USUAL_PORT = "127.0.0.1", 8377


class Options(NamedTuple):
    address: tuple[str, int] | None = None  # None: loopback, on the usual port if that is free
    allow_changes: bool = False
    token: str | None = None
    hosts: tuple[str, ...] = ()


async def serve(store: StoreSettings, mesh: str, options: Options, ready: Callable[[str, bool], object]) -> None:
    """`ready` is told the URL, and whether only this machine can reach it. The store is needed only at the start."""
    host, token = options.address[0] if options.address else _LOOPBACK, options.token or new_token()
    with closing(await _listen(options.address)) as listener:
        bound, own_name = ipaddress.ip_address(listener.socket.getsockname()[0]), socket.gethostname()
        names = ["localhost", host, *options.hosts, *[own_name, f"{own_name}.local"] * (not bound.is_loopback)]
        access = Access(token, frozenset(map(str.lower, names)), bound.is_loopback)
        async with connect(store, mesh) as client, trio.open_nursery() as nursery:
            await nursery.start((board := Board(client)).follow)
            site = Site(board, client, Client(store, mesh), allow_changes=options.allow_changes)
            app: Any = guarded(site.app(token), access)  # Hypercorn and Starlette spell ASGI's types differently
            await nursery.start(hypercorn.trio.serve, app, _config(listener))
            address = join_address(own_name if bound.is_unspecified else host, listener.port)
            ready(f"http://{address}/{token}/", bound.is_loopback)


async def _listen(address: tuple[str, int] | None) -> Listener:
    if address:
        return await listen(*address)
    with suppress(BadInput):
        return await listen(_LOOPBACK, _USUAL_PORT)
    return await listen(_LOOPBACK, 0)


def _config(listener: Listener) -> hypercorn.Config:
    config = hypercorn.Config()
    config.bind = [f"fd://{os.dup(listener.socket.fileno())}"]  # it closes its own
    config.errorlog = logging.getLogger(__name__)  # which shows errors, and no chatter
    config.include_server_header = False
    return config
