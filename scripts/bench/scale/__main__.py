"""Times `status` and `apply` on a real etcd, each beside a bare client of the same keys. Exits 1 on a miss."""

from bench.findings import run_parts
from bench.scale.applying import apply, interrupted, placing
from bench.scale.past import finished_jobs, jobs_of_an_old_keeper, jobs_that_left
from bench.scale.real import real_programs
from bench.scale.seeing import status

PAST = [finished_jobs, jobs_that_left, jobs_of_an_old_keeper]

run_parts(__doc__, [status, apply, interrupted, placing, real_programs, *PAST])
