"""A stable TCP address for a program."""

import socket
from typing import NoReturn

import trio

from meshctl.base.tasks import alongside
from meshctl.client.places import choose_port
from meshctl.client.program_watch import ProgramWatch, watching
from meshctl.model.addresses import join_address, split_address
from meshctl.model.routes import Routes
from meshctl.peer.channel import listen
from meshctl.peer.forwarding.proxy import Proxy, Tell
from meshctl.sched.commands import operators
from meshctl.sched.reaching import RouteFinder
from meshctl.store.mesh import MeshStore


async def proxy(
    mesh: MeshStore, reference: str, at: str, port: str | None, wait_s: float, listening: Tell | None, warn: Tell | None
) -> NoReturn:
    host, number = split_address(at, "--listen")
    async with watching(mesh, reference) as watch:
        finder = RouteFinder(choose_port(operators.find_replicas(watch.doc, reference)[0], port))
        listener, server = await listen(host, number or 0), Proxy(watch.name, wait_s, warn)
        with trio.socket.from_stdlib_socket(listener.socket) as sock:
            sock.listen(socket.SOMAXCONN)
            if listening:
                listening(join_address(host, listener.port))
            async with alongside(lambda: _keep_routes(watch, finder, server)):
                await server.serve(trio.SocketListener(sock))


async def _keep_routes(watch: ProgramWatch, finder: RouteFinder, server: Proxy) -> NoReturn:
    while True:
        program = watch.program
        server.route(finder.find(watch.doc, watch.doc, program, watch.instances) if program else Routes())
        await watch.bell.next_ring.wait()
