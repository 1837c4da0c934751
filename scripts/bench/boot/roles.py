"""`init` and `join` with their units, on a machine of their own that plays the first server and then the second."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from bench.boot import image
from bench.boot.machine import PATIENCE_S
from bench.boot.mesh import Mesh
from bench.findings import Finding

from tests.support.mesh import wait_for

_FIRST = "--dir /srv/a/config --data-dir /srv/a/meshctl --name a --address 127.0.0.1"
_ADMIN, _ANA = "--config /srv/a/config/admin/config.toml", "--config /srv/a/ana/config.toml"
_UNITS = "meshctl-etcd meshctl meshctl-agent meshctl-programs"
# Its etcd goes on under another unit, as if on another machine.
_MAKE_WAY = f"""
systemctl disable --now meshctl meshctl-etcd
rm /etc/systemd/system/meshctl*.service
systemctl daemon-reload
systemd-run --unit first etcd --config-file /srv/a/config/etcd.yml
userdel guest
until meshctl {_ADMIN} status; do :; done
"""


def roles() -> Iterator[Finding]:
    image.prepare()
    with tempfile.TemporaryDirectory(prefix="meshctl-boot-") as directory:
        machine = Mesh(Path(directory))
        try:
            machine.boot()
            machine.sh("rm -r /etc/meshctl; userdel guest")
            yield from _init(machine)
            yield from _join(machine)
        except AssertionError as error:
            yield Finding(f"it could not go on: {error}\n{machine.console()[-3000:]}", False)
        finally:
            machine.cut_power()


def _init(machine: Mesh) -> Iterator[Finding]:
    said = machine.meshctl(f"init {_FIRST}", 1)
    yield Finding("`init` leaves the port of the distribution's own etcd alone", "another --client-port" in said)
    for _ in range(2):
        machine.meshctl(f"init {_FIRST} --client-port 3379 --peer-port 3380")
    yield _are_active(machine, "`init`, run twice,")
    machine.meshctl(f"{_ADMIN} sched set owner_cpu=1 owner_psi=1")
    machine.meshctl(f"{_ADMIN} invite ana --user --out /run/ana.toml")
    machine.meshctl("join /run/ana.toml --dir /srv/a/ana")
    machine.shut_down()
    machine.boot()
    wait_for(lambda: machine.joins("a"), PATIENCE_S, 0.5)
    yield _are_active(machine, "a reboot")
    yield Finding("a user's job runs there as guest", _output_of(machine, "a", "id -un") == "guest")


def _join(machine: Mesh) -> Iterator[Finding]:
    machine.sh(_MAKE_WAY)
    machine.meshctl(f"{_ADMIN} invite b --server 127.0.0.1 --out /run/b.toml")
    for _ in range(2):
        machine.meshctl("join /run/b.toml --owned --client-port 4379 --peer-port 4380")
    yield _are_active(machine, "`join --owned`, run twice,")
    servers = machine.sh("meshctl status >/dev/null; cat /etc/meshctl/servers").split()
    yield Finding(f"its etcd is promoted: {', '.join(servers)}", len(servers) == 2)
    machine.sh("mkdir -p /home/owner")
    seen = _output_of(machine, "b", "sh -c 'id -un; ls /home; cat /etc/meshctl/key.pem || true'")
    is_kept_out = seen.startswith("guest") and "owner" not in seen and "Permission denied" in seen
    yield Finding("a user's job runs there as a new guest, who sees neither /home nor the key", is_kept_out)


def _are_active(machine: Mesh, after: str) -> Finding:
    states = set(machine.sh(f"systemctl is-active {_UNITS}", None).split())
    return Finding(f"{after} leaves the four units {', '.join(sorted(states))}", states == {"active"})


def _output_of(machine: Mesh, member: str, command: str) -> str:
    machine.sh(f"until meshctl {_ANA} run on-{member} --pin {member} --wait -- {command}; do [ $? = 3 ]; done")
    return machine.sh(f"meshctl {_ANA} logs on-{member}").strip()
