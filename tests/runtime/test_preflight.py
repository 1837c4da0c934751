import socket

import pytest

from meshctl.model.process import Launch
from meshctl.runtime.preflight import why_cannot_run

STATE = "/not/yet/here"


def launch(command, cwd=STATE, user=None, **env):
    env |= {"MESH_STATE_DIR": STATE}
    return Launch("p:0", "l", 1, 1, command=(command,), env=env, cwd=cwd, user=user)


@pytest.mark.parametrize(
    ("wanted", "why"),
    [
        (launch("sh"), None),
        (launch("./run"), None),
        (launch(f"{STATE}/run", cwd="/"), None),
        (launch("run", PATH=f"{STATE}/bin"), None),
        (launch("bin/sh", cwd="/"), None),
        (launch("sh", PATH="/no/such"), "'sh' is not on the PATH (/no/such)"),
        (launch("/etc/passwd"), "'/etc/passwd' is not an executable file"),
        (launch("./run", cwd="/"), "'./run' is not an executable file"),
        (launch("sh", cwd="/no/such"), "the working directory '/no/such' does not exist"),
        (launch("sh", user="no-such"), "there is no user 'no-such'"),
    ],
)
def test_it_names_what_is_missing(wanted, why):
    assert why_cannot_run(wanted, []) == why


def test_only_root_can_become_another_user(monkeypatch):
    monkeypatch.setattr("os.geteuid", lambda: 1234)
    assert why_cannot_run(launch("sh", user="root"), []) == "the agent is not root, so it cannot run programs as 'root'"


def test_a_port_is_taken_by_a_listener_but_not_by_its_closed_connections():
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        assert why_cannot_run(launch("sh"), [port]) == f"port {port} is taken"
        with socket.create_connection(("127.0.0.1", port)):
            server.accept()[0].close()
    assert why_cannot_run(launch("sh"), [port]) is None
