"""A web app: GET lists the entries, and POST adds one. They are in SQLite, and the count of visits is in Redis.

Its database is in its working directory. Its argument is the port at which Redis is published.
"""

import os
import select
import signal
import socket
import sqlite3
import sys
from contextlib import closing, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


def query(statement, *values):
    with closing(sqlite3.connect("guestbook.db", timeout=60)) as database, database:
        return database.execute(statement, values).fetchall()


def count_visit():
    """An open connection ends when Redis moves. The next one is held until Redis is back."""
    password = os.environb[b"REDISCLI_AUTH"]
    for _ in range(3):
        with suppress(OSError), socket.create_connection(("localhost", int(sys.argv[1]))) as redis:
            redis.sendall(b"*2\r\n$4\r\nAUTH\r\n$%d\r\n%s\r\nINCR visits\r\n" % (len(password), password))
            with redis.makefile() as replies:
                if replies.readline() == "+OK\n" and (count := replies.readline()).startswith(":"):
                    return int(count[1:])
    raise ConnectionError("Redis does not answer, or refuses the password")


class Guestbook(BaseHTTPRequestHandler):
    timeout = 10

    def do_GET(self):
        lines = [] if self.path == "/health" else [(f"visit {count_visit()}",), *query("SELECT text FROM entries")]
        body = "".join(f"{text}\n" for (text,) in lines).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        query("INSERT INTO entries VALUES (?)", self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.do_GET()


class Server(ThreadingHTTPServer):
    daemon_threads, request_queue_size, timeout = False, 128, 0.05


query("CREATE TABLE IF NOT EXISTS entries (text TEXT)")
# At SIGTERM it answers what has come in, and then exits.
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
with Server(("", int(os.environ["MESH_PORT_HTTP"])), Guestbook) as server:
    while signal.SIGTERM not in signal.sigpending() or select.select([server], [], [], 0)[0]:
        server.handle_request()
