"""`meshctl sim`."""

from collections.abc import Callable, Sequence
from pathlib import Path

import click

from meshctl.base.old_cpu import require_numpy
from meshctl.cli.inputs import read_input
from meshctl.cli.options import json_option, store_options
from meshctl.cli.render.output import say, say_json
from meshctl.model.errors import BadInput, MeshError
from meshctl.model.extras import how_to_install
from meshctl.sim.reading import read_scenario
from meshctl.sim.result import Result, to_json
from meshctl.sim.timeline import story

_MAX_PLOTTED = 8
_PICTURES = ("", ".png", ".svg", ".pdf", ".jpg", ".jpeg")


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@json_option
@click.option("--plot", metavar="OUT", type=Path, help="Draw each member's load and the moves (.png, .svg or .pdf).")
@store_options()
def sim(files: tuple[str, ...], as_json: bool, plot: Path | None) -> None:
    """Run scenario files through the real scheduler. Needs no store."""
    require_numpy()
    from meshctl.sim.simulation import simulate

    scenarios = [read_scenario(*read_input(file)) for file in files]
    draw = _painter(plot, len(files)) if plot else None
    to_draw = []
    for position, scenario in enumerate(scenarios):
        result = simulate(scenario)
        if as_json:
            say_json(to_json(result))
        else:
            _show(result, first=position == 0)
        to_draw += [result] if draw else []
    if draw and plot:
        draw(to_draw, plot)


def _show(result: Result, *, first: bool) -> None:
    if not first:
        say()
    cost = "The scheduler took {median} ms a call (median; 99th percentile {p99} ms).".format(**result.tick_ms)
    for line in (f"{result.scenario.source}:", *story(result), cost):
        say(line)


def _painter(out: Path, count: int) -> Callable[[Sequence[Result], Path], None]:
    """Refuses before the run, which may be long."""
    if count > _MAX_PLOTTED:
        raise BadInput(f"--plot draws at most {_MAX_PLOTTED} scenarios in one picture, not {count}")
    if out.suffix.lower() not in _PICTURES:
        raise BadInput(f"--plot: cannot write a {out.suffix} picture; use one of {', '.join(_PICTURES[1:])}")
    if out.is_dir() or not out.parent.is_dir():
        raise BadInput(f"--plot: {out} is not a file in a directory that exists")
    try:
        from meshctl.sim.plot import draw
    except ImportError as error:
        raise MeshError(f"--plot needs matplotlib ({error}): {how_to_install('plot')}") from None
    return draw
