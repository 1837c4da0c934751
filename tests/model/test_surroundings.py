"""`state_path` and `image`, as they are written."""

import pytest

from meshctl.model.errors import BadInput
from meshctl.model.meshfile import MeshFile, parse_program, warnings
from meshctl.model.writer import program_table

DIGEST = "sha256:" + "0123456789abcdef" * 4


def doubts(**keys):
    return " ".join(warnings(MeshFile(programs={"p": parse_program("p", keys)})))


@pytest.mark.parametrize("written", ["/srv/my app", " /srv/my app/ ", "//srv/./my app"])
def test_a_state_path_has_one_spelling(written):
    assert parse_program("p", {"command": "x", "state_path": written}).state_path == "/srv/my app"


@pytest.mark.parametrize(
    "name", ["redis", "redis:7.2-alpine", "Reg.example:5000/a/b_c:v1", f"a/b@{DIGEST}", f"[::1]:5000/a:1@{DIGEST}"]
)
def test_an_image_needs_no_command_and_reads_back(name):
    spec = parse_program("p", {"image": f"docker://{name}"})
    assert program_table(spec) == {"image": name} and spec.fixed_state_path == "/state"


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("state_path", "srv/app", "must start with '/'"),
        ("state_path", "~/app", "must start with '/'"),
        ("state_path", "/srv/../etc", "no '..'"),
        ("state_path", "/srv/${MESH_MEMBER}", "the same on every member"),
        ("state_path", "/data:ro", "cannot contain ':'"),
        ("state_path", "/", "is the system's"),
        ("state_path", "/etc/", "is the system's"),
        ("state_path", "/proc/1", "is the system's"),
        ("image", "--privileged", "expected a name"),
        ("image", "redis --privileged", "expected a name"),
        ("image", "Redis", "expected a name"),
        ("image", "a" * 600, "expected a name"),
        ("image", "https://reg.example/a", "expected a name"),
        ("image", "docker-archive:/root/x.tar", "podman load"),
        ("image", "dir:private", "podman load"),
        ("image", "", "is empty"),
    ],
)
def test_a_mistake_is_named(key, value, cause):
    with pytest.raises(BadInput, match=cause):
        parse_program("p", {"command": "x", key: value})


@pytest.mark.parametrize(
    "command",
    [
        "podman run x",
        "/usr/bin/docker container run x",
        "sudo podman --root /r run x",
        ["sh", "-c", "cd /; docker run x"],
    ],
)
def test_a_bare_container_is_warned_of(command):
    assert "use the key `image`" in doubts(command=command)


@pytest.mark.parametrize("command", ["podman ps", "my-docker run", ["sh", "-c", "docker ps; cargo run"], "docker runs"])
def test_other_commands_are_not(command):
    assert not doubts(command=command)


def test_a_working_directory_in_the_state_path_moves():
    assert not doubts(command="x", state_path="/srv/app", cwd="/srv/app/work")
    assert "stays behind" in doubts(command="x", state_path="/srv/app", cwd="/srv/apple")
