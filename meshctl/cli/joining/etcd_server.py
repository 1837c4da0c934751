"""A server's etcd: finding the program, and its config file, unit and data."""

import hashlib
import json
import os
import re
import shutil
import socket
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlsplit

from meshctl.access.files import CA, ETCD_CONFIG, PEER_CA, PEER_CERT, SERVER_CERT, SERVER_KEY
from meshctl.base.files import write_durably
from meshctl.cli.agent import systemd
from meshctl.model.addresses import ip_of, join_address
from meshctl.model.errors import BadInput, MeshError

UNIT = "meshctl-etcd.service"
_OLDEST = (3, 4)  # which brought learners
_GET_IT = "on Debian or Ubuntu, run `apt install etcd-server etcd-client`; on Fedora, `dnf install etcd`"
_STOP_THE_OTHER = "run `systemctl disable --now etcd` if it is the package's own etcd and nothing uses that"
_UNIT = """\
[Unit]
Description=meshctl store: this machine's etcd
Wants=network-online.target
After=network-online.target
Before=meshctl-programs.service
RequiresMountsFor={data_dir}
StartLimitIntervalSec=0

[Service]
Type=exec
ExecStart={start}
Restart=on-failure
RestartSec=2s
LimitNOFILE=65536
NoNewPrivileges=yes
{no_capabilities}
[Install]
WantedBy={target}
"""
_RESTORED_FROM = "restored-from"
_IS_NEW, _EXISTS = 'initial-cluster-state: "new"', 'initial-cluster-state: "existing"'


class EtcdServer(NamedTuple):
    name: str
    host: str
    client_port: int
    peer_port: int
    config_dir: Path
    data_dir: Path

    @property
    def address(self) -> str:
        return join_address(self.host, self.client_port)

    @property
    def peer_url(self) -> str:
        return f"https://{join_address(self.host, self.peer_port)}"

    @property
    def has_data(self) -> bool:
        return self.data_dir.exists() and any(self.data_dir.iterdir())

    def check_is_new(self) -> None:
        """That nothing else has its data directory or its ports."""
        if self.has_data:
            raise MeshError(f"{self.data_dir} has another etcd's data, which is left alone; choose another --data-dir")
        if self.client_port == self.peer_port:
            raise BadInput("--client-port and --peer-port must differ")
        for option, port in (("--client-port", self.client_port), ("--peer-port", self.peer_port)):
            try:
                family = socket.AF_INET6 if ":" in self.host else socket.AF_INET
                socket.create_server((self._listen_host, port), family=family).close()
            except OSError as error:
                cause = os.strerror(error.errno or 0).lower()
                mend = (
                    f"choose another {option}, or {_STOP_THE_OTHER}"
                    if "in use" in cause
                    else "name an address of this machine"
                )
                raise MeshError(
                    f"etcd cannot listen at {join_address(self._listen_host, port)}: {cause}; {mend}"
                ) from None

    def configure(self, peers: Mapping[str, str], *, is_first: bool) -> None:
        settings = {
            "name": self.name,
            "data-dir": str(self.data_dir),
            "listen-client-urls": f"https://{join_address(self._listen_host, self.client_port)}",
            "advertise-client-urls": f"https://{self.address}",
            "listen-peer-urls": f"https://{join_address(self._listen_host, self.peer_port)}",
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{name}={url}" for name, url in peers.items()),
            "initial-cluster-state": "new" if is_first else "existing",
            "client-transport-security": self._tls(SERVER_CERT, CA),
            "peer-transport-security": self._tls(PEER_CERT, PEER_CA),
            "auto-compaction-mode": "periodic",
            "auto-compaction-retention": "15m",
            "pre-vote": True,
            # Its requests would be made with the server's own certificate, which may do everything.
            "enable-grpc-gateway": False,
            # It would refuse a learner while a server is dead. `Cluster.remove` guards the majority.
            "strict-reconfig-check": False,
            "logger": "zap",
            "log-level": "warn",
        }
        text = "".join(f"{key}: {json.dumps(value, ensure_ascii=False)}\n" for key, value in settings.items())
        write_durably(self.config_dir / ETCD_CONFIG, text.encode())

    def restore(self, snapshot: Path) -> None:
        """The data remembers its snapshot, so that a repeat is told from a second restore."""
        with snapshot.open("rb") as file:
            digest, mark = hashlib.file_digest(file, "sha256").hexdigest(), self.data_dir / _RESTORED_FROM
        if mark.exists() and mark.read_text("ascii") == digest:
            return
        if self.has_data:
            raise MeshError(f"{self.data_dir} has etcd's data, which is left alone; move it away to restore a snapshot")
        if not (tool := shutil.which("etcdutl") or shutil.which("etcdctl")):
            raise MeshError(f"--snapshot needs etcdutl or etcdctl; {_GET_IT}")
        shutil.rmtree(draft := self.data_dir.with_name(".etcd.new"), ignore_errors=True)
        options = {"data-dir": draft, "name": self.name, "initial-advertise-peer-urls": self.peer_url}
        options["initial-cluster"] = f"{self.name}={self.peer_url}"
        command = [tool, "snapshot", "restore", str(snapshot), *(f"--{key}={value}" for key, value in options.items())]
        done = subprocess.run(command, capture_output=True, text=True, errors="replace", env={"ETCDCTL_API": "3"})
        if done.returncode:
            raise BadInput(f"--snapshot: cannot restore {snapshot}: {done.stderr.strip().splitlines()[-1]}")
        write_durably(draft / _RESTORED_FROM, digest.encode())
        draft.rename(self.data_dir)

    def start(self) -> None:
        """One that runs is left running."""
        is_root = os.geteuid() == 0
        unit = _UNIT.format(
            start=systemd.command_line([find_etcd(), f"--config-file={self.config_dir / ETCD_CONFIG}"]),
            data_dir=systemd.quoted(str(self.data_dir)),
            no_capabilities="CapabilityBoundingSet=\n" * is_root,
            target="multi-user.target" if is_root else "default.target",
        )
        systemd.install({UNIT: unit}, [["enable", "--now", UNIT]], user=not is_root)

    @property
    def _listen_host(self) -> str:
        return self.host if ip_of(self.host) else "0.0.0.0"

    def _tls(self, cert: str, ca: str) -> dict[str, object]:
        files = {"cert-file": cert, "key-file": SERVER_KEY, "trusted-ca-file": ca}
        return {key: str(self.config_dir / name) for key, name in files.items()} | {"client-cert-auth": True}


