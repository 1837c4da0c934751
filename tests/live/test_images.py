"""Containers, between machines that each have a podman of their own."""

import pytest

from tests.support.folders import names_in, write
from tests.support.mesh import wait_for
from tests.support.podman import Podman, require_podman

COUNT = """
trap '' TERM
set -- $(tail -n 1 counts) 0
while :; do set -- $(($1 + 1)); echo "$1 $MESH_EPOCH $(cat /version) $(id -u)" >> counts; sleep 0.02; done
"""
STEPPED = ["sh", "-c", 'set -- $(tail -n 1 counts); test "$2" = "$MESH_EPOCH"']


@pytest.fixture
def podmans(mesh):
    require_podman()
    with Podman() as a, Podman() as b:
        for name, podman, uid in (("a", a, 2001), ("b", b, 2002)):
            mesh.add_machine(name, accounts={"guest": uid})
            mesh.start(name, options=podman.options)
        yield {"a": a, "b": b}
        mesh.stop_members()  # before their storage goes


def counter(registry, version="1", tag="latest", **keys):
    image = registry.push(tag, {"/version": version}, Cmd=["sh", "-c", COUNT])
    return {"image": image, "ready": {"command": STEPPED}, "stop_timeout": "200ms", **keys}


def steps(mesh, member):
    return [line.split() for line in (mesh.state_dir(member, "box") / "counts").read_text().split("\n")[:-1]]


def test_a_container_moves_with_its_state_its_user_and_its_very_image(mesh, podmans, registry):
    mesh.apply(on="a", box=counter(registry, user="guest"))
    mesh.running("box")
    counter(registry, version="2")
    for target in "bab":
        mesh.cli("move", "box", target, "--wait")
    pid = mesh.pid("box")
    mesh.signal("b", 9)
    mesh.start("b", options=podmans["b"].options)
    assert mesh.pid("box") == pid
    mesh.cli("stop", "box")
    mesh.until(lambda doc: not doc.instances["box:0"].active)
    counts, _, versions, uids = zip(*steps(mesh, "b"), strict=True)
    assert list(map(int, counts)) == list(range(1, len(counts) + 1))
    assert (set(versions), set(uids)) == ({"1"}, {"2001", "2002"})
    assert podmans["a"].containers() == podmans["b"].containers() == []
    assert "nothing to change" in mesh.run("apply", "-", stdin=mesh.run("export"))


def test_a_failed_pull_stops_nothing_and_a_slow_one_is_progress(mesh, podmans, registry):
    mesh.apply(on="a", box=counter(registry))
    pid, registry.open = mesh.pid("box"), False
    assert "box cannot run on b: cannot pull 127.0.0.1:" in mesh.cli("move", "box", "b", "--wait", status=1)
    assert mesh.pid("box") == pid
    registry.open, registry.bytes_per_s = True, 100_000  # about 15 s
    mesh.cli("sched", "set", "move_timeout=8s")
    mesh.cli("move", "box", "b", "--wait")


def test_it_runs_on_until_its_member_has_the_new_image(mesh, podmans, registry):
    def reason():
        return mesh.status()["programs"]["box"]["instances"][0]["reason"] or ""

    mesh.apply(on="a", box=(spec := counter(registry)))
    pid = mesh.pid("box")
    mesh.apply(box=spec | {"image": f"{spec['image']}-misspelt"})
    wait_for(lambda: "cannot pull" in reason())
    assert mesh.pid("box") == pid
    mesh.apply(box=spec | {"image": registry.push("volume", Volumes={"/data": {}})})
    wait_for(lambda: "keeps data in /data" in reason() and "set state_path" in reason())
    assert mesh.pid("box") == pid
    mesh.apply(box=counter(registry, version="2", tag="next"))
    wait_for(lambda: steps(mesh, "a")[-1][2] == "2")


def test_a_member_without_podman_or_the_user_is_ruled_out(mesh, podman, registry):
    mesh.start("a", options=["--containers", "/nowhere/podman"])
    mesh.start("b", options=[*podman.options, "--allow-user", "nobody"])
    mesh.cli("run", "box", "--image", registry.push(Cmd=["id", "-u"]))
    why = "a: cannot run an image (/nowhere/podman: No such file or directory); b: its user is not in --allow-user"
    wait_for(lambda: why in mesh.status()["programs"]["box"]["why"])
    assert "a: ruled out for programs with image" in mesh.cli("doctor", "--json")
    mesh.cli("run", "guest", "--image", registry.push(Cmd=["id", "-u"]), "--user", "nobody", "--wait")
    assert mesh.run("logs", "guest") == "65534\n"


def test_a_container_runs_among_its_files_whatever_the_images_directory_and_user(mesh, podmans, registry, tmp_path):
    image = registry.push("tool", {"/version": "1"}, WorkingDir="/bin", User="2005")
    project = write(tmp_path / "project", job="cat /version >> data", data="given ")
    mesh.cli("run", "j", "--image", image, "--dir", project, "--out", tmp_path / "out", "--", "sh", "job")
    assert names_in(tmp_path / "out") == ["data"] and (tmp_path / "out" / "data").read_text() == "given 1"
