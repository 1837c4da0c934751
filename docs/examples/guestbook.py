"""A web app on SQLite: GET lists the entries, and POST adds one. Its database is in its working directory."""

import os
import sqlite3
from http.server import BaseHTTPRequestHandler, HTTPServer

database = sqlite3.connect("guestbook.db")
database.execute("CREATE TABLE IF NOT EXISTS entries (text TEXT)")


class Guestbook(BaseHTTPRequestHandler):
    def do_GET(self):
        body = "".join(f"{text}\n" for (text,) in database.execute("SELECT text FROM entries")).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_POST(self):
        with database:
            database.execute(
                "INSERT INTO entries VALUES (?)", [self.rfile.read(int(self.headers["Content-Length"])).decode()]
            )
        self.do_GET()


HTTPServer(("", int(os.environ["MESH_PORT_HTTP"])), Guestbook).serve_forever()
