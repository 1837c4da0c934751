"""A mesh with roles, set up as an admin would: with `init`, `invite` and `join`. Also used by a benchmark."""

import os
import shutil
import subprocess
import tomllib

from meshctl.model.errors import StoreUnreachable
from tests.support.etcd import reserve_port
from tests.support.mesh import MESHCTL, Mesh, _said, in_this_process, wait_for

GUEST_UID = 61_000


class Lab(Mesh):
    """As a `Mesh` it acts with the admin's certificate.

    With `apart`, each member has a `Machine` of its own, with the guest account. With a `network`, it has a node there.
    """

    def __init__(self, directory, *, apart=False, network=None):
        super().__init__("etcd://127.0.0.1:1", directory, "default")
        self.etcds, self._apart, self._network, self._ports, self._others = {}, apart, network, [], {}
        self._own_env = {name: value for name, value in os.environ.items() if not name.startswith("MESHCTL_")}

    def __exit__(self, *_):
        try:
            for each in self._others.values():
                each.__exit__()
            super().__exit__()
        finally:
            for name in list(self.etcds):
                self.kill_etcd(name)
                shutil.rmtree(self.data_dir(name) / "etcd", ignore_errors=True)  # over 100 MB of preallocated log
            for port in self._ports:
                port.close()

    def config_dir(self, name):
        return self.directory / "config" / name

    def address(self, name):
        return self._network.address[name] if self._network else "127.0.0.1"

    def init(self, name, *options):
        said = self.on(name, "init", "--name", name, "--address", self.address(name), *self._where(name), *options)
        self.start_etcd(name)
        self._act_as(self, self.config_dir(name) / "admin")
        wait_for(self._answers)
        return said

    def invite(self, name, *options):
        self.cli("invite", name, *options, "--out", path := self.directory / f"{name}.invitation")
        return path

    def join(self, name, *options, status=0):
        return self.on(name, "join", self.directory / f"{name}.invitation", *self._where(name), *options, status=status)

    def add_member(self, name, *options, owned=False):
        self.invite(name, *options)
        self.join(name, *["--owned"] * owned)

    def add_server(self, name):
        self.add_member(name, "--server", self.address(name))
        self.start_etcd(name)

    def add_person(self, name, *options):
        in_this_process("join", self.invite(name, *(options or ["--user"])), "--dir", self.config_dir(name))
        return self.as_(name)

    def as_(self, name):
        """The mesh, with the certificate of that person or member."""
        if name not in self._others:
            self._others[name] = self._act_as(Mesh(self.url, self.directory), self.config_dir(name))
        return self._others[name]

    def on(self, name, *arguments, status=0):
        """A command line on that machine, with no store in its environment."""
        if not (prefix := self._prefix(name)):
            return in_this_process(*arguments, status=status)
        command = [*prefix, *MESHCTL, *map(str, arguments)]
        done = subprocess.run(command, env=self._own_env, capture_output=True, text=True, timeout=120)
        return _said(done.returncode, status, done.stdout, done.stderr)

    def spawn(self, name, *options, prefix=()):
        command = [*self._prefix(name), *prefix, *MESHCTL, "agent", f"--config={self.config_dir(name)}/config.toml"]
        self.agents[name] = self._start(f"{name}.log", [*command, *options])

    def start_etcd(self, name):
        command = [*self._prefix(name), "etcd", "--config-file", self.config_dir(name) / "etcd.yml"]
        self.etcds[name] = self._start(f"{name}.etcd", command)

    def kill_etcd(self, name):
        (etcd := self.etcds.pop(name)).kill()
        etcd.wait()

    def lose_with_its_disk(self, name):
        self.kill_etcd(name)
        self.reboot(name)
        shutil.rmtree(self.data_dir(name))
        shutil.rmtree(self.config_dir(name))

    def act_as_admin(self, name):
        if self._connection:
            self._connection.close()
        self._act_as(self, self.config_dir(name))

    def _answers(self):
        try:
            return self.doc()
        except StoreUnreachable:
            assert all(etcd.poll() is None for etcd in self.etcds.values())
            return None

    def _act_as(self, mesh, directory):
        url = tomllib.loads((directory / "config.toml").read_text())["store"]
        kept = mesh.agents, mesh.machines, mesh._mount_points
        Mesh.__init__(
            mesh, url, self.directory, "default", **{k: directory / f"{k}.pem" for k in ("ca", "cert", "key")}
        )
        mesh.agents, mesh.machines, mesh._mount_points = kept
        return mesh

    def _where(self, name):
        if self._apart and name not in self.machines:
            self.add_machine(name, accounts={"guest": GUEST_UID + len(self.machines)})
        data_dir = self.machines[name].own_data_dir if name in self.machines else self.data_dir(name)
        options = ["--dir", self.config_dir(name), "--data-dir", data_dir, "--no-units"]
        for option in () if self._network else ("--client-port", "--peer-port"):
            self._ports.append(port := reserve_port())
            options += [option, port.getsockname()[1]]
        return options

    def _prefix(self, name):
        machine = self.machines.get(name)
        return [*(self._network.inside(name) if self._network else ()), *(machine.prefix if machine else ())]

    def _start(self, log_name, command):
        with open(self.directory / log_name, "ab") as log:
            return subprocess.Popen(command, env=self._own_env, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
