"""The pressure that a member reports, with a real quota."""

import pytest


def test_a_guest_at_its_cpu_limit_raises_no_pressure(mesh):
    mesh.start("a")
    doc = mesh.doc()
    if doc.loads["a"].psi_cpu is None or any("cpu_limit" in gap for gap in doc.members["a"].unenforced):
        pytest.skip("THROTTLING NOT TESTED: this needs CPU pressure and a cpu cgroup")
    mesh.apply(spin={"command": ["sh", "-c", "while :; do :; done"], "cpu_limit": 0.02})
    mesh.until(lambda doc: (use := doc.loads["a"].use.get("spin:0")) and use.cpu and doc.loads["a"].psi_cpu < 0.1)
