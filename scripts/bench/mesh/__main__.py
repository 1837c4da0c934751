"""Measures a live mesh on a real etcd. Exits 1 if a target is missed."""

from bench.findings import run_parts
from bench.mesh.cost import demo, idle
from bench.mesh.faults import fence, outage, takeover
from bench.mesh.proxy import proxy
from bench.mesh.roles import roles

run_parts(__doc__, [demo, takeover, idle, fence, outage, proxy, roles])
