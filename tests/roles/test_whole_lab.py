import shutil
import subprocess
import sys

import pytest

from tests.support.etcd import require_etcd
from tests.support.machines import require_mounts


@pytest.mark.timeout(600)
def test_a_lab_grows_to_three_servers_and_replaces_the_first_while_programs_run(tmp_path):
    require_etcd()
    require_mounts()
    if not shutil.which("ip"):
        pytest.skip("A WHOLE LAB NOT TESTED: there is no `ip` on PATH")
    done = subprocess.run([sys.executable, "-m", "tests.roles.whole_lab", tmp_path], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
