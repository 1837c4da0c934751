"""One listening port, whose connections are held until the program is ready somewhere."""

import resource
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

import trio

from meshctl.base.bell import Bell
from meshctl.model.addresses import join_address
from meshctl.model.errors import first_of, unwrapped
from meshctl.model.quantities import format_duration
from meshctl.model.routes import Routes, Target
from meshctl.peer.forwarding.relay import relay, reset_on_close
from meshctl.peer.forwarding.routing import MIN_REST_S, Router

MAX_CONNECTIONS = 4096
CONNECT_S = 3.0
_OTHER_FILES = 64
_WARN_EVERY_S = 10.0

Tell = Callable[[str], object]


def allow_all_files() -> None:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(OSError, ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))


def _most_connections() -> int:
    """Each takes two files. Those beyond it wait in the kernel's queue."""
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return max(min((files - _OTHER_FILES) // 2, MAX_CONNECTIONS), 1)


class Proxy:
    def __init__(self, program: str, wait_s: float, warn: Tell | None) -> None:
        self._program, self._wait_s, self._warn = program, wait_s, warn
        self._router, self._rerouted = Router(), Bell()
        self._slots = trio.Semaphore(_most_connections())
        self._quiet_until = 0.0

    def route(self, routes: Routes) -> None:
        self._router.update(routes, trio.current_time())
        self._rerouted.ring()

    async def serve(self, listener: trio.SocketListener) -> NoReturn:
        with unwrapped():
            async with trio.open_nursery() as nursery:
                while True:
                    await self._slots.acquire()
                    nursery.start_soon(self._attend, await self._accept(listener))
        raise AssertionError("only an error or a cancellation ends it")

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
            change = self._rerouted.next_ring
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
                self._complain(f"dropped a connection to {self._program} after {format_duration(self._wait_s)}: {why}")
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
        if target in self._router.targets:
            return stream
        await stream.aclose()
        return f"it has left {at}"

    def _complain(self, text: str) -> None:
        if self._warn and trio.current_time() >= self._quiet_until:
            self._quiet_until = trio.current_time() + _WARN_EVERY_S
            self._warn(text)
