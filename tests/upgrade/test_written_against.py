"""Scripts that were written against 0.1.0, and the units that it installed, work with this version."""

import json
import re
import secrets
import shlex
import subprocess
import tomllib
from pkgutil import resolve_name

from tests.support.mesh import Mesh
from tests.support.releases import ROOT
from tests.upgrade import surface


def breaks(was, now):
    for what, old in was.items():
        if what not in now:
            yield f"{what} is gone"
        elif [name for name, _ in now[what][: len(old)]] != [name for name, _ in old]:
            yield f"{what} has {now[what]}, and had {old}"
    for what, new in now.items():
        if what.partition("(")[0] in was:
            required = {name for name, optional in was.get(what, ()) if not optional}
            yield from (f"{what} requires {name}" for name, optional in new if not optional and name not in required)


def test_the_clients_types_keep_their_paths_and_their_fields_in_order(old_python):
    promised = json.loads(old_python(surface.__file__))
    far = {"meshctl.client.values:GpuStatus", "meshctl.sched.explain:Scores", "meshctl.client.waiting:Goal"}
    assert far < promised.keys()
    assert [f"{path}: {each}" for path, was in promised.items() for each in breaks(was, surface.describe(path))] == []


def test_the_entry_point_is_where_an_installed_script_looks(release):
    old, new = (tomllib.loads((each / "pyproject.toml").read_text())["project"]["scripts"] for each in (release, ROOT))
    assert old.items() <= new.items() and all(callable(resolve_name(each)) for each in old.values())


def test_installed_units_start_and_stop_a_member(old_python, tmp_path):
    """There is no systemd here, so the agent is run again without the option that needs it."""
    unit = f"meshctl-test-{secrets.token_hex(4)}"
    with Mesh(f"sqlite://{tmp_path}/store.db", tmp_path) as mesh:
        options = ["--store", mesh.url, "--mesh", mesh.name, "--name", "a", "--data-dir", mesh.data_dir("a")]
        options += ["--listen", "127.0.0.1:0", "--advertise", "127.0.0.1", "--metrics", "127.0.0.1:0"]
        options += ["--label", "k=v w", "--mem", "1GiB", "--watts", "90", "--no-owned", "--allow-user", "nobody"]
        units = old_python("-m", "meshctl", "agent", "unit", "--unit-name", unit, *options)
        (start,) = map(shlex.split, re.findall(r"^ExecStart=(.* meshctl .*)", units, re.MULTILINE))
        (stop,) = map(shlex.split, set(re.findall(r"^ExecStop=-(.*)", units, re.MULTILINE)))

        outside = subprocess.run(start, capture_output=True, text=True, timeout=90)
        assert f"--in-unit: {unit}-programs.service is not running" in outside.stderr
        agent = mesh.agents["a"] = subprocess.Popen([word for word in start if not word.startswith("--in-unit=")])
        member = mesh.until(lambda doc: doc.is_up("a") or agent.poll() is not None).members["a"]
        assert (member.labels["k"], member.mem, member.watts) == ("v w", 1 << 30, 90)
        subprocess.run(stop, check=True, timeout=90)
        assert agent.wait(40) == 0 and not mesh.doc().is_up("a")
