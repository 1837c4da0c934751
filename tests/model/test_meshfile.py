import json
import tomllib

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meshctl.model.errors import BadInput
from meshctl.model.meshfile import MeshFile, parse_mesh_file, parse_program, warnings
from meshctl.model.program_input import PROGRAM_CHECKS
from meshctl.model.spec import Ready, Spec

CACHE = """
[policy]
hold = "20s"

[programs.cache]
command = ["redis-server", "--port", "${MESH_PORT_MAIN}", "--dir", "${MESH_STATE_DIR}"]
cpu = 0.5
mem = "256MiB"
ports = { main = "auto", admin = 6401 }
ready = { tcp = "main" }
watts = { default = 5, big = 20 }
"""


def read(keys):
    command = "" if "command" in keys else 'command = "x"'
    return parse_mesh_file(f"[programs.p]\n{command}\n{keys}".encode(), "m.toml")


def test_toml_and_json_read_alike():
    cache = Spec(
        command=("redis-server", "--port", "${MESH_PORT_MAIN}", "--dir", "${MESH_STATE_DIR}"),
        cpu=0.5,
        mem=2**28,
        ports={"main": "auto", "admin": 6401},
        ready=Ready(tcp="main"),
        watts={"default": 5, "big": 20},
    )
    for text in (CACHE, json.dumps(tomllib.loads(CACHE))):
        mesh_file = parse_mesh_file(text.encode(), "-")
        assert mesh_file == MeshFile(policy={"hold": 20}, programs={"cache": cache})
        assert warnings(mesh_file) == []


def test_every_field_of_a_spec_can_be_written():
    assert set(PROGRAM_CHECKS) == set(Spec.__struct_fields__)


def test_a_scenario_needs_no_command():
    assert parse_program("p", {}, need_command=False) == Spec()


