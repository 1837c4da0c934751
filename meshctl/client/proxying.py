"""A stable TCP address for a program."""

import resource
import socket
from collections.abc import Callable
from typing import NoReturn

import trio

from meshctl.client.places import choose_port
from meshctl.client.program_watch import ProgramWatch, watching
from meshctl.client.relay import relay, reset_on_close
from meshctl.client.routing import MIN_REST_S, Router, Target
from meshctl.model.addresses import join_address, split_address
from meshctl.model.errors import first_of, unwrapped
from meshctl.model.quantities import format_duration
from meshctl.peer.channel import listen
from meshctl.sched.commands import operators
from meshctl.store.mesh import MeshStore

MAX_CONNECTIONS = 4096
CONNECT_S = 3.0
_FILES_FOR_THE_STORE = 64
_WARN_EVERY_S = 10.0

Tell = Callable[[str], object]


async def proxy(
    mesh: MeshStore, reference: str, at: str, port: str | None, wait_s: float, listening: Tell | None, warn: Tell | None
) -> NoReturn:
    host, number = split_address(at, "--listen")
    async with watching(mesh, reference) as watch:
        router = Router(choose_port(operators.find_replicas(watch.doc, reference)[0], port))
        listener = await listen(host, number or 0)
        with trio.socket.from_stdlib_socket(listener.socket) as sock:
            sock.listen(socket.SOMAXCONN)
            if listening:
                listening(join_address(host, listener.port))
            await _Proxy(watch, router, wait_s, warn).serve(trio.SocketListener(sock))


def _most_connections() -> int:
    """Each takes two files. Those beyond it wait in the kernel's queue."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(min((files - _FILES_FOR_THE_STORE) // 2, MAX_CONNECTIONS), 1)


class _Proxy:
    def __init__(self, watch: ProgramWatch, router: Router, wait_s: float, warn: Tell | None) -> None:
        self._watch, self._router, self._wait_s, self._warn = watch, router, wait_s, warn
        self._slots = trio.Semaphore(_most_connections())
        self._routed_by: trio.Event | None = None
        self._quiet_until = 0.0

    async def serve(self, listener: trio.SocketListener) -> NoReturn:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                nursery.start_soon(self._keep_routes)
                while True:
                    await self._slots.acquire()
                    nursery.start_soon(self._attend, await self._accept(listener))
        raise AssertionError("only an error or a cancellation ends it")

    async def _keep_routes(self) -> NoReturn:
        while True:
            await self._update_routes().wait()

    def _update_routes(self) -> trio.Event:
        """Returns the event of the next change."""
        watch = self._watch
        if self._routed_by is not watch.bell.next_ring:
            self._router.update(watch.doc, watch.program, watch.instances, trio.current_time())
            self._routed_by = watch.bell.next_ring
        return watch.bell.next_ring

    async def _accept(self, listener: trio.SocketListener) -> trio.SocketStream:
        while True:
            try:
                return await listener.accept()
            except OSError as error:  # out of files or memory, until others close
                self._complain(f"new connections wait, as none can be accepted: {error.strerror}")
                await trio.sleep(MIN_REST_S)

    async def _attend(self, near: trio.SocketStream) -> None:
        try:
            async with near:
                if far := await self._reach():
                    async with far:
                        await relay(near, far)
                else:
                    reset_on_close(near)
        finally:
            self._slots.release()

    async def _reach(self) -> trio.SocketStream | None:
        """Nothing has been read from the client yet, so trying again repeats nothing."""
        deadline, why = trio.current_time() + self._wait_s, "it is not ready anywhere"
        while True:
            change = self._update_routes()
            if target := self._router.choose(trio.current_time()):
                found = await self._connect(target)
                if isinstance(found, trio.SocketStream):
                    return found
                why = found
            else:
                resting_until = trio.current_time() + MIN_REST_S if self._router.targets else deadline
                with trio.move_on_at(min(resting_until, deadline)):
                    await change.wait()
            if trio.current_time() >= deadline:
                self._complain(
                    f"dropped a connection to {self._watch.name} after {format_duration(self._wait_s)}: {why}"
                )
                return None

    async def _connect(self, target: Target) -> trio.SocketStream | str:
        """The connection, or why there is none."""
        began, at = trio.current_time(), join_address(target.host, target.port)
        try:
            with trio.fail_after(CONNECT_S):
                stream = await trio.open_tcp_stream(target.host, target.port)
        except (OSError, UnicodeError, trio.TooSlowError) as error:
            cause, now = first_of(error.__cause__ or error), trio.current_time()
            self._router.failed(target, now, now - began, refused=isinstance(cause, ConnectionRefusedError))
            return f"cannot reach {at}: {getattr(cause, 'strerror', None) or 'no answer'}"
        self._update_routes()
        if target in self._router.targets:
            return stream
        await stream.aclose()
        return f"it has left {at}"

    def _complain(self, text: str) -> None:
        if self._warn and trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _WARN_EVERY_S
            self._warn(text)
