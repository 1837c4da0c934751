"""Each suite here runs on the real part and on its fake, so that what the fault simulator shows holds for both."""

import pytest

from tests.fakes.timeline import Timeline


@pytest.fixture(params=["real", "fake"])
def time(request):
    """The fake's timeline, which pytest-trio takes as the clock. None for the real part."""
    return Timeline() if request.param == "fake" else None
