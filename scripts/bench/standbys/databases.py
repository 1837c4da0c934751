"""Three real databases, each with one client that inserts numbers, one after another."""

import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tests.support.etcd import reserve_port
from tests.support.mesh import wait_for
from tests.support.postgres import postgres_spec, psql
from tests.support.redis import redis_spec

Ask = Callable[[str], str]
_PADDING = "v" * 100


class Database:
    name, title = "sqlite", "SQLite"

    def __init__(self, port: int) -> None:
        self.port = port

    def spec(self) -> dict[str, object]:
        command = [sys.executable, "-IS", str(Path(__file__).with_name("sqlite_server.py")), str(self.port)]
        return {"command": command, "ready": {"tcp": self.port}}

    @contextmanager
    def session(self) -> Iterator[Ask]:
        """An empty answer, or OSError, says that it is over."""
        with socket.create_connection(("127.0.0.1", self.port), timeout=30) as line, line.makefile() as answers:

            def ask(question: str) -> str:
                line.sendall(f"{question}\n".encode())
                return answers.readline().strip()

            yield ask

    def prepare(self, ask: Ask) -> None:
        ask("create table numbers (n int primary key, padding text)")

    def insert(self, ask: Ask, number: int) -> bool:
        return ask(f"insert into numbers values ({number}, '{_PADDING}') returning n") == str(number)

    def highest(self, ask: Ask) -> int:
        """Fails unless it is sound, and has every number up to that."""
        assert ask("pragma integrity_check") == "ok"
        return self._counted(ask)

    def _counted(self, ask: Ask) -> int:
        count = int(ask("select count(padding) from numbers"))
        assert count == int(ask("select coalesce(max(n), 0) from numbers"))
        return count


class Redis(Database):
    name, title = "redis", "Redis"

    def spec(self) -> dict[str, object]:
        return redis_spec(self.port) | {"ports": {}}

    def prepare(self, ask: Ask) -> None:
        pass

    def insert(self, ask: Ask, number: int) -> bool:
        return ask(f"SET k{number} {_PADDING}") == "+OK"

    def highest(self, ask: Ask) -> int:
        count = int(ask("DBSIZE")[1:])
        script = f"local n = 0 for i = 1, {count} do n = n + redis.call('exists', 'k' .. i) end return n"
        assert ask(f'EVAL "{script}" 0') == f":{count}"
        return count


class Postgres(Database):
    name, title = "postgres", "PostgreSQL"

    def spec(self) -> dict[str, object]:
        return postgres_spec(self.port) | {"user": "guest"}

    @contextmanager
    def session(self) -> Iterator[Ask]:
        pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
        with psql(self.port, subprocess.Popen, "-vON_ERROR_STOP=1", stderr=subprocess.DEVNULL, **pipes) as client:

            def ask(question: str) -> str:
                client.stdin.write(f"{question};\n".encode())
                client.stdin.flush()
                return client.stdout.readline().decode().strip()

            yield ask

    def prepare(self, ask: Ask) -> None:
        ask("create extension amcheck; create table numbers (n int primary key, padding text); select 1")

    def highest(self, ask: Ask) -> int:
        assert ask("select count(*) from verify_heapam('numbers')") == "0"
        assert ask("select count(*) from bt_index_check('numbers_pkey', true)") == "1"
        return self._counted(ask)


@contextmanager
def databases() -> Iterator[list[Database]]:
    with ExitStack() as stack:
        yield [kind(stack.enter_context(reserve_port()).getsockname()[1]) for kind in (Redis, Database, Postgres)]


class Load:
    """Inserts from the number after `highest`, until it is left or the database is gone."""

    def __init__(self, database: Database, highest: int, pause_s: float = 0) -> None:
        self.first, self.acknowledged_at = highest + 1, list[float]()
        self._done, self._thread = threading.Event(), threading.Thread(target=self._insert, args=(database, pause_s))

    def __enter__(self) -> "Load":
        self._thread.start()
        wait_for(lambda: self.acknowledged_at)
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    @property
    def highest(self) -> int:
        return self.first + len(self.acknowledged_at) - 1

    def lost_s(self, highest: int) -> float:
        """For how long it went on acknowledging writes after the last that it has kept."""
        assert highest >= self.first - 1, "it has lost what an earlier run had"
        kept = highest - self.first + 1
        return 0.0 if highest >= self.highest else self.acknowledged_at[-1] - self.acknowledged_at[max(kept - 1, 0)]

    def _insert(self, database: Database, pause_s: float) -> None:
        with suppress(OSError), database.session() as ask:
            while not self._done.is_set() and database.insert(ask, self.highest + 1):
                self.acknowledged_at.append(time.monotonic())
                if pause_s:
                    time.sleep(pause_s)
