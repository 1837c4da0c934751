"""`where` and `proxy`."""

import signal
from functools import partial

import click
import trio

from meshctl.cli.options import as_duration, client, json_option, mesh_name, store_options, store_settings
from meshctl.cli.render.output import complain, say, say_json
from meshctl.model.names import split_instance


@click.command()
@click.argument("program")
@click.option("--port", metavar="NAME", help="Only this port.")
@json_option
@store_options()
def where(program: str, port: str | None, as_json: bool) -> None:
    """Print the addresses at which a program is ready.

    One HOST:PORT a line, with the port's name after it if there are several. Exit 1 if it is ready nowhere.
    """
    places = client().where(program, port)
    if as_json:
        say_json({"program": split_instance(program)[0], "instances": places})
        return
    for place in places:
        for name, address in (place.addresses or {"": place.host}).items():
            say(f"{address} {name}" if len(place.addresses) > 1 else address)


@click.command()
@click.argument("program")
@click.option("--listen", metavar="HOST:PORT", required=True, help="The stable address. Port 0 picks one.")
@click.option("--port", metavar="NAME", help="Which of the program's ports, if it has several.")
@click.option(
    "--wait-for",
    metavar="TIME",
    default="60s",
    show_default=True,
    callback=as_duration,
    help="How long a new connection is held while the program is not ready.",
)
@store_options()
def proxy(program: str, listen: str, port: str | None, wait_for: float) -> None:
    """Give a program an address that follows it.

    New connections are held through a move. Open ones end when the old process closes them.
    """
    from meshctl.client import connect
    from meshctl.peer.forwarding.proxy import allow_all_files

    async def serve() -> None:
        async with connect(store_settings(), mesh_name()) as mesh:
            await mesh.proxy(program, listen, port=port, wait_s=wait_for, listening=announce, warn=complain)

    async def until_terminated() -> None:
        with trio.open_signal_receiver(signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve)
                await anext(signals)
                nursery.cancel_scope.cancel()

    announce = partial(_announce, program)
    allow_all_files()
    trio.run(until_terminated)


def _announce(program: str, address: str) -> None:
    say(f"proxy for {program} listens on {address}")
