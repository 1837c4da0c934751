"""Whether tests can take checkpoints here."""

import os
import re
import shutil
from pathlib import Path

import pytest

IS_THERE = os.geteuid() == 0 and bool(shutil.which("criu"))
_CAP_SYS_RESOURCE = 1 << 24
_CAPABILITIES = int(re.search(r"CapEff:\s*(\w+)", Path("/proc/self/status").read_text())[1], 16)
# Root in a container may lack what CRIU needs for another user's process. `scripts/boot` has one in any case.
GUEST = "nobody" if _CAPABILITIES & _CAP_SYS_RESOURCE else None
TRUST = ("--trust-checkpoints",)
needs_criu = pytest.mark.skipif(
    not (IS_THERE or os.environ.get("CI")), reason="MOVES OF MEMORY NOT TESTED: they need root and `criu` on PATH"
)
