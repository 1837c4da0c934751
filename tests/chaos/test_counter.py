"""The program that the judge reads must itself ride out a fence."""

import os
import signal
import subprocess
import time

from tests.support.ledger import Ledger
from tests.support.mesh import wait_for

STEP_S = 0.05


def test_a_counter_that_was_frozen_for_longer_than_a_step_counts_on(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    env = os.environ | {"MESH_MEMBER": "a", "MESH_EPOCH": "1", "MESH_STATE_DIR": str(tmp_path)}
    with subprocess.Popen(ledger.command(STEP_S), env=env) as counter:
        try:
            wait_for(ledger.steps)
            counter.send_signal(signal.SIGSTOP)
            os.waitpid(counter.pid, os.WUNTRACED)
            time.sleep(2 * STEP_S)
            frozen_at = ledger.last().count
            counter.send_signal(signal.SIGCONT)
            wait_for(lambda: ledger.last().count > frozen_at + 1 or counter.poll() is not None)
            assert counter.poll() is None
        finally:
            counter.terminate()
    assert counter.returncode == 0


def test_a_counter_with_a_large_state_tells_when_that_is_torn(tmp_path):
    ledger = Ledger(tmp_path / "ledger")
    env = os.environ | {"MESH_MEMBER": "a", "MESH_EPOCH": "1", "MESH_STATE_DIR": str(tmp_path)}

    def count_on():
        until = ledger.last().count + 20
        with subprocess.Popen(ledger.command(0.001, mib=1), env=env) as counter:
            wait_for(lambda: ledger.last().count > until)
            counter.kill()
        return (tmp_path / "ballast").read_bytes()

    earlier = count_on()
    count_on()
    assert ledger.torn() == []
    (tmp_path / "ballast").write_bytes(earlier)
    count_on()
    assert len(ledger.torn()) == 1
