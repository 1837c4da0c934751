"""`init`, `invite`, `join` and `renew`: repeats, mistakes, and the way from a mesh that was set up by hand."""

import json
import os
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest

from meshctl.access.invitation import read_invitation
from meshctl.cli.joining import etcd_server
from meshctl.model.roles import Servers
from tests.support.mesh import Mesh, in_this_process, wait_for


def _files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and "servers" not in path.name}


def _voters(lab, count):
    lab.until(lambda doc: len(doc.table(Servers)[""].addresses) == count, 90)


def test_each_command_can_be_repeated_and_an_invitation_is_a_secret(lab):
    lab.init("hub")
    before = _files(lab.config_dir("hub"))
    lab.on("hub", "init", *lab._where("hub"))
    assert _files(lab.config_dir("hub")) == before

    assert "secret" in lab.cli("invite", "two", "--server=127.0.0.1", "--out", path := lab.directory / "two.invitation")
    assert "SECRET" in path.read_text() and path.stat().st_mode & 0o777 == 0o600
    lab.invite("two", "--server=127.0.0.1")
    lab.invite("three", "--server=127.0.0.1")
    lab.join("two")
    lab.join("two")  # on other ports, as if the first had been taken
    assert "one at a time" in lab.join("three", status=1)
    lab.start_etcd("two")
    lab.start("two")
    _voters(lab, 2)
    before = _files(lab.config_dir("two"))
    lab.join("two")
    assert _files(lab.config_dir("two")) == before
    assert {path.stat().st_mode & 0o077 for path in lab.directory.glob("config/**/*key.pem")} == {0}
    assert "existing" in (lab.config_dir("hub") / "etcd.yml").read_text()

    lab.cli("revoke", "two")
    _voters(lab, 1)
    assert "too few servers" in lab.cli("revoke", "hub", status=1)
    assert "has been revoked" in lab.join("two", status=1)
    lab.invite("two", "--server=127.0.0.1")
    assert "a server that was removed" in lab.join("two", status=1)
    assert "edit data_dir" in lab.join("two", "--data-dir", lab.directory / "other", status=2)


def test_init_leaves_other_data_ports_and_configs_alone(lab, monkeypatch):
    def refused(*options, status=1):
        said = lab.on("hub", "init", "--address=127.0.0.1", *lab._where("hub"), *options, status=status)
        assert not (lab.config_dir("hub") / "admin").exists()
        return said

    with socket.create_server(("127.0.0.1", 0)) as other:
        assert "choose another --client-port" in refused(f"--client-port={other.getsockname()[1]}")
    assert "without a port" in refused("--address=10.0.0.1:2379", status=2)
    assert "longer than the limit" in refused(f"--name={'n' * 41}", status=2)
    (data := lab.data_dir("hub") / "etcd" / "member").mkdir(parents=True)
    assert "another etcd's data" in refused() and data.exists()
    lab.config_dir("hub").mkdir(parents=True)
    (lab.config_dir("hub") / "config.toml").write_text('store = "etcd://127.0.0.1:1"')
    assert "another mesh" in refused()
    monkeypatch.setenv("PATH", "/nowhere")
    assert "apt install etcd-server" in refused()


def test_mistakes_in_an_invitation_or_a_name_change_nothing(lab, tmp_path):
    lab.init("hub")
    lab.apply(**{"web.old": {"command": ["true"], "env": {"KEY": "hunter2"}}})
    assert "web.old would become that user's" in lab.cli("invite", "web", "--user", "--out", tmp_path / "x", status=1)
    assert lab.doc().programs["web.old"].spec.env == {} and "hunter2" in lab.cli("export")
    assert "name of a member" in lab.cli("invite", "hub", "--user", "--out", tmp_path / "x", status=1)
    assert "cannot have a dot" in lab.cli("invite", "a.b", "--user", "--out", tmp_path / "x", status=2)
    (thesis := tmp_path / "thesis").write_text("words")
    assert "is not an invitation" in lab.cli("invite", "ana", "--out", thesis, status=2)
    assert thesis.read_text() == "words" and not (tmp_path / "x").exists()

    text = (path := lab.invite("ana", "--user")).read_text()
    clean = read_invitation(path)
    path.write_text("\ufeff" + text.replace("\n", " \r\n  "), newline="")
    assert read_invitation(path) == clean
    for broken, why in ((text.replace("MI", "M", 1), "damaged"), (text[:900], "not valid TOML"), ("", "not an invit")):
        path.write_text(broken)
        assert why in in_this_process("join", path, "--dir", tmp_path / "ana", status=2)
    path.write_text(text)
    assert "the member hub already" in in_this_process("join", path, "--dir", lab.config_dir("hub"), status=1)
    assert not (tmp_path / "ana").exists()


def test_a_second_member_does_not_take_the_units_of_the_first(lab, tmp_path, monkeypatch):
    lab.init("hub")
    monkeypatch.setattr(etcd_server.systemd, "units_dir", lambda user: tmp_path)
    (tmp_path / "meshctl-programs.service").write_text("ExecStop=-python -m meshctl agent stop --data-dir=/first\n")
    options = [each for each in lab._where("desk") if each != "--no-units"]
    assert "runs the member in /first" in in_this_process("join", lab.invite("desk"), *options, status=1)
    assert not lab.config_dir("desk").exists()


