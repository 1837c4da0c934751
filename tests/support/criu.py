"""Whether tests can take checkpoints here."""

import os
import shutil

import pytest

IS_THERE = os.geteuid() == 0 and bool(shutil.which("criu"))
needs_criu = pytest.mark.skipif(not (IS_THERE or os.environ.get("CI")), reason="needs root and CRIU")
