import os
import subprocess
import sys
import warnings
from collections import Counter

import pytest
from click.testing import CliRunner

from tests.faults.guards import GUARDS, find_seed, recorded_seeds, without
from tests.simulator.__main__ import main
from tests.simulator.run import run_seed

LEAST_SEEDS, MOST_SEEDS = 100, 600
MUST_REACH = (
    *("claims", "moves done", "moves back", "automatic moves", "aborts in copying", "aborts in handoff"),
    *("failures after the claim", "replacements", "recoveries", "erasures", "freezes", "states missing", "late writes"),
    *("rounds", "re-forms", "gang restarts", "gangs done", "takeovers in a re-form"),
    *("unreadable records", "moves for gain", "unsynced states lost", "restores", "epochs taken from the disks"),
    *("syncs", "last syncs", "starts on a standby copy", "starts on the best standby"),
    *("tries on another member", "tasks started", "preemptions", "starts after a setup"),
    *("checkpoints resumed", "memories lost to a fault"),
)


@pytest.mark.timeout(900)
def test_the_promises_hold_and_the_hard_cases_are_reached():
    counts = Counter()
    for seed in range(MOST_SEEDS):
        result = run_seed(seed)
        assert result.violation is None, f"see `scripts/faults --replay {seed}`"
        counts += result.counts
        if not (unreached := [name for name in MUST_REACH if counts[name] < 2]) and seed >= LEAST_SEEDS:
            break
    assert unreached == []


@pytest.mark.parametrize("name", GUARDS)
def test_taking_out_a_guard_breaks_its_promise(name):
    recorded = recorded_seeds()[name]
    if find_seed(name, recorded) != recorded:
        warnings.warn("this took a search: record new seeds with `python -m tests.faults.guards`", stacklevel=1)


def test_a_seed_tells_the_same_story_whatever_the_hash_seed():
    code = "from tests.simulator.run import run_seed\nfor seed in range(12): print(*run_seed(seed).story())"
    stories = {
        subprocess.check_output([sys.executable, "-c", code], env=os.environ | {"PYTHONHASHSEED": hash_seed})
        for hash_seed in ("1", "2")
    }
    assert len(stories) == 1
    assert b"move_done" in stories.pop()


def test_a_failure_names_a_seed_that_replays():
    with without("the target claims only a verified copy"):
        sweep = CliRunner().invoke(main, ["--seeds", "5"])
        failure, _, rest = sweep.output.removeprefix("FAILED ").partition(" (scripts/faults --replay ")
        replay = CliRunner().invoke(main, ["--replay", rest.partition(")")[0]])
    assert (sweep.exit_code, replay.exit_code) == (1, 1)
    assert replay.output.endswith(f": {failure}\n")
