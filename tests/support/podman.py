"""Real podman with storage of its own, images built from this machine's shell, and a registry on loopback."""

import gzip
import hashlib
import http.server
import io
import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import tarfile
import tempfile
import threading
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil
import pytest

_PROGRAMS = ("sh", "cat", "id", "sleep", "test", "tail", "head")
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def require_podman():
    if os.geteuid() != 0:
        pytest.skip("CONTAINERS NOT TESTED: this needs root")
    if not all(map(shutil.which, ("podman", "conmon", "runc"))):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("CONTAINERS NOT TESTED: no podman, conmon and runc")


class Podman:
    """One machine's. It trusts loopback, and looks nowhere else."""

    def __init__(self):
        self.home = Path(tempfile.mkdtemp(prefix="meshctl-pod-"))  # podman limits the length of its paths
        (config := self.home / ".config/containers").mkdir(parents=True)
        (config / "policy.json").write_text('{"default": [{"type": "insecureAcceptAnything"}]}')
        (config / "registries.conf").write_text('[[registry]]\nlocation = "127.0.0.1"\ninsecure = true\n')
        (config / "containers.conf").write_text('[engine]\nevents_logger = "none"\nlock_type = "file"\n')
        self.command = (
            "env",
            f"HOME={self.home}",
            f"CONTAINERS_CONF={config}/containers.conf",
            f"CONTAINERS_REGISTRIES_CONF={config}/registries.conf",
            shutil.which("podman"),
            *(f"--{name}={self.home}/{name}" for name in ("root", "runroot", "tmpdir")),
            *(f"--{option}={shutil.which(name)}" for option, name in (("runtime", "runc"), ("conmon", "conmon"))),
            "--storage-driver=vfs",
            "--cgroup-manager=cgroupfs",
        )
        self.options = ["--containers", shlex.join(self.command)]  # for an agent

    def __enter__(self):
        return self

    def __exit__(self, *_):
        subprocess.run([*self.command, "rm", "--all", "--force", "--time=0"], capture_output=True)
        listed = subprocess.run(["runc", "list", "--format=json"], capture_output=True).stdout
        for container in json.loads(listed or "null") or ():  # podman forgets one whose conmon was killed
            if Path(container["bundle"]).is_relative_to(self.home):
                subprocess.run(["runc", "delete", "--force", container["id"]])
        for mount in reversed(psutil.disk_partitions(all=True)):
            if Path(mount.mountpoint).is_relative_to(self.home):
                subprocess.run(["umount", "--lazy", mount.mountpoint])
        shutil.rmtree(self.home)

    def run(self, *arguments):
        done = subprocess.run([*self.command, *arguments], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def containers(self):
        return self.run("ps", "--all", "--format={{.Names}}").split()


@cache
def _programs():
    """By the path in an image."""
    files = {f"/bin/{name}": os.path.realpath(shutil.which(name, path="/usr/bin:/bin")) for name in _PROGRAMS}
    listed = subprocess.run(["ldd", *files.values()], capture_output=True, text=True).stdout
    return files | {library: library for library in re.findall(r"(/\S+) \(0x", listed)}


def _layer(texts, set_uid):
    with io.BytesIO() as layer:
        with tarfile.open(fileobj=layer, mode="w") as archive:
            files = {path: Path(source).read_bytes() for path, source in _programs().items()}
            for path, data in (files | {path: os.fsencode(text) for path, text in texts.items()}).items():
                entry = tarfile.TarInfo(path.lstrip("/"))
                entry.size, entry.mode = len(data), 0o4755 if path in set_uid else 0o755
                archive.addfile(entry, io.BytesIO(data))
        return layer.getvalue()


class Registry:
    """As much of the distribution API as a pull needs. With `bytes_per_s` it is slow; unless `open`, it has nothing."""

    def __init__(self):
        self.bytes_per_s, self.open = None, True
        self._content = {}  # by tag or digest
        registry = self

        class Handler(http.server.BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError):
                    registry._answer(self)

            def log_message(self, *_):
                pass

        self._server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.05])

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
        self._thread.join()

    def push(self, tag="latest", files=None, set_uid=(), architecture=_ARCHITECTURE, **config):
        """Returns the image's name. `config` has OCI's keys, such as Cmd and User."""
        layer = _layer(files or {}, set_uid)
        rootfs = {"type": "layers", "diff_ids": [_digest(layer)]}
        image = {
            "architecture": architecture,
            "os": "linux",
            "rootfs": rootfs,
            "config": {"Env": ["PATH=/bin"]} | config,
        }
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": self._store("config.v1+json", json.dumps(image).encode()),
            "layers": [self._store("layer.v1.tar+gzip", gzip.compress(layer, 1, mtime=0))],
        }
        data = json.dumps(manifest).encode()
        self._content[tag] = self._content[_digest(data)] = data
        return f"127.0.0.1:{self._server.server_port}/app:{tag}"

    def _store(self, kind, data):
        self._content[digest := _digest(data)] = data
        return {"mediaType": f"application/vnd.oci.image.{kind}", "digest": digest, "size": len(data)}

    def _answer(self, request):
        data = b"{}" if request.path == "/v2/" else self.open and self._content.get(request.path.rpartition("/")[2])
        body = data or b'{"errors": [{"code": "MANIFEST_UNKNOWN", "message": "manifest unknown"}]}'
        request.send_response(200 if data else 404)
        request.send_header("Content-Type", _MANIFEST if data else "application/json")
        request.send_header("Content-Length", str(len(body)))
        request.end_headers()
        for start in range(0, len(body), 1 << 14):
            request.wfile.write(body[start : start + (1 << 14)])
            if rate := self.bytes_per_s:
                time.sleep((1 << 14) / rate)


def _digest(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"
