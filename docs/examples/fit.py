"""Trains a logistic regression, and can be killed at any instant: it goes on from its last checkpoint."""

import argparse
import json
import math
import os
import random
import time
from pathlib import Path

TRUE_WEIGHTS = [2.0, -3.0, 0.5]


def save(path: Path, value: object) -> None:
    """Leaves the old file or the new one, never a part of one."""
    with open(draft := path.with_suffix(".draft"), "w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def predict(weights: list[float], inputs: list[float]) -> float:
    return 1 / (1 + math.exp(-sum(w * x for w, x in zip(weights, inputs, strict=True))))


def train(weights: list[float], step: int) -> list[float]:
    samples = random.Random(step)  # by the step, so that a restart sees the same data
    for _ in range(100):
        inputs = [samples.gauss(0, 1) for _ in weights]
        error = predict(weights, inputs) - (samples.random() < predict(TRUE_WEIGHTS, inputs))
        weights = [w - 0.003 * error * x for w, x in zip(weights, inputs, strict=True)]
    return weights


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--pause", type=float, default=0, help="seconds after each step, to leave time for a move")
    options = parser.parse_args()

    checkpoint = Path("checkpoint.json")  # the working directory is the state directory
    state = json.loads(checkpoint.read_text()) if checkpoint.exists() else {"weights": [0, 0, 0], "steps_on": {}}
    member, steps_on = os.environ.get("MESH_MEMBER", "here"), state["steps_on"]
    for step in range(sum(steps_on.values()), options.steps):
        state["weights"] = train(state["weights"], step)
        steps_on[member] = steps_on.get(member, 0) + 1
        save(checkpoint, state)
        time.sleep(options.pause)
    save(Path("result.json"), state)
    print(f"weights after {sum(steps_on.values())} steps:", *(f"{weight:.2f}" for weight in state["weights"]))


if __name__ == "__main__":
    main()
