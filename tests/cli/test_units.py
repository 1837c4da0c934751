import json
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest

from meshctl.cli.agent import systemd
from meshctl.runtime.keeper import cgroups
from tests.support.mesh import MESHCTL, QUIET_POLICY, wait_for

AWKWARD = """a b %i $HOME ${X} "q" 'r' \\n ; é"""
SYSTEMD = "/lib/systemd/systemd"


def write_units(text, directory):
    directory.mkdir(parents=True, exist_ok=True)
    _, *parts = re.split(r"^# (\S+\.service)\n", text, flags=re.MULTILINE)
    for name, unit in zip(parts[::2], parts[1::2], strict=True):
        (directory / name).write_text(unit)
    return sorted(directory.iterdir())


@pytest.mark.parametrize("options", [[], ["--owned"], ["--user-units", "--owned", "--unit-name", "two"]])
def test_systemd_has_nothing_to_say_of_the_units(cli, tmp_path, options):
    if not shutil.which("systemd-analyze"):
        pytest.skip("UNITS NOT CHECKED: there is no `systemd-analyze`")
    text = cli.ok("agent", "unit", "--data-dir", tmp_path / AWKWARD, "--label", f"k={AWKWARD}", *options)
    units = write_units(text, tmp_path / "units")
    command = ["systemd-analyze", "verify", *(["--user"] if "--user-units" in options else []), *units]
    done = subprocess.run(command, env=os.environ | {"XDG_RUNTIME_DIR": str(tmp_path)}, capture_output=True, text=True)
    assert len(units) == 3 and done.returncode == 0, done.stderr
    assert not any(unit.name in done.stdout + done.stderr for unit in units), done.stderr


