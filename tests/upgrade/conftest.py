import subprocess
import sys

import pytest

from tests.support import releases


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    """The directory that holds 0.1.0's package."""
    if not releases.has_commit(releases.FIRST):
        pytest.skip(f"UPGRADE NOT TESTED: git has no commit {releases.FIRST}; try `git fetch --unshallow`")
    return releases.unpack(releases.FIRST, tmp_path_factory.mktemp("release"), "meshctl", "pyproject.toml")


@pytest.fixture
def old_python(release):
    """Runs Python with 0.1.0 installed. Returns its output, or its complaints if it is to fail."""

    def run(*arguments, env=None, status=0):
        command = [*releases.importing_from(release), sys.executable, *map(str, arguments)]
        done = subprocess.run(command, env=env, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=90)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stderr if status else done.stdout

    return run
