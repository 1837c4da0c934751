"""Times `status` and `apply` on a real etcd, each beside a bare client of the same keys. Exits 1 on a miss."""

from bench.findings import run_parts
from bench.scale.applying import apply, interrupted, placing
from bench.scale.seeing import status

run_parts(__doc__, [status, apply, interrupted, placing])