def test_options_are_carried_but_never_a_password(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MESHCTL_STORE", "etcd://127.0.0.1:1")
    monkeypatch.setenv("MESHCTL_USER", "u")
    monkeypatch.setenv("MESHCTL_PASSWORD", "hunter2")
    ran = cli("agent", "unit")
    assert ran.status == 2 and "--password-file" in ran.err and "hunter2" not in ran.out + ran.err
    Path("secret").write_text("hunter2")
    Path("c.toml").write_text("agent = { name = 'n', owned = true, watts = 5 }")
    options = ["--password-file", "secret", "--config", "c.toml", "--data-dir", "d", "--no-owned", "--label", "c=d"]
    options += ["--on-owner", "evict"]
    text = cli.ok("agent", "--label", "a=b", "unit", *options)
    assert "hunter2" not in text
    assert shlex.split(re.search("ExecStart=.* --in-unit=\\S+(.*)", text)[1]) == [
        *(f"--config={tmp_path}/c.toml", f"--password-file={tmp_path}/secret", "--store=etcd://127.0.0.1:1"),
        *("--user=u", "--name=n", "--label=a=b", "--label=c=d", f"--data-dir={tmp_path}/d", "--no-owned"),
        "--on-owner=evict",
    ]


@pytest.mark.parametrize("options", [["--data-dir", "/a\nExecStart=/b"], ["--unit-name", "../x"], ["--mem", "lots"]])
def test_what_a_unit_cannot_hold_is_refused(cli, options):
    assert cli("agent", "unit", *options)[:2] == (2, "")


@pytest.mark.parametrize("second_kind", [[], ["--user-units"]])
def test_a_data_directory_has_one_set_of_units(cli, tmp_path, monkeypatch, second_kind):
    def install(name, directory, *options):
        return cli("agent", "unit", "--install", "--unit-name", name, "--data-dir", directory, *options)

    monkeypatch.setattr(systemd, "SYSTEM_UNITS", tmp_path / "system")
    monkeypatch.setattr(systemd, "_run", lambda *_: None)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    (tmp_path / "link").symlink_to(tmp_path)
    assert install("one", tmp_path / AWKWARD).status == install("one", tmp_path / AWKWARD, "--owned").status == 0
    ran = install("two", tmp_path / "link" / AWKWARD, *second_kind)
    assert ran.status == 2 and "one-programs.service" in ran.err and "--data-dir" in ran.err
    assert not [*tmp_path.glob("system/two*"), *tmp_path.glob("config/systemd/user/*")]
    assert install("two", tmp_path / "other", *second_kind).status == 0


@contextmanager
def own_systemd(home):
    """A user manager that sees only our units, our /run and a cgroup of ours. Yields it, and how to run a command."""
    parent = cgroups._own_cgroups().get(cgroups.UNIFIED, "")
    if not (os.path.exists(SYSTEMD) and os.geteuid() == 0 and os.access(parent, os.W_OK)):
        pytest.skip("UNITS NOT RUN: this needs systemd, root and cgroup v2")
    if subprocess.run(["unshare", "-Cm", "true"]).returncode:
        pytest.skip("UNITS NOT RUN: this needs namespaces")
    cgroup, units = tempfile.mkdtemp(prefix="meshctl-test-", dir=parent), home / "systemd" / "user"
    (units / "service.d").mkdir(parents=True)
    (units / "service.d" / "log.conf").write_text(f"[Service]\nStandardOutput=append:{home}/log")
    for name in ("default.target", "basic.target", "shutdown.target", "exit.target", "systemd-exit.service"):
        shutil.copy(f"/usr/lib/systemd/user/{name}", units)
    env = os.environ | {"XDG_RUNTIME_DIR": "/run/own", "XDG_CONFIG_HOME": str(home), "SYSTEMD_UNIT_PATH": str(units)}
    env.pop("DBUS_SESSION_BUS_ADDRESS", None)
    inside = f"""set -e; umount -Rl /sys/fs/cgroup; mount -t cgroup2 none /sys/fs/cgroup; mount -t tmpfs none /run
        mkdir -p /run/systemd/system /run/own; exec {SYSTEMD} --user"""
    start = ["sh", "-c", 'echo $$ > "$0/cgroup.procs" && exec unshare -Cm sh -c "$1"', cgroup, inside]
    # The manager would hand its environment on, and a unit must not need ours.
    manager = subprocess.Popen(start, env={k: v for k, v in env.items() if not k.startswith("MESHCTL_")})

    def run(*command):
        entered = ["nsenter", "-m", "-C", "-t", str(manager.pid), *map(str, command)]
        return subprocess.run(entered, env=env, check=True, stdout=subprocess.PIPE, text=True, timeout=60).stdout

    try:
        wait_for(lambda: os.path.exists(f"/proc/{manager.pid}/root/run/own/systemd/private") or manager.poll())
        assert manager.poll() is None
        yield manager, run
    finally:
        cgroups.write(f"{cgroup}/cgroup.kill", "1")
        manager.wait()
        print(*(log.read_text() for log in home.glob("log")))
        wait_for(lambda: cgroups.remove({"": cgroup}) or not os.path.exists(cgroup))


def test_under_systemd_programs_outlive_the_agent_and_stop_before_it(cli, store, tmp_path):
    def pid():
        return cli.json("status")["programs"]["p"]["instances"][0]["pid"]

    def agent():
        return int(run("systemctl", "--user", "show", "--value", "-p", "MainPID", "meshctl-agent"))

    def joined(other_than):
        return agent() not in (0, other_than) and cli.json("status")["leader"]

    last = tmp_path / "last.json"
    at_exit = f"{shlex.join([*MESHCTL, 'status', '--json', '--config=', '--store', store])} > {last}; exit"
    program = {"command": ["sh", "-c", 'trap "$0" TERM; sleep 600 & wait', at_exit], "ready": {"command": ["true"]}}
    cli.apply(json.dumps({"policy": QUIET_POLICY, "programs": {"p": program}}))
    with own_systemd(tmp_path / "home") as (manager, run):
        options = ["--name", "a", "--data-dir", tmp_path / AWKWARD, "--label", f"k={AWKWARD}"]
        run(*MESHCTL, "agent", "unit", "--user-units", "--install", *options)
        cli.ok("wait", "p", "--timeout", "40s")
        member, first, before = cli.json("status")["members"]["a"], pid(), agent()
        assert (member["labels"]["k"], member["data_dir"]) == (AWKWARD, str(tmp_path / AWKWARD))
        assert member["containment"] == "cgroup2"
        assert re.search(r"/meshctl-programs.service/meshctl-[^/]*$", Path(f"/proc/{first}/cgroup").read_text())

        run("systemctl", "--user", "restart", "meshctl-agent")
        wait_for(lambda: joined(before))
        assert pid() == first and psutil.pid_exists(first) and not last.exists()

        run("systemctl", "--user", "exit")
        assert manager.wait(60) == 0
        assert json.loads(last.read_text())["members"]["a"]["up"] and not psutil.pid_exists(first)
