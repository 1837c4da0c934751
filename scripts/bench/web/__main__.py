"""Times the page in Chromium, and measures `top`, in a large mesh that keeps changing. Exits 1 on a miss."""

from bench.findings import run_parts
from bench.web.page import page
from bench.web.top import top

run_parts(__doc__, [page, top])
