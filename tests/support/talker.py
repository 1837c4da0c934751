"""A program that counts aloud, and answers each connection after its half-close with "MEMBER:INDEX request".

Like Redis, it accepts connections before it is ready, and then answers LOADING.
"""

import os
import signal
import socketserver
import sys
import threading
import time
from pathlib import Path

LOADING_S = 0.15
MEMBER, INDEX, EPOCH = (os.environ[f"MESH_{name}"] for name in ("MEMBER", "INDEX", "EPOCH"))
ready = threading.Event()


class Answer(socketserver.StreamRequestHandler):
    def handle(self):
        request = self.rfile.read()
        self.wfile.write(f"{MEMBER}:{INDEX} ".encode() + request if ready.is_set() else b"LOADING")


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address, daemon_threads, request_queue_size = True, True, 1024


signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
server = Server(("127.0.0.1", int(os.environ["MESH_PORT_MAIN"])), Answer)
threading.Thread(target=server.serve_forever, daemon=True).start()
time.sleep(LOADING_S)
ready.set()
Path(f"ready-{EPOCH}").touch()
saved = Path("count")
count = int(saved.read_text()) if saved.exists() else 0
while not signal.sigtimedwait([signal.SIGTERM], 0.01):
    count += 1
    sys.stdout.write(f"{count} {MEMBER}\n")
    sys.stdout.flush()
saved.write_text(str(count))
os._exit(0)