@pytest.mark.parametrize(
    ("keys", "fields"),
    [
        ('migrate = "Stateless"', {"migrate": "stateless", "on_loss": "replace", "exclusive": False}),
        ('migrate = "stateless"\nexclusive = true', {"fenced": True}),
        ('migrate = "stateless"\non_loss = "wait"', {"on_loss": "wait"}),
        ('migrate = "stateless"\nlockstep = true\ngroup_size = 3', {"exclusive": True, "replicas": 3}),
        ('cpu_limit = 2\nmem_limit = "1G"', {"cpu": 2, "mem": 2**30}),
        ("cpu_limit = 2\ncpu = 0", {"cpu": 0}),
        ("""command = 'sh -c "a | b" c\\ d'""", {"command": ("sh", "-c", "a | b", "c d")}),
        ("command = '''run \\\n  --fast'''", {"command": ("run", "--fast")}),
        ('command = ["sleep", 5]\nenv = { N = 4 }', {"command": ("sleep", "5"), "env": {"N": "4"}}),
        ('ports = { web-ui = "auto" }\nenv = { P = "${MESH_PORT_WEB_UI}" }', {"ports": {"web-ui": "auto"}}),
        ('stop_signal = "int"', {"stop_signal": "SIGINT"}),
        ("stop_signal = 9", {"stop_signal": "SIGKILL"}),
        ('pin = "a"\nrequire = ["zone = lab 2"]', {"pin": ("a",), "require": ("zone=lab 2",)}),
        ('replicas = "ALL"\nrebalance = "No"\npriority = -1', {"replicas": "all", "rebalance": False, "priority": -1}),
        ('unhealthy_after = "off"\nstop_scope = "Main"', {"unhealthy_after": None, "stop_scope": "main"}),
        ('ready.tcp = "80"', {"ready": Ready(tcp=80)}),
    ],
)
def test_what_is_written_and_what_it_implies(keys, fields):
    spec = read(keys).programs["p"]
    assert {field: getattr(spec, field) for field in fields} == fields


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ("# no command", "command: this key is required"),
        ("replica = 2", "replica: unknown key (did you mean 'replicas'?)"),
        ('"\\u001b[2J" = 2', "'\\x1b[2J': unknown key"),
        (
            'migrate = "statless"',
            "migrate: expected one of 'state', 'stateless', 'never', 'memory', not 'statless' (did you",
        ),
        ("command = []", "command: names nothing to run"),
        ('command = "a > log"', "command: no shell runs this"),
        ('command = "a \'b"', "command: cannot be split into arguments: no closing quotation"),
        ('command = ["a", "\\u0000"]', "command[1]: contains a NUL byte"),
        ('command = ["a", 1.10]', "command[1]: expected text"),
        ('command = "${MESH_STATEDIR}/a"', "command: unknown variable 'MESH_STATEDIR' (did you mean 'MESH_STATE_DIR'"),
        ('command = "a ${MESH_STATE_DIR/db"', "command: '${MESH_' needs a closing brace"),
        ('env.A = "${MESH_RANK}"', "env.A: unknown variable 'MESH_RANK'; only a lockstep program gets it"),
        ('env.MESH_EPOCH = "1"', "env.MESH_EPOCH: the mesh sets this variable itself"),
        ("cpu = nan", "cpu: expected a finite number"),
        ("cpu = -1", "cpu: -1 is negative"),
        ("cpu = true", "cpu: expected a number"),
        ("mem = 512", "mem: 512 has no unit"),
        ("cpu = 2\ncpu_limit = 1", "cpu_limit: 1 is below the reservation"),
        ('mem = "2G"\nmem_limit = "1G"', "mem_limit: 1 GiB is below the reservation"),
        ("bind_cpus = true", "bind_cpus: needs cpu"),
        ('cwd = "data"', "cwd: 'data' must start with '/'"),
        ('replicas = 2\npin = ["a"]', "pin: 2 replicas need a member each, but this names 1"),
        ('replicas = "all"\npin = ["a"]', "pin: contradicts"),
        ('pin = ["a", "a"]', "pin: 'a' is given twice"),
        ('pin = ["a"]\nforbid = ["name=a"]', "pin: require or forbid rules out 'a'"),
        ('colocate_with = "p"', "colocate_with: names the program itself"),
        ('feeds = ["p"]', "feeds: names the program itself"),
        ('colocate_with = "q"\napart_from = ["q"]', "apart_from: 'q' is also its colocate_with"),
        ('require = ["gpu"]', 'require[0]: expected "label=value"'),
        ('require = ["a=1", "a=2"]', "require: no member can have both"),
        ('require = ["a=1"]\nforbid = ["a=1"]', "require: 'a=1' is also in forbid"),
        ("ports = { a = 70000 }", "ports.a: 70000 is above the most, 65535"),
        ("ports = { a = 80, b = 80 }", "ports: 80 is given twice"),
        ("ports = { a = 80, A = 81 }", "ports: 'MESH_PORT_A' is given twice"),
        ('ports.main = 80\nready.tcp = "mian"', "ready.tcp: 'mian' is neither a number nor a name in ports (did you"),
        ("ready = {}", "ready: needs exactly one"),
        ('ready.http = "localhost:80"', "ready.http: expected a URL"),
        ('stop_signal = "SIGTREM"', "stop_signal: 'SIGTREM' is not a signal (did you mean 'SIGTERM'?)"),
        ('stop_signal = "STOP"', "stop_signal: SIGSTOP pauses"),
        ("lockstep = true", "group_size: a lockstep program needs this key"),
        ("lockstep = true\ngroup_size = 33", "group_size: 33"),
        ('lockstep = true\ngroup_size = 2\ncan_move = ["true"]', "can_move: a rank never moves by itself"),
        ('lockstep = true\ngroup_size = 2\nenv.RANK = "0"', "env.RANK: the mesh sets this variable itself"),
        ("group_size = 2", "group_size: only a group has a size"),
        ("lockstep = true\ngroup_size = 2\nreplicas = 3", "replicas: 3 differs from group_size, 2"),
        ("lockstep = true\ngroup_size = 2\nexclusive = false", "exclusive: a lockstep program is always exclusive"),
        ('lockstep = true\ngroup_size = 2\ncolocate_with = "q"', "colocate_with: a lockstep program cannot follow"),
    ],
)
def test_an_error_has_file_key_path_and_cause(keys, message):
    with pytest.raises(BadInput) as caught:
        read(keys)
    assert str(caught.value).startswith(f"m.toml: programs.p.{message}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[program.p]", "program: unknown key (did you mean 'programs'?)"),
        ("[[programs]]", "programs: expected a table"),
        ('[programs."../p"]', "programs: the program name '../p' contains '..'"),
        ('{"programs": {"p": {"command": ["\\ud800"]}}}', "programs.p.command[0]: is not valid Unicode"),
        pytest.param(f'programs.p.command = ["{"x" * 17000}"]', "over the limit of 16 KiB", id="large"),
    ],
)
def test_errors_above_a_programs_keys(text, message):
    with pytest.raises(BadInput, match=r"^m\.toml: ") as caught:
        parse_mesh_file(text.encode(), "m.toml")
    assert message in str(caught.value)


