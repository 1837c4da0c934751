"""The etcd nodes and the agents, each on a node of its own, and a supervisor that starts them again."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil
import trio

from meshctl.agent.disk.data_dir import MEMBER_FILE
from meshctl.agent.stopping import stop_member
from tests.chaos.rig.network import Network, unshare

MEMBERS = ("a", "b", "c", "d")
STORES = ("etcd1", "etcd2", "etcd3")
MESH = "chaos"
BACKUP = "backup"
DISK_MIB = 1024
_CLONE_NEWNS = 0x20000
_STORE_UNREACHABLE = 3  # how an agent exits that starts during an outage


class Cluster:
    def __init__(self, network: Network, directory: Path) -> None:
        self.network, self.directory = network, directory
        self.servers: dict[str, subprocess.Popen[bytes]] = {}
        self.kept_down: set[str] = set()
        self.surprises: list[str] = []

    def __enter__(self) -> Self:
        """Each member has a small disk of its own, in a mount namespace that goes with this process."""
        unshare(_CLONE_NEWNS)
        subprocess.run(["mount", "--make-rprivate", "/"], check=True)
        for member in MEMBERS:
            (disk := self.directory / member).mkdir()
            subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={DISK_MIB}m,mode=711", "tmpfs", disk], check=True)
        return self

    def __exit__(self, *_: object) -> None:
        interrupt = signal.signal(signal.SIGINT, signal.SIG_IGN)
        for server in self.servers.values():
            server.kill()
            server.wait()
        for node in self.network.address:
            self.power_off(node)
        for member in MEMBERS:
            if (self.directory / member / MEMBER_FILE).exists():
                stop_member(self.directory / member)  # a last keeper removes the cgroups
            with suppress(FileNotFoundError):
                shutil.copy(self.directory / member / "keeper" / "keeper.log", self.directory / f"{member}-keeper.log")
            subprocess.run(["umount", "--lazy", self.directory / member], check=True)
        for node in (*STORES, BACKUP):
            shutil.rmtree(self.directory / node, ignore_errors=True)
        signal.signal(signal.SIGINT, interrupt)

    def url(self, first: int = 0) -> str:
        endpoints = [f"{self.network.address[node]}:2379" for node in STORES]
        return "etcd://" + ",".join(endpoints[first:] + endpoints[:first])

    async def supervise(self, nodes: tuple[str, ...]) -> None:
        while True:
            for node in nodes:
                if node not in self.kept_down and (node not in self.servers or self.servers[node].poll() is not None):
                    self._start(node)
            await trio.sleep(0.05)

    def keeper(self, member: str) -> psutil.Process | None:
        """The oldest of that name, as a warden bears it too for an instant."""
        with suppress(psutil.NoSuchProcess):
            keepers = [each for each in self.network.processes(member) if each.name() == "meshctl-keeper"]
            return min(keepers, key=psutil.Process.create_time, default=None)
        return None

    def power_off(self, node: str) -> None:
        killed: set[psutil.Process] = set()
        while left := set(self.network.processes(node)) - killed:
            for process in left:
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            killed |= left

    def tracebacks(self) -> list[str]:
        logs = [self.directory / name for member in MEMBERS for name in (f"{member}.log", f"{member}-keeper.log")]
        return [f"{log} holds a traceback" for log in logs if log.exists() and b"Traceback" in log.read_bytes()]

    def _start(self, node: str) -> None:
        if (old := self.servers.get(node)) and old.returncode not in (-signal.SIGKILL, _STORE_UNREACHABLE):
            self.surprises.append(f"{node} exited by itself with status {old.returncode}")
        command = [*self.network.inside(node), *(self._etcd(node) if node in STORES else self._agent(node))]
        ours = ("ETCD_", "MESHCTL_")
        env = {name: value for name, value in os.environ.items() if not name.startswith(ours)}
        env["MESHCTL_CONFIG"] = ""
        with open(self.directory / f"{node}.log", "ab") as log:
            self.servers[node] = subprocess.Popen(
                command, env=env, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
            )

    def _agent(self, name: str) -> list[str]:
        url = self.url(first=MEMBERS.index(name) % len(STORES))
        options = [f"--name={name}", f"--data-dir={self.directory / name}", f"--store={url}", f"--mesh={MESH}"]
        return [sys.executable, "-m", "meshctl", "agent", *options, "--insecure"]

    def _etcd(self, name: str) -> list[str]:
        address = self.network.address
        return [
            "etcd",
            f"--name={name}",
            f"--data-dir={self.directory / name}",
            *(f"--{flag}-client-urls=http://{address[name]}:2379" for flag in ("listen", "advertise")),
            *(f"--{flag}-peer-urls=http://{address[name]}:2380" for flag in ("listen", "initial-advertise")),
            "--initial-cluster=" + ",".join(f"{node}=http://{address[node]}:2380" for node in STORES),
            "--heartbeat-interval=50",
            "--election-timeout=500",
        ]
