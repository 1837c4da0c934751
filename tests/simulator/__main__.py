"""Runs a range of seeds, or tells the story of one."""

import gc
import signal
import time
from collections import Counter
from contextlib import contextmanager

import click

from tests.simulator.run import run_seed

_PROGRESS_EVERY = 5000
_MOST_CPU_S = 30


@click.command()
@click.option("--seeds", default=20_000, type=click.IntRange(min=1), show_default=True, help="How many to run.")
@click.option("--first", default=0, type=click.IntRange(min=0), show_default=True, help="The seed to begin with.")
@click.option("--replay", type=click.IntRange(min=0), metavar="SEED", help="Print all that happens in one seed.")
def main(seeds: int, first: int, replay: int | None) -> None:
    """Checks the mesh's promises under simulated faults. Exits 1 if any seed breaks one."""
    raise SystemExit(_sweep(range(first, first + seeds)) if replay is None else _replay(replay))


@contextmanager
def _bounded():
    """A task that spins keeps simulated time from passing, so only the CPU's time can end its seed."""

    def give_up(*_):
        raise TimeoutError(f"the seed has not ended after {_MOST_CPU_S} s of CPU")

    before = signal.signal(signal.SIGVTALRM, give_up)
    signal.setitimer(signal.ITIMER_VIRTUAL, _MOST_CPU_S, 1)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, before)


def _replay(seed: int) -> int:
    with _bounded():
        result = run_seed(seed)
    click.echo("\n".join(result.story()))
    click.echo(f"seed {seed}: {result.violation or 'every promise held'}")
    return int(result.violation is not None)


def _sweep(seeds: range) -> int:
    counts: Counter[str] = Counter()
    gc.freeze()
    gc.set_threshold(50_000)  # most of a seed's objects live to its end
    failed, began = 0, time.process_time()
    for done, seed in enumerate(seeds, 1):
        with _bounded():
            result = run_seed(seed)
        counts.update(result.counts)
        if result.violation:
            failed += 1
            click.echo(f"FAILED {result.violation} (scripts/faults --replay {seed})")
        if done % _PROGRESS_EVERY == 0 or done == len(seeds):
            cost_ms = (time.process_time() - began) * 1000 / done
            click.echo(f"{done} seeds from {seeds.start}, {failed} failed, {cost_ms:.1f} ms of CPU each")
    for name, count in sorted(counts.items()):
        click.echo(f"{count:>10} {name}")
    return int(failed > 0)


if __name__ == "__main__":
    main(prog_name="scripts/faults")
