"""`web`: the mesh in a browser."""

import signal
from pathlib import Path

import click
import trio

from meshctl.cli.options import mesh_name, store_options, store_settings
from meshctl.cli.render.output import complain, say
from meshctl.model.addresses import split_address
from meshctl.model.errors import MeshError
from meshctl.model.extras import how_to_install


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="Port 0 picks one. Default: 127.0.0.1:8377, or any free port.")
@click.option("--allow-changes", is_flag=True, help="Let viewers pause, move, drain and claim, with your rights.")
@click.option("--token-file", metavar="FILE", type=Path, help="Keep the token here, so the URL outlasts a restart.")
@click.option("--allow-host", metavar="NAME", multiple=True, help="Answer to this host name too; may be repeated.")
@store_options()
def web(listen: str | None, allow_changes: bool, token_file: Path | None, allow_host: tuple[str, ...]) -> None:
    """Serve a page that shows the mesh, live.

    The first line of output is its URL. Whoever has that can see the mesh and its programs' output.
    """
    require_server("meshctl web")
    from meshctl.web.access import host_name, token_in
    from meshctl.web.server import Options, serve

    def announce(url: str, only_loopback: bool) -> None:
        say(url)
        say(f"the page {'can change the mesh' if allow_changes else 'only reads'}; Ctrl-C ends it")
        if not only_loopback:
            complain("warning: this is plain HTTP, so whoever can watch the network can read the page and its token")

    async def until_signalled() -> int:
        with trio.open_signal_receiver(signal.SIGINT, signal.SIGTERM) as signals:
            async with trio.open_nursery() as nursery:
                nursery.start_soon(serve, store_settings(), mesh_name(), options, announce)
                number = await anext(signals)
                nursery.cancel_scope.cancel()
        return number

    host, port = (None, None) if listen is None else split_address(listen, "--listen")
    address, hosts = None if host is None else (host, port or 0), tuple(map(host_name, allow_host))
    options = Options(address, allow_changes, token_in(token_file) if token_file else None, hosts)
    if trio.run(until_signalled) == signal.SIGINT:
        raise KeyboardInterrupt


def require_server(command: str) -> None:
    try:
        import meshctl.web.server  # noqa: F401
    except ImportError as error:
        raise MeshError(f"`{command}` needs the extra `web` ({error}): {how_to_install('web')}") from None
