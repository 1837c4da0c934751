"""The SQLite file: opening it, transactions, and what its failures mean. Blocking; for one thread at a time."""

import errno
import fcntl
import os
import sqlite3
import stat
from collections.abc import Callable
from enum import Enum, auto
from pathlib import Path
from typing import TypeVar

from meshctl.model.errors import MeshError, NewerFormat, StoreFull
from meshctl.store.sqlite.doorbell import ring
from meshctl.store.sqlite.tables import FORMAT, SCHEMA, Tables

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"mesh")
_WAL_BYTES = 8 << 20


class Access(Enum):
    READ = auto()
    WRITE = auto()
    LEASE = auto()  # a write that needs no sync, since leases end with the boot anyway


class Locked(Exception):
    """Another connection holds the file. Nothing was written, so trying again is safe."""


class SqliteFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.openings = 0
        self._connection: sqlite3.Connection | None = None
        self._identity: tuple[int, int] | None = None

    def run(self, access: Access, work: Callable[[Tables], T]) -> T:
        """Do the work in one transaction, in which no lease is overdue."""
        try:
            connection = self._connect()
            while (tables := _begin(connection, access)).overdue():
                connection.rollback()
                self._commit(connection, _begin(connection, Access.WRITE), Tables.expire)
            return self._commit(connection, tables, work)
        except (sqlite3.Error, OSError) as error:
            raise _explain(self.path, error) from error
        finally:
            if self._connection:
                self._connection.rollback()

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _commit(self, connection: sqlite3.Connection, tables: Tables, work: Callable[[Tables], T]) -> T:
        result = work(tables)
        tables.finish()
        connection.commit()
        if tables.changed:
            ring(self.path)
        return result

    def _connect(self) -> sqlite3.Connection:
        # Once the file is deleted or replaced, keeping the old one open would split the mesh in two.
        if self._connection is None or _identify(self.path) != self._identity:
            self.close()
            _create(self.path)
            self._identity = _identify(self.path)
            self._connection = _open(self.path)
            self.openings += 1
        return self._connection


def _begin(connection: sqlite3.Connection, access: Access) -> Tables:
    if access is Access.READ:
        connection.execute("BEGIN")
    else:
        connection.execute("PRAGMA synchronous = " + ("NORMAL" if access is Access.LEASE else "FULL"))
        connection.execute("BEGIN IMMEDIATE")
    return Tables(connection)


def _identify(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_dev, status.st_ino


def _create(path: Path) -> None:
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not path.exists():
        _create_afresh(path.resolve())
    if not path.is_file():
        raise MeshError(f"the store {path} is not a regular file")


def _create_afresh(path: Path) -> None:
    """A deleted store's journal files may still be in use, and must not be taken for the new one's."""
    directory = os.open(path.parent, os.O_RDONLY)
    try:
        fcntl.flock(directory, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not path.exists():
            for suffix in ("-wal", "-shm"):
                Path(f"{path}{suffix}").unlink(missing_ok=True)
            # Not open(): closing any descriptor of a file drops all of this process's locks on it.
            os.mknod(path, stat.S_IFREG | 0o600)
    except BlockingIOError:
        raise Locked from None
    finally:
        os.close(directory)


def _open(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(path, timeout=0, isolation_level=None, check_same_thread=False)
    try:
        if _is_blank(connection, path):
            _lay_out(connection, path)
        connection.execute(f"PRAGMA journal_size_limit = {_WAL_BYTES}")
    except BaseException:
        connection.close()
        raise
    return connection


def _is_blank(connection: sqlite3.Connection, path: Path) -> bool:
    """Refuses a file that is neither blank nor a store in a format that we know."""
    query = "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    application, version, objects = connection.execute(query).fetchone()
    if not (application or version or objects):
        return True
    if application != _APPLICATION_ID:
        raise MeshError(f"{path} is another program's database, not a meshctl store")
    if version > FORMAT:
        raise NewerFormat(f"the store {path} has format {version}, and this meshctl reads {FORMAT}; upgrade meshctl")
    return False


def _lay_out(connection: sqlite3.Connection, path: Path) -> None:
    connection.execute("PRAGMA journal_mode = WAL")
    connection.execute("BEGIN IMMEDIATE")
    if _is_blank(connection, path):  # another process may have been quicker
        for statement in (*SCHEMA, f"PRAGMA application_id = {_APPLICATION_ID}", f"PRAGMA user_version = {FORMAT}"):
            connection.execute(statement)
    connection.commit()


def _explain(path: Path, error: sqlite3.Error | OSError) -> Exception:
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in (sqlite3.SQLITE_BUSY, sqlite3.SQLITE_PROTOCOL):
        return Locked()
    if code == sqlite3.SQLITE_FULL or getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
        return StoreFull(f"the disk that holds the store {path} is full; free some space on it")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return MeshError(f"the store {path} is damaged or is not a database ({error}); restore it, or move it away")
    if code in (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN):
        return MeshError(f"cannot write the store {path} ({error}); check the permissions of it and its directory")
    return MeshError(f"cannot use the store {path}: {error}")