@pytest.mark.parametrize("keys", ['env = "A=hunter2"', 'env = ["A=hunter2"]', 'env.A = "hunter2\\u0000"'])
def test_errors_do_not_show_env_values(keys):
    with pytest.raises(BadInput) as caught:
        read(keys)
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize(
    ("keys", "warned"),
    [
        ('cwd = "/srv"', ["cwd"]),
        ('cwd = "${MESH_STATE_DIR}/../x"', ["cwd"]),
        ('cwd = "${MESH_STATE_DIR}/x"', []),
        ('command = ["sleep 5"]', ["command"]),
        ('command = "sleep\xa05"', ["command"]),
        ('command = "a --dir=$MESH_STATE_DIR"', ["command"]),
        ('command = ["sh", "-c", "cd $MESH_STATE_DIR"]', []),
        ('on_loss = "replace"', ["on_loss"]),
        ('colocate_with = "q"\npin = ["a"]', ["pin"]),
        ("max_restarts = 1", ["max_restarts"]),
    ],
)
def test_warnings(keys, warned):
    assert [warning.split(":")[0] for warning in warnings(read(keys))] == [f"programs.p.{key}" for key in warned]


def test_an_empty_file_is_warned_of():
    assert warnings(parse_mesh_file(b"", "-")) == ["the file names no program and no policy"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.sampled_from(["1G", "a=b", "all", 2]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["tcp", "http", "a"]), inner),
    max_leaves=3,
)


@settings(max_examples=150)
@given(VALUES)
def test_any_value_gives_a_storable_spec_or_a_printable_error(value):
    for key in PROGRAM_CHECKS:
        try:
            spec = parse_program("p", {key: value}, need_command=False)
        except BadInput as error:
            assert str(error).startswith("programs.p.") and str(error).isprintable()
        else:
            assert msgspec.msgpack.decode(msgspec.msgpack.encode(spec), type=Spec) == spec


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ('unhealthy_after = "5s"', "unhealthy_after: needs ready"),
        ("unhealthy_after = 5\nready.tcp = 80\nlockstep = true\ngroup_size = 2", "unhealthy_after: a rank is never"),
        ("ports.http = 80\npublish.htp = 81", "publish.htp: is not a name in ports.*http"),
        ("ports.http = 80\npublish.http = 80", "publish.http: every member listens on 80, so the program cannot"),
        ('ports.http = 80\npublish.http = "auto"', "publish.http: expected"),
        ('env_file = ".env"', "env_file: '.env' must start with '/'"),
    ],
)
def test_a_key_that_could_not_be_honoured_is_refused(keys, cause):
    with pytest.raises(BadInput, match=cause):
        read(keys)
