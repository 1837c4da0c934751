import subprocess
import sys

import pytest

from meshctl.model.errors import BadInput
from meshctl.store.settings import StoreSettings, default_url


@pytest.mark.parametrize(
    ("url", "options", "endpoints"),
    [
        ("etcd://localhost:2379,127.0.0.2:1,[::1]:2379", {}, ["localhost:2379", "127.0.0.2:1", "[::1]:2379"]),
        ("etcd://a.example:2379/", {"insecure": True}, ["a.example:2379"]),
        ("etcds://a:1, [2001:db8::1]:2,a:1", {}, ["a:1", "[2001:db8::1]:2"]),
    ],
)
def test_endpoints(url, options, endpoints):
    assert StoreSettings(url, **options).endpoints == endpoints


@pytest.mark.parametrize(
    ("url", "options", "cause"),
    [
        ("localhost:2379", {}, "is not a store"),
        ("http://localhost:2379", {}, "is not a store"),
        ("sqlite://relative.db", {}, "absolute path"),
        ("sqlite:///directory/", {}, "name a file"),
        ("sqlite:///a.db", {"user": "me", "password": "secret"}, "are for etcd"),
        ("etcd://", {}, "HOST:PORT"),
        ("etcd://localhost", {}, "HOST:PORT"),
        ("etcd://localhost:65536", {}, "HOST:PORT"),
        ("etcd://::1:2379", {}, "HOST:PORT"),
        ("etcd://[1:2]:2379", {}, "HOST:PORT"),
        ("etcd://localhost:1,192.0.2.1:2", {}, "192.0.2.1 in plaintext"),
        ("etcd://127.0.0.1.example:1", {}, "plaintext"),
        ("etcd://me:secret@localhost:1", {}, "cannot hold a user"),
        ("etcd://localhost:1", {"password": "secret"}, "go together"),
        ("etcd://localhost:1", {"ca": __file__}, "use etcds://"),
        ("etcds://localhost:1", {"cert": __file__}, "go together"),
        ("etcds://localhost:1", {"ca": "/absent/ca.pem"}, "CA /absent/ca.pem: No such file"),
    ],
)
def test_bad_settings_name_their_cause_and_no_secret(url, options, cause):
    with pytest.raises(BadInput, match=cause) as caught:
        StoreSettings(url, **options)
    assert "secret" not in str(caught.value)


def test_the_password_is_never_shown():
    assert "secret" not in repr(StoreSettings("etcd://localhost:1", user="me", password="secret"))


@pytest.mark.parametrize(("state", "directory"), [("/state", "/state"), ("relative", "/home/me/.local/state")])
def test_the_default_store_is_in_the_state_directory(monkeypatch, state, directory):
    monkeypatch.setenv("HOME", "/home/me")
    monkeypatch.setenv("XDG_STATE_HOME", state)
    assert default_url() == f"sqlite://{directory}/meshctl/store.db"


def test_only_etcd_loads_grpc():
    code = "import sys, meshctl.store.connect, meshctl.store.sqlite.backend; sys.exit('grpc' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], timeout=60).returncode == 0
