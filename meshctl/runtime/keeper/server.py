"""The keeper's entries, and the requests that change them."""

import os
import signal
import socket
import struct
import time
from collections.abc import Callable

from meshctl import __version__
from meshctl.base.clock import boottime
from meshctl.runtime.keeper import limits, procs, records
from meshctl.runtime.keeper.entry import FENCE, Entry, new_record
from meshctl.runtime.keeper.hook import Hook
from meshctl.runtime.keeper.host import Host
from meshctl.runtime.keeper.loop import Channel
from meshctl.runtime.keeper.memory.entry import MemoryEntry
from meshctl.runtime.keeper.shutdown import Shutdown
from meshctl.runtime.keeper.wire import CAPABILITIES, SNAPSHOT, VERSION, Message, Refused

_CONFIRMATION_KEPT_S = 3600.0


class Server:
    def __init__(self, host: Host, containment: str, listener: socket.socket, saved: list[Message]) -> None:
        self._host = host
        self._greeting = {
            "version": VERSION,
            "release": __version__,
            "capabilities": CAPABILITIES,
            "containment": containment,
            "unenforced": limits.unenforced(host.cgroup_stems),
        }
        self._listener = listener
        self._entries = {record["status"]["id"]: _entry(host, record) for record in saved}
        self._clients: set[Channel] = set()
        self._hooks: dict[tuple[Channel, int], Hook] = {}
        self._confirmations: dict[tuple[str, int], float] = {}
        self._shutdown: Shutdown | None = None
        self._ops: dict[str, Callable[[Message], object]] = {
            "start": self._start,
            "stop": self._on_entry(lambda entry, request: entry.stop(for_good=request.get("for_good", False))),
            "checkpoint": self._checkpoint,
            "kill": self._on_entry(lambda entry, _: entry.stop(kill=True)),
            "forget": self._on_entry(lambda entry, _: self._forget(entry)),
            "set_fence": self._on_entry(lambda entry, request: entry.set_fence(request["fence_s"])),
            "set_cores": self._on_entry(lambda entry, request: entry.set_cores(request["cores"], request["cpus"])),
            "pids": lambda _: [pid for entry in self._entries.values() for pid in entry.pids()],
            "freeze": self._on_entry(lambda entry, request: entry.hold(_reason(request), True)),
            "thaw": self._on_entry(lambda entry, request: entry.hold(_reason(request), False)),
            "is_still": lambda request: self._entries[request["id"]].is_still(),
            "hold_still": self._on_entry(lambda entry, request: entry.hold_still(request["limit_s"])),
            "let_go": self._on_entry(lambda entry, _: entry.stillness.end()),
            "confirm": self._confirm,
            "usage": lambda _: self._usage(),
            "shutdown": lambda _: self.shut_down(),
        }
        host.loop.readers[listener.fileno()] = self._accept

    def run(self) -> None:
        """Returns after a shutdown, when no process is left."""
        for entry in self._entries.values():
            entry.advance()
        while not (self._host.stopping and self._all_gone()):
            self._host.loop.run_once()
            if self._shutdown:
                self._shutdown.advance()
            self._publish()
            self._host.do_chores()

    def shut_down(self) -> float:
        """Returns the longest that it may take."""
        self._host.stopping = True
        for hook in self._hooks.values():
            hook.kill()
        self._shutdown = self._shutdown or Shutdown(self._host.loop, self._entries)
        self._shutdown.advance()
        return self._shutdown.longest_s

    def _all_gone(self) -> bool:
        return not self._host.children and all(entry.over for entry in self._entries.values())

    def _accept(self) -> None:
        try:
            connection, _ = self._listener.accept()
        except OSError:
            return
        _, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
        if uid not in (0, os.geteuid()):
            connection.close()
            return
        client: Channel = Channel(
            self._host.loop, connection, lambda request: self._serve(client, request), lambda: self._lose(client)
        )
        self._publish()
        self._clients.add(client)
        client.send(self._greeting | {"processes": {id: entry.status for id, entry in self._entries.items()}})

    def _lose(self, client: Channel) -> None:
        self._clients.remove(client)
        for entry in self._entries.values():
            entry.hold(SNAPSHOT, False)
            entry.stillness.end()
        for (caller, _), hook in self._hooks.items():
            if caller is client:
                hook.kill()

    def _publish(self) -> None:
        changes = {id: self._entries[id].status if id in self._entries else None for id in self._host.changed}
        self._host.changed.clear()
        if changes:
            for client in self._clients:
                client.send({"processes": changes})

    def _serve(self, client: Channel, request: Message) -> None:
        op, number = request.get("op"), request.get("request", 0)
        try:
            if op == "run_hook":
                return self._run_hook(client, request)
            if op == "cancel":
                return self._cancel(client, number)
            if op not in self._ops:
                raise Refused(f"the running keeper (protocol {VERSION}) is too old for {op!r}; `agent stop` ends it")
            outcome = {"result": self._ops[op](request)}
        except (Refused, OSError) as error:
            outcome = {"refused": str(error)}
        except (KeyError, TypeError, ValueError) as error:
            outcome = {"refused": f"malformed {op!r} request: {error!r}"}
        self._publish()
        return client.send({"reply": number, **outcome})

    def _on_entry(self, act: Callable[[Entry, Message], object]) -> Callable[[Message], object]:
        return lambda request: act(entry, request) if (entry := self._entries.get(request["id"])) else None

    def _refuse_if_stopping(self) -> None:
        if self._host.stopping:
            raise Refused("the keeper is shutting down")

    def _start(self, request: Message) -> None:
        self._refuse_if_stopping()
        launch = request["launch"]
        if launch["stop_signal"] not in signal.Signals.__members__:
            raise Refused(f"{launch['id']}: there is no signal {launch['stop_signal']!r}")
        if old := self._entries.get(launch["id"]):
            if old.key == request["key"]:
                return
            self._forget(old)
        entry = self._entries[launch["id"]] = _entry(self._host, new_record(launch, request["key"]))
        self._host.changed.add(launch["id"])
        entry.confirm(self._confirmations.get((launch["id"], launch["epoch"]), 0.0))

    def _checkpoint(self, request: Message) -> Message | None:
        entry = self._entries.get(request["id"])
        return entry.checkpoint(request["key"], request["purpose"]) if entry else {"obstacle": None}

    def _forget(self, entry: Entry) -> None:
        id = entry.status["id"]
        if not entry.over:
            raise Refused(f"{id} is still {entry.status['state']}")
        self._host.spent_cpu_s += entry.measure()[0]
        del self._entries[id]
        self._host.changed.add(id)
        records.remove(id)

    def _confirm(self, request: Message) -> None:
        now = boottime()
        read_began = min(request["read_began"], now)
        kept = {key: at for key, at in self._confirmations.items() if now - at < _CONFIRMATION_KEPT_S}
        for id, epoch in request["epochs"].items():
            kept[id, epoch] = max(kept.get((id, epoch), 0.0), read_began)
            if (entry := self._entries.get(id)) and entry.status["epoch"] == epoch:
                entry.confirm(read_began)
        self._confirmations = kept

    def _usage(self) -> dict[str, Message]:
        own = [(self._host.spent_cpu_s + time.process_time(), sum(me.rss for me in procs.stats([os.getpid()])))]
        own += [measure() for measure in self._host.hook_meters]
        measured = {id: use for id, entry in self._entries.items() if any(use := entry.measure()) or not entry.over}
        measured[""] = sum(cpu_s for cpu_s, _ in own), sum(mem for _, mem in own)
        return {
            id: {"cpu_s": cpu_s, "mem": mem, "throttled_s": self._entries[id].throttled_s() if id else 0.0}
            for id, (cpu_s, mem) in measured.items()
        }

    def _run_hook(self, client: Channel, request: Message) -> None:
        self._refuse_if_stopping()
        number = request["request"]

        def reply(status: int | None, output: str) -> None:
            del self._hooks[client, number]
            client.send({"reply": number, "result": [status, output]})

        self._hooks[client, number] = Hook(
            self._host, request["launch"], request["command"], request["timeout_s"], reply
        )

    def _cancel(self, client: Channel, number: int) -> None:
        if hook := self._hooks.get((client, number)):
            hook.kill()


def _entry(host: Host, record: Message) -> Entry:
    return (MemoryEntry if record["launch"].get("keeps_memory") else Entry)(host, record)


def _reason(request: Message) -> str:
    if request["reason"] == FENCE:
        raise Refused("only confirmations set and lift a fence")
    return str(request["reason"])