def has_server(config_dir: Path) -> bool:
    return (config_dir / ETCD_CONFIG).exists()


def server_in(config_dir: Path) -> EtcdServer:
    """As `configure` has written it."""
    path = config_dir / ETCD_CONFIG
    values = dict(re.findall(r'^([\w-]+): (".*")$', path.read_text("utf-8"), re.MULTILINE))
    try:
        keys = "name", "data-dir", "advertise-client-urls", "initial-advertise-peer-urls"
        name, data_dir, *urls = (json.loads(values[key]) for key in keys)
        client, peer = map(urlsplit, urls)
        return EtcdServer(name, client.hostname or "", client.port or 0, peer.port or 0, config_dir, Path(data_dir))
    except (KeyError, ValueError) as error:
        raise BadInput(f"{path} has been changed, and {error} cannot be read from it") from None


def never_begin_again(config_dir: Path) -> None:
    """Or a first server that has lost its data would come up as an empty store, without roles."""
    if (path := config_dir / ETCD_CONFIG).exists():
        write_durably(path, path.read_text("utf-8").replace(_IS_NEW, _EXISTS).encode())


def find_etcd() -> str:
    if (path := shutil.which("etcd")) is None:
        raise MeshError(f"a server needs etcd, which is not on PATH; {_GET_IT}")
    return os.path.abspath(path)


def etcd_version() -> str:
    said = subprocess.run([find_etcd(), "--version"], capture_output=True, text=True, errors="replace").stdout
    found = re.search(r"(\d+)\.(\d+)\.\d+", said)
    if found is None or (int(found[1]), int(found[2])) < _OLDEST:
        raise MeshError(
            f"a server needs etcd 3.4 or later, and {find_etcd()} is {found[0] if found else 'something else'}"
        )
    return found[0]
