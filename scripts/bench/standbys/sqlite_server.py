"""SQLite behind a port. A line is a statement, and is answered with the first value of its result, once committed."""

import socket
import sqlite3
import sys
from contextlib import suppress

database = sqlite3.connect("numbers.db", isolation_level=None)
database.executescript("pragma journal_mode = wal; pragma synchronous = full")
with socket.create_server(("127.0.0.1", int(sys.argv[1]))) as server:
    while True:
        with suppress(ConnectionError), server.accept()[0] as client:
            for line in client.makefile():
                client.sendall(f"{(database.execute(line).fetchall() or [[0]])[0][0]}\n".encode())