def test_a_new_invitation_leads_a_person_to_servers_that_they_did_not_know(lab):
    lab.init("hub")
    lab.add_person("ana")
    config = lab.config_dir("ana") / "config.toml"
    config.write_text(config.read_text().replace(lab.url, "etcds://127.0.0.1:1"))
    lab.add_person("ana")
    assert "no leader" in in_this_process("status", "--config", config)


@pytest.mark.skipif(os.geteuid() != 0, reason="--owned needs root")
def test_an_owned_machine_gets_the_terms_that_protect_its_owner(lab_apart):
    lab_apart.init("hub")
    lab_apart.add_member("desk", owned=True)
    agent = tomllib.loads((lab_apart.config_dir("desk") / "config.toml").read_text())["agent"]
    assert (agent["owned"], agent["on_owner"], agent["allow_user"]) == (True, "freeze", ["guest"])
    assert "/home" in agent["hide"]


def test_commands_use_the_admins_config_beside_a_members_and_the_agent_does_not(lab, tmp_path, monkeypatch):
    lab.init("hub")
    (tmp_path / "meshctl").symlink_to(lab.config_dir("hub"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.setattr("meshctl.cli.config.SYSTEM_FILE", tmp_path / "none" / "config.toml")
    monkeypatch.delenv("MESHCTL_CONFIG")
    in_this_process("invite", "desk", "--out", tmp_path / "desk")
    assert "admin" not in in_this_process("agent", "unit").replace(str(tmp_path), "")


def test_etcds_unit_is_sound(lab, monkeypatch):
    if not shutil.which("systemd-analyze"):
        pytest.skip("UNITS NOT TESTED: there is no `systemd-analyze` on PATH")
    lab.init("hub")
    monkeypatch.setattr(etcd_server.systemd, "install", lambda units, *_, **__: written.update(units))
    written = {}
    etcd_server.server_in(lab.config_dir("hub")).start()
    (unit := lab.directory / etcd_server.UNIT).write_text(written[etcd_server.UNIT])
    done = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True)
    assert (done.returncode, unit.name in done.stderr) == (0, False), done.stderr


def test_one_command_renews_every_certificate(lab):
    lab.init("hub")
    lab.add_member("desk")
    ana = lab.add_person("ana")
    lab.start("hub", "desk")
    certs = {path: path.read_text() for path in lab.directory.glob("config/**/*cert.pem")}
    keys = _files_named(lab, "*key.pem")
    lab.cli("renew")
    wait_for(lambda: [path.parent.name for path, old in certs.items() if path.read_text() == old] == ["ana"])
    ana.cli("renew")
    assert len(certs) == 6 and all(path.read_text() != old for path, old in certs.items())
    assert _files_named(lab, "*key.pem") == keys
    lab.kill_etcd("hub")
    lab.start_etcd("hub")
    wait_for(lab._answers)
    lab.signal("desk", 15)
    lab.start("desk")
    assert ana.status()["members"]["desk"]["up"]


def _files_named(lab, pattern):
    return {path: path.read_bytes() for path in lab.directory.glob(f"config/**/{pattern}")}


def _save(path, endpoint, *options):
    if not shutil.which("etcdctl"):
        pytest.skip("SNAPSHOTS NOT TESTED: there is no `etcdctl` on PATH")
    command = ["etcdctl", f"--endpoints={endpoint}", *options, "snapshot", "save", path]
    subprocess.run(command, check=True, capture_output=True)


def test_a_snapshot_brings_a_store_back_with_its_roles(lab):
    lab.init("hub")
    ana, admin, snapshot = lab.add_person("ana"), lab._settings, lab.directory / "snapshot"
    _save(
        snapshot, f"https://{admin.endpoints[0]}", f"--cacert={admin.ca}", f"--cert={admin.cert}", f"--key={admin.key}"
    )
    again = "init", *lab._where("hub"), "--snapshot", snapshot
    assert "is left alone" in lab.on("hub", *again, status=1)
    lab.kill_etcd("hub")
    shutil.rmtree(lab.data_dir("hub") / "etcd")
    for _ in range(2):
        lab.on("hub", *again)
    lab.start_etcd("hub")
    wait_for(lab._answers)
    assert "needs the admin role" in ana.cli("sched", "pause", status=1) and lab.invite("desk").exists()


def test_a_mesh_that_was_set_up_by_hand_gets_roles_while_its_programs_run(lab, own_etcd):
    with Mesh(own_etcd.url, lab.directory, "default") as old:
        old.apply()
        old.start("hub", "desk")
        old.apply(on="desk", db={"command": ["sleep", "600"], "env": {"KEY": "hunter2"}})
        pid = old.pid("db")
        findings = json.loads(old.cli("doctor", "--json"))["findings"]
        assert any("any member's key can run commands on every member" in each["text"] for each in findings)
        old.cli("sched", "pause")
        for name in ("hub", "desk"):
            old.signal(name, 15)
        _save(lab.directory / "snapshot", own_etcd.endpoints[0])
        own_etcd.kill()

        lab.init("hub", "--snapshot", lab.directory / "snapshot")
        lab.add_member("desk")
        lab.start("hub", "desk")
        lab.cli("sched", "resume")
        assert lab.pid("db") == pid and lab.doc().programs["db"].spec.env == {}
        lab.cli("move", "db", "hub", "--wait")
        assert b"KEY=hunter2" in Path(f"/proc/{lab.pid('db')}/environ").read_bytes()
        assert not lab.notes("recovered")
