"""Real etcd clusters on loopback, for tests and scripts."""

import http.client
import json
import os
import shutil
import signal
import socket
import subprocess
import time
from pathlib import Path

_START_DEADLINE_S = 60


def require_etcd():
    if shutil.which("etcd"):
        return
    import pytest

    if os.environ.get("CI"):
        pytest.fail("CI must test against etcd, but there is no `etcd` on PATH")
    pytest.skip("NOT TESTED AGAINST ETCD: there is no `etcd` on PATH (Debian: apt install etcd-server)")


def reserve_port():
    """A socket that keeps a loopback port from other tests, while a server that reuses addresses may listen on it."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    return holder


class EtcdCluster:
    """`flags` go to every node. `tls` is the (certificate, key) to serve; `client_ca` demands client certificates."""

    def __init__(self, directory, nodes=1, *, flags=(), tls=None, client_ca=None, election_ms=None):
        election_ms = election_ms or (500 if nodes > 1 else 100)  # a lone node waits for nobody
        self.directory = Path(directory)
        self.nodes = nodes
        self._scheme = "https" if tls else "http"
        self._flags = [f"--heartbeat-interval={election_ms // 10}", f"--election-timeout={election_ms}", *flags]
        if tls:
            self._flags += [f"--cert-file={tls[0]}", f"--key-file={tls[1]}"]
        if client_ca:
            self._flags += ["--client-cert-auth", f"--trusted-ca-file={client_ca}"]
        self._holders = [reserve_port() for _ in range(3 * nodes)]
        addresses = [f"127.0.0.1:{holder.getsockname()[1]}" for holder in self._holders]
        self.endpoints, self._peers, self._monitors = (addresses[kind::3] for kind in range(3))
        self.url = ("etcds://" if tls else "etcd://") + ",".join(self.endpoints)
        self._processes = {}

    def __enter__(self):
        try:
            for node in range(self.nodes):
                self.start(node, wait=False)
            for node in range(self.nodes):
                self.wait_ready(node)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for node in list(self._processes):
            self.kill(node)
        for holder in self._holders:
            holder.close()
        for node in range(self.nodes):
            self.wipe(node)  # each holds over 100 MB of preallocated log

    def start(self, node=0, *, wait=True):
        self.directory.mkdir(parents=True, exist_ok=True)
        environment = {name: value for name, value in os.environ.items() if not name.startswith("ETCD_")}
        with self._log(node).open("ab") as log:
            self._processes[node] = subprocess.Popen(
                self._command(node), stdin=subprocess.DEVNULL, stdout=log, stderr=log, env=environment
            )
        if wait:
            self.wait_ready(node)

    def kill(self, node=0):
        process = self._processes.pop(node)
        process.kill()
        process.wait()

    def pause(self, node=0):
        self._processes[node].send_signal(signal.SIGSTOP)
        os.waitpid(self._processes[node].pid, os.WUNTRACED)

    def resume(self, node=0):
        self._processes[node].send_signal(signal.SIGCONT)

    def wipe(self, node=0):
        shutil.rmtree(self.directory / f"node{node}", ignore_errors=True)

    def back_up(self):
        """Of a cluster of one."""
        self.pause()
        subprocess.run(["cp", "-a", "--sparse=always", "node0", "backup"], cwd=self.directory, check=True)
        self.resume()

    def restore(self):
        self.kill()
        self.wipe()
        (self.directory / "backup").rename(self.directory / "node0")
        self.start()

    def is_leader(self, node):
        return "\netcd_server_is_leader 1" in self.monitor(node, "/metrics")

    def wait_ready(self, node=0):
        deadline = time.monotonic() + _START_DEADLINE_S
        while json.loads(self.monitor(node, "/health") or "{}").get("health") != "true":
            if self._processes[node].poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"etcd did not start:\n{self._log(node).read_text()[-2000:]}")
            time.sleep(0.02)

    def monitor(self, node, path):
        connection = http.client.HTTPConnection(self._monitors[node], timeout=2)
        try:
            connection.request("GET", path)
            return connection.getresponse().read().decode()
        except OSError:
            return ""
        finally:
            connection.close()

    def _log(self, node):
        return self.directory / f"node{node}.log"

    def _command(self, node):
        client, peer = f"{self._scheme}://{self.endpoints[node]}", f"http://{self._peers[node]}"
        return [
            "etcd",
            f"--name=node{node}",
            f"--data-dir={self.directory / f'node{node}'}",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--listen-metrics-urls=http://{self._monitors[node]}",
            "--initial-cluster=" + ",".join(f"node{each}=http://{peer}" for each, peer in enumerate(self._peers)),
            *self._flags,
        ]
