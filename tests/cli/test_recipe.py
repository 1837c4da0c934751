"""docs/setup-by-hand.md as it is written, with other addresses and paths; and the script that it uses."""

import json
import os
import re
import shlex
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from meshctl.agent.stopping import stop_member
from meshctl.client.checks.clocks import judge_certificates
from meshctl.store.settings import StoreSettings
from tests.support.etcd import require_etcd
from tests.support.mesh import MESHCTL, wait_for

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"```\w+\n(.*?)```", (ROOT / "docs" / "setup-by-hand.md").read_text(), re.DOTALL)


def block(start):
    (found,) = (each for each in BLOCKS if each.startswith(start))
    return found


def make_certs(*arguments, status=0):
    done = subprocess.run([ROOT / "scripts" / "make-certs", *arguments], capture_output=True, text=True)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


class Site:
    """Each machine is a directory and a loopback address."""

    def __init__(self, directory, stack):
        self.directory, self._stack, self.etcds = directory, stack, {}
        self._addresses = {f"10.0.0.{n}:{port}": self._reserve(n) for n in "123" for port in (2379, 2380)}
        self._addresses |= {"0.0.0.0:7946": self._reserve(1), "10.0.0.": "127.0.0."}

    def localized(self, text, machine):
        for theirs, ours in self._addresses.items():
            text = text.replace(theirs, ours)
        return re.sub(r"/etc/|/var/lib/", lambda found: f"{self.directory / machine}{found[0]}", text)

    def shell(self, text, directory):
        subprocess.run(["sh", "-ec", text], cwd=directory, check=True, capture_output=True)

    def spawn(self, command, log, **env):
        with open(self.directory / log, "wb") as file:
            process = subprocess.Popen(command, env=os.environ | env, stdout=file, stderr=file)
        self._stack.callback(process.wait)
        self._stack.callback(process.kill)
        return process

    def set_up(self, name, number):
        install = block("install -D").replace("-o etcd ", "").replace("-a/", f"-{name}/")
        self.shell(self.localized(install, name), self.directory / "certs")
        lines = block("ETCD_NAME").splitlines()
        lines[:5] = [line.replace("=a", f"={name}").replace("10.0.0.1", f"10.0.0.{number}") for line in lines[:5]]
        settings = dict(self.localized(line, name).split("=", 1) for line in lines if not line.startswith("#"))
        self._stack.callback(shutil.rmtree, settings["ETCD_DATA_DIR"], ignore_errors=True)
        self.etcds[name] = self.spawn(["etcd"], f"{name}.log", **settings)

    def _reserve(self, number):
        holder = self._stack.enter_context(socket.socket())
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        holder.bind((f"127.0.0.{number}", 0))
        return "{}:{}".format(*holder.getsockname())


def test_the_recipe_gives_a_mesh_that_doctor_passes(cli, tmp_path, monkeypatch):
    def doctor():
        ran = cli("doctor", "--json")
        return ran.status, [f"{each['level']} {each['text']}" for each in json.loads(ran.out)["findings"]]

    require_etcd()
    monkeypatch.delenv("MESHCTL_STORE")
    with ExitStack() as stack:
        site = Site(tmp_path, stack)
        site.shell(f"{shlex.quote(str(ROOT))}/{site.localized(block('scripts/make-certs'), '')}", tmp_path)
        for number, name in enumerate("abc", 1):
            site.set_up(name, number)
        config = tmp_path / "a/etc/meshctl/config.toml"
        config.write_text(site.localized(block("store = "), "a"))
        monkeypatch.setenv("MESHCTL_CONFIG", str(config))
        wait_for(lambda: cli("status").status == 0)
        site.spawn([*MESHCTL, "agent"], "agent.log")
        wait_for(lambda: cli.json("status")["leader"])
        stack.callback(stop_member, tmp_path / "a/var/lib/meshctl")
        cli.ok("run", "job", "--wait", "--on-owner", "stay", "--", "true")

        status, findings = doctor()
        assert status == 0 and sum(" answers in " in each for each in findings) == 3, findings
        for said in (
            "TLS works, with a client",
            "the database takes",
            "every certificate is valid",
            "each etcd host's",
        ):
            assert any(each.startswith(f"ok {said}") for each in findings), findings

        anonymous = tmp_path / "a/etc/meshctl/anonymous.toml"
        anonymous.write_text(re.sub("(?m)^(cert|key) = .*", "", config.read_text()))
        ran = cli("doctor", "--json", "--config", anonymous)
        assert ran.status == 1 and "it needs a client certificate" in ran.out

        site.etcds["c"].kill()
        wait_for(lambda: cli("status").status == 0)
        status, findings = doctor()
        assert status == 1 and any(each.startswith("problem 127.0.0.3:") for each in findings), findings


def test_the_workstations_lines_make_an_owned_member(cli, tmp_path):
    added = block("owned = ").replace("guest", "root")
    (tmp_path / "c.toml").write_text(f"[agent]\n{added}")
    assert "CPUWeight=5\n" in cli.ok("agent", "unit", "--config", tmp_path / "c.toml")


def test_certificates_are_private_kept_added_to_and_renewed(tmp_path):
    def contents():
        return {path: path.read_bytes() for path in certs.rglob("*") if path.is_file()}

    def verdict(days_from_now):
        settings = StoreSettings("etcds://127.0.0.1:1", certs / "ca.pem", client / "cert.pem", client / "key.pem")
        return [finding.level for finding in judge_certificates(settings, [], time.time() + 86400 * days_from_now)]

    certs = tmp_path / "my certs"
    client = certs / "client-me"
    make_certs(certs, "--etcd", "a=127.0.0.1,a.lan,::1", "--client", "me", "--days", "10")
    first = contents()
    assert not any(path.stat().st_mode & 0o077 for path in (certs, client, certs / "ca.key", client / "key.pem"))
    assert [verdict(0), verdict(11), verdict(-1)] == [["warning"], ["problem"], ["problem"] * 2]

    make_certs(certs, "--etcd", "a=127.0.0.1,a.lan,::1", "--client", "me", "--client", "you")
    assert "add --renew" in make_certs(certs, "--etcd", "a=127.0.0.9", status=2)
    assert first.items() < contents().items()

    make_certs(certs, "--client", "me", "--renew")
    assert [path for path, data in first.items() if path.read_bytes() != data] == [client / "cert.pem"]
    assert verdict(0) == ["ok"]

    (certs / "ca.key").unlink()
    assert "ca.key is missing" in make_certs(certs, "--client", "late", status=2)


@pytest.mark.parametrize(
    "line", ["--client ../x", "--client", "--etcd a", "--etcd a=", "--etcd a=h:2379", "--days -1", "--other"]
)
def test_bad_arguments_make_nothing(tmp_path, line):
    assert make_certs(tmp_path / "certs", *line.split(), status=2).startswith("make-certs: ")
    assert not (tmp_path / "certs").exists()
