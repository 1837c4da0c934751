"""Each stories/NAME.toml must tell the story in NAME.expected. MESHCTL_RETELL=1 rewrites those, for review."""

import os
from pathlib import Path

import pytest

from meshctl.sim.reading import read_scenario
from meshctl.sim.simulation import simulate
from meshctl.sim.timeline import story

STORIES = Path(__file__).parent / "stories"


@pytest.mark.parametrize("name", sorted({path.stem for path in STORIES.iterdir()}))
def test_story(name):
    scenario = read_scenario((STORIES / f"{name}.toml").read_bytes(), name)
    told = "".join(f"{line}\n" for line in story(simulate(scenario)))
    expected = STORIES / f"{name}.expected"
    if os.environ.get("MESHCTL_RETELL"):
        expected.write_text(told)
        pytest.skip("rewritten")
    assert expected.exists(), f"{expected.name} is missing; the story was:\n{told}"
    assert told == expected.read_text()
