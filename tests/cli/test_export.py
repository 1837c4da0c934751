import json

import pytest
import tomli_w
from hypothesis import given, settings
from hypothesis import strategies as st

from meshctl.model.meshfile import parse_mesh_file, parse_program
from meshctl.model.writer import program_table
from tests.support.seeding import member, seed

FILE = """
[policy]
hold = "1h30m"
tick = 0.01234
compact = "off"
copy_rate = "50MB/s"

[programs."näme.with-dots"]
command = ["sh", "-c", "echo '\\u001b[31m\\u009b\\u202e\\t\\r\\n' \\\\ \\""]
env = { TOKEN = "sécret" }
mem = "123B"
mem_limit = "2GB"
cpu = 0
cpu_limit = 1.5
ports = { main = "auto", admin = 81 }
ready = { tcp = "main" }
watts = { arm = 5, default = 20.5 }
stop_scope = "main"
publish = { main = 8080 }
unhealthy_after = 90
env_file = "/etc/${MESH_PROGRAM}.env"

[programs.stateless]
command = "true"
migrate = "stateless"
on_loss = "wait"
exclusive = true
replicas = "all"

[programs.gang]
command = "true"
lockstep = true
group_size = 3
migrate = "stateless"
"""


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_an_export_applies_with_no_change_and_cannot_drive_a_terminal(cli, options):
    cli.apply(FILE + '[programs.gone]\ncommand = "true"')
    cli.ok("rm", "gone")
    cli.ok("stop", "gang")
    text = cli.ok("export", *options)
    assert cli.apply(text) == "nothing to change\n"
    assert parse_mesh_file(text.encode(), "") == parse_mesh_file(FILE.encode(), "")
    assert text.replace("\n", "").isprintable()


def test_an_export_says_only_what_is_not_a_default(cli):
    cli.apply('programs.p = { command = "true", mem_limit = "1536MiB", stop_timeout = 90 }')
    expected = {"command": ["true"], "mem_limit": "1536MiB", "stop_timeout": "1m30s"}
    assert json.loads(cli.ok("export", "--json")) == {"policy": {}, "programs": {"p": expected}}


def test_pin_refuses_what_a_file_could_not_say(cli, store):
    cli.apply('programs.p = { command = "true", replicas = "all" }')
    seed(store, *member("a"))
    ran = cli("pin", "p", "a")
    assert ran.status == 2 and 'contradicts replicas = "all"' in ran.err


@settings(max_examples=60)
@given(st.integers(0, 2**60), st.floats(0.001, 1e9), st.floats(0, 1e6))
def test_quantities_read_back_exactly(size, seconds, cores):
    spec = parse_program("p", {"command": "true", "mem": f"{size}B", "stop_timeout": seconds, "cpu": cores})
    text = tomli_w.dumps({"programs": {"p": program_table(spec)}})
    assert parse_mesh_file(text.encode(), "").programs == {"p": spec}
