"""What the parts share."""

import time

from meshctl.sim.reading import scenario_of
from meshctl.sim.result import Result
from meshctl.sim.simulation import simulate

NO_TIMERS = {"hold": 0, "dwell": 0, "smoothing": 0, "moves_per_min": 1_000_000}


def play(**tables: object) -> Result:
    return simulate(scenario_of(tables, "benchmark"), time.process_time)
