"""A minimal event loop. asyncio would double the keeper's memory, and does not survive a fork."""

import contextlib
import json
import os
import select
import signal
import socket
from collections.abc import Callable

from meshctl.base.clock import boottime
from meshctl.runtime.keeper import linux
from meshctl.runtime.keeper.wire import Message, encode

Callback = Callable[[], None]

_MAX_BUFFERED = 16 << 20


class Loop:
    def __init__(self) -> None:
        self.readers: dict[int, Callback] = {}
        self.writers: dict[int, Callback] = {}
        self.alarms: dict[Alarm, float] = {}
        self._signals: dict[int, Callback] = {}
        self._timer = linux.open_timer()
        self._signal_pipe, wakeup = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        signal.set_wakeup_fd(wakeup, warn_on_full_buffer=False)
        self.readers[self._signal_pipe] = self._take_signals
        self.readers[self._timer] = self._ring_alarms

    def on_signal(self, number: int, callback: Callback) -> None:
        self._signals[number] = callback
        signal.signal(number, lambda *_: None)

    def run_once(self) -> None:
        """Sleeps until something happens. A callback may be called when its file is no longer ready."""
        linux.set_timer(self._timer, min(self.alarms.values(), default=None))
        poll = select.poll()
        for fd in self.readers | self.writers:
            poll.register(fd, select.POLLIN * (fd in self.readers) | select.POLLOUT * (fd in self.writers))
        for fd, events in poll.poll():
            if events & select.POLLOUT and fd in self.writers:
                self.writers[fd]()
            if events & ~select.POLLOUT and fd in self.readers:
                self.readers[fd]()

    def _take_signals(self) -> None:
        for number in set(os.read(self._signal_pipe, 4096)) & self._signals.keys():
            self._signals[number]()

    def _ring_alarms(self) -> None:
        now = boottime()
        for alarm in list(self.alarms):
            if alarm in self.alarms and self.alarms[alarm] <= now:
                alarm.cancel()
                alarm.callback()


class Alarm:
    """A callback that is due at one time, or not at all."""

    def __init__(self, loop: Loop, callback: Callback) -> None:
        self._loop = loop
        self.callback = callback

    @property
    def pending(self) -> bool:
        return self in self._loop.alarms

    def at(self, when: float) -> None:
        self._loop.alarms[self] = when

    def after(self, seconds: float) -> None:
        self.at(boottime() + seconds)

    def cancel(self) -> None:
        self._loop.alarms.pop(self, None)


class Channel:
    """Messages over a socket that never blocks. A peer that falls too far behind is cut off."""

    def __init__(
        self, loop: Loop, sock: socket.socket, on_message: Callable[[Message], None], on_lost: Callback
    ) -> None:
        self._loop = loop
        self._socket = sock
        self._on_message = on_message
        self._on_lost = on_lost
        self._partial = b""
        self._unsent = bytearray()
        self.closed = False
        sock.setblocking(False)
        loop.readers[sock.fileno()] = self._receive

    def send(self, message: Message) -> None:
        if self.closed:
            return
        self._unsent += encode(message)
        if len(self._unsent) > _MAX_BUFFERED:
            self._socket.shutdown(socket.SHUT_RDWR)
        self._flush()

    def close(self) -> None:
        self.closed = True
        self._loop.readers.pop(self._socket.fileno(), None)
        self._loop.writers.pop(self._socket.fileno(), None)
        self._socket.close()

    def _flush(self) -> None:
        try:
            with contextlib.suppress(BlockingIOError):
                del self._unsent[: self._socket.send(self._unsent)]
        except OSError:  # the reading side reports the loss, after the peer's last words
            self._unsent.clear()
        if self._unsent:
            self._loop.writers[self._socket.fileno()] = self._flush
        else:
            self._loop.writers.pop(self._socket.fileno(), None)

    def _receive(self) -> None:
        try:
            data = self._socket.recv(1 << 16)
            *lines, self._partial = (self._partial + data).split(b"\n")
            messages = [dict(json.loads(line)) for line in lines]
        except BlockingIOError:
            return
        except (OSError, ValueError, TypeError):
            data = b""
        if not data or len(self._partial) > _MAX_BUFFERED:
            self.close()
            self._on_lost()
            return
        for message in messages:
            if not self.closed:
                self._on_message(message)
