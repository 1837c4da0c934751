import re
import socket
import urllib.request

from prometheus_client.parser import text_string_to_metric_families

from meshctl.sched.commands import operators
from tests.support.mesh import wait_for

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def scrape(mesh, member):
    """By name, then by the values of the labels in order of their names."""
    url = re.search(r"serves metrics at (\S+)", (mesh.directory / f"{member}.log").read_text())[1]
    with DIRECT.open(url, timeout=30) as reply:
        samples = [each for family in text_string_to_metric_families(reply.read().decode()) for each in family.samples]
    return {(each.name, *(value for _, value in sorted(each.labels.items()))): each.value for each in samples}


def test_any_agent_speaks_for_the_mesh_and_says_when_it_cannot(own_etcd, mesh_on_own_etcd, counter):
    etcd, mesh = own_etcd, mesh_on_own_etcd
    mesh.apply(p=counter, huge={"command": ["true"], "gpus": 99})
    mesh.start("a", options=("--metrics", "127.0.0.1:0"))
    mesh.running("p")
    mesh.start("b", options=("--metrics", "127.0.0.1:0"))
    mesh.edit(operators.move, "p", "b", "request")
    mesh.running("p", on="b")
    mesh.edit(operators.owner_busy, "a", "claim")
    expected = {
        ("meshctl_member_up", "a"): 1,
        ("meshctl_member_busy", "a"): 1,
        ("meshctl_member_busy", "b"): 0,
        ("meshctl_instance_state", "0", "b", "p", "running"): 1,
        ("meshctl_instance_state", "0", "", "huge", "pending"): 1,
        ("meshctl_moves_total", "done"): 1,
        ("meshctl_moves_total", "failed"): 0,
        ("meshctl_move_gap_seconds_count",): 1,
    }
    for member, leads in (("a", True), ("b", False)):
        found = wait_for(lambda m=member: now if expected.items() <= (now := scrape(mesh, m)).items() else None)
        assert found["meshctl_leader",] == (found["meshctl_tick_seconds_count",] > 0) == leads
    etcd.kill()
    found = wait_for(lambda: None if (now := scrape(mesh, "a"))["meshctl_store_up",] else now)
    assert found["meshctl_moves_total", "done"] == 1 and ("meshctl_member_up", "a") not in found


def test_a_taken_port_is_named(mesh):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        said = mesh.run("agent", "--data-dir", mesh.data_dir("a"), "--metrics", address, status=2)
    assert f"--metrics: cannot listen on {address}" in said and not mesh.doc().members
