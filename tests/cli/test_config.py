import os
import subprocess
import sys
from pathlib import Path

import pytest

from meshctl.agent.settings import AgentSettings
from meshctl.cli import config
from meshctl.cli.agent.options import _OPTIONS
from tests.support.mesh import Mesh


@pytest.fixture
def files(cli, tmp_path, monkeypatch):
    """The system's file and the user's."""
    system, user = tmp_path / "etc" / "config.toml", tmp_path / "home" / "meshctl" / "config.toml"
    for path in (system, user):
        path.parent.mkdir(parents=True)
    monkeypatch.setattr(config, "SYSTEM_FILE", system)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "home"))
    monkeypatch.delenv("MESHCTL_CONFIG")
    monkeypatch.delenv("MESHCTL_STORE")
    return system, user


@pytest.fixture
def started(cli, monkeypatch):
    def start(*options):
        calls = []
        monkeypatch.setattr("meshctl.agent.main.run_agent", lambda *arguments: calls.append(arguments))
        monkeypatch.setattr("meshctl.cli.agent.command._log_to_stderr", lambda: None)
        cli.ok("agent", *options)
        return calls[0]

    return start


def forbid(monkeypatch, forbidden):
    """Root may read any file."""
    real = Path.open

    def refusing(path, *arguments, **keywords):
        if path == forbidden:
            raise PermissionError(13, "Permission denied")
        return real(path, *arguments, **keywords)

    monkeypatch.setattr(Path, "open", refusing)


def test_each_layer_wins_key_by_key(cli, files, tmp_path, monkeypatch):
    def seen(*options):
        status = cli.json("status", *options)
        return status["store"], status["mesh"]

    url = f"sqlite://{tmp_path}/filed.db"
    files[0].write_text(f'store = "{url}"\nmesh = "system"')
    assert seen() == (url, "system")
    files[1].write_bytes('mesh = "user"\r\n'.encode("utf-16"))
    assert seen() == (url, "user")
    monkeypatch.setenv("MESHCTL_MESH", "variable")
    assert seen() == (url, "variable")
    assert seen("--mesh", "typed") == (url, "typed")


def test_a_named_file_replaces_the_usual_ones_and_an_empty_name_reads_none(cli, files, tmp_path, monkeypatch):
    files[0].write_text("broken")
    (tmp_path / "my file").write_text('mesh = "named"')
    monkeypatch.setenv("MESHCTL_CONFIG", str(tmp_path / "my file"))
    assert cli.json("status")["mesh"] == "named"
    assert cli.json("--config", "", "status")["mesh"] == "default"
    monkeypatch.setenv("MESHCTL_CONFIG", "")
    assert cli.json("status")["mesh"] == "default"
    said = f"meshctl: cannot read the config file {tmp_path}/none: No such file or directory\n"
    assert cli("status", "--config", tmp_path / "none") == (2, "", said)


def test_every_agent_option_is_a_key_and_paths_are_relative_to_the_file(files, started):
    etc, cpu = files[0].parent, min(os.sched_getaffinity(0))
    (etc / "secret").write_text("hunter2\n")
    text = f"""store = "etcd://127.0.0.1:1"\nuser = "u"\npassword-file = "secret"\n[agent]
        name = "n"\ndata_dir = "data"\nlisten = "127.0.0.1:1"\nadvertise = "h"\nlabel = {{ rack = 2, ssd = true }}
        cpus = [{cpu}]\nmem = "2 gib"\nwatts = 50\nowned = true\nowner_probe = "./probe 'a b'"\nallow_user = "root"
        metrics = "127.0.0.1:2"\non_owner = "freeze"\nhide = ["secret"]\ncontainers = "bin/podman --root /big"
        trust_checkpoints = true"""
    files[0].write_text(text)
    assert all(f"{key} = " in text for key in _OPTIONS)
    settings, store, _ = started()
    labels, probe = {"rack": "2", "ssd": "true"}, (f"{etc}/probe", "a b")
    rest = (True, probe, ("root",), "127.0.0.1:2", "freeze", (f"{etc}/secret",))
    rest += ((f"{etc}/bin/podman", "--root", "/big"), True)
    assert settings == AgentSettings("n", etc / "data", "127.0.0.1:1", "h", labels, (cpu,), 2 << 30, 50, *rest)
    assert store.password == "hunter2"
    settings, *_ = started("--no-owned", "--label", "a=b")
    assert (settings.owned, settings.labels, settings.name) == (False, {"a": "b"}, "n")


def test_a_password_in_the_environment_wins_and_credentials_stay_with_their_kind_of_store(files, started, monkeypatch):
    files[0].write_text('store = "etcd://127.0.0.1:1"\nuser = "u"\npassword_file = "missing"')
    assert started("--store", "sqlite:///unopened.db")[1].user is None
    monkeypatch.setenv("MESHCTL_PASSWORD", "hunter2")
    assert started("--store", "etcd://127.0.0.1:2")[1].password == "hunter2"


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('stor = "x"', "stor: unknown key (did you mean 'store'?)"),
        ("[agent]\nlabels = []", "agent.labels: unknown key (did you mean 'label'?)"),
        ("[agent]\nmem = 5", "agent.mem: "),
        ("[agent]\nlisten = 'x'", "agent.listen: 'x' is not HOST:PORT"),
        ("[agent]\nlabel = { a = [] }", "agent.label.a: expected text"),
        ("[agent]\ndata-dir = 'a'\ndata_dir = 'b'", "agent.data_dir: this key is given twice"),
        ("agent = 1", "agent: expected a table"),
        ("password = 'hunter2'", "password: put it in a file"),
        ("store = 'etcd://nowhere'", "'nowhere' is not a store endpoint"),
        ("store =", "not valid TOML"),
    ],
)
def test_errors_name_the_file_and_the_key(cli, files, text, said):
    files[1].write_text(text)
    ran = cli("agent", "unit")
    assert ran.status == 2 and f"{files[1]}: {said}" in ran.err and "hunter2" not in ran.err


def test_an_unreadable_file_matters_only_if_nothing_else_names_a_store(cli, files, tmp_path, monkeypatch):
    forbid(monkeypatch, files[0])
    ran = cli("status")
    assert ran.status == 2 and f"may not read {files[0]}" in ran.err
    files[1].write_text(f'store = "sqlite://{tmp_path}/own.db"')
    assert cli.json("status")["store"].endswith("own.db")


def test_an_owner_and_agent_stop_need_no_config(cli, files, tmp_path, monkeypatch):
    with Mesh(f"sqlite://{tmp_path}/store.db", tmp_path) as mesh:
        mesh.start("a")
        forbid(monkeypatch, files[0])
        files[1].write_text("broken")
        assert cli.ok("owner", "busy", "--mesh", mesh.name).startswith("a is its owner's")
        assert cli.ok("agent", "stop", "--data-dir", mesh.data_dir("a")).startswith("stopped")


def test_the_reader_is_not_loaded_without_a_file(store):
    code = "import sys; from meshctl.cli.main import run; run(['agent', 'unit']); sys.exit('tomllib' in sys.modules)"
    assert "[Unit]" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
