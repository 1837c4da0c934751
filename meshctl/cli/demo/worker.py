"""The load in `demo --web`: `worker.py SHARE [CPU]` uses that share of a core, as a guest or as an owner at work."""

import os
import sys
import time
from pathlib import Path

ROUND_S = 2.0
_SLICE_S = 0.1


def work(share: float) -> None:
    for _ in range(round(ROUND_S / _SLICE_S)):
        until = time.monotonic() + share * _SLICE_S
        while time.monotonic() < until:
            pass
        time.sleep((1 - share) * _SLICE_S)


def be_a_guest(share: float) -> None:
    state, draft = Path("rounds"), Path("rounds.new")
    done = int(state.read_text()) if state.exists() else 0
    print(f"starting after round {done}", flush=True)
    while True:
        work(share)
        draft.write_text(str(done := done + 1))
        draft.replace(state)
        print(f"round {done} is done", flush=True)


def be_an_owner(share: float, cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    demo = os.getppid()
    while os.getppid() == demo:
        work(share)


if __name__ == "__main__":
    if sys.argv[2:]:
        be_an_owner(float(sys.argv[1]), int(sys.argv[2]))
    else:
        be_a_guest(float(sys.argv[1]))
