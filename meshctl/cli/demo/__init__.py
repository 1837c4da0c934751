"""`demo`: three real agents on this machine, a move off a busy member, and a leader killed mid-move."""

import signal
import tempfile
from pathlib import Path

import click
import trio

from meshctl.base.old_cpu import require_numpy
from meshctl.cli.commands.web import require_server
from meshctl.cli.demo.ledger import check_ledger
from meshctl.cli.demo.stage import open_stage
from meshctl.cli.demo.story import tell
from meshctl.cli.options import store_options
from meshctl.cli.render.output import say


@click.command()
@click.option("--web", is_flag=True, help="Keep the mesh running until Ctrl-C, and serve a page that shows it.")
@store_options()
def demo(web: bool) -> None:
    """Watch a three-member mesh at work on this machine.

    It needs no set-up, uses a temporary store of its own whatever --store says, and leaves nothing behind.
    """
    require_numpy()  # or none of its agents would lead
    if web:
        require_server("meshctl demo --web")
    trio.run(_until_signalled, web)


async def _until_signalled(web: bool) -> None:
    """Signals are held until the end, so that a second one cannot cut the clean-up short."""
    with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM, signal.SIGHUP) as signals:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(_perform, web, nursery.cancel_scope)
            await anext(signals)
            raise KeyboardInterrupt


async def _perform(web: bool, whole: trio.CancelScope) -> None:
    with tempfile.TemporaryDirectory(prefix="meshctl-demo-") as directory:
        async with open_stage(Path(directory)) as stage:
            if web:
                from meshctl.cli.demo.office import keep_running  # late: it needs the extra

                await keep_running(stage)
            route = await tell(stage)
        steps = check_ledger(stage.ledger.read_text(), route)
    say()
    say(f"The ledger runs from 1 to {steps} in steps of one, written on {', then '.join(route)}.")
    say("No count was lost or repeated. The agents and their files are gone.", "green")
    whole.cancel()
