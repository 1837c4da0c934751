"""`agent`, `agent stop` and `agent unit`. An agent lives long, so this imports neither Rich nor the client."""

import logging

import click

from meshctl.cli.agent.options import agent_options, agent_settings, data_dir
from meshctl.cli.agent.systemd import enter_unit
from meshctl.cli.agent.unit import unit
from meshctl.cli.options import mesh_name, store_options, store_settings
from meshctl.cli.render.output import inert, say
from meshctl.store.sqlite.location import sharing_risk


@click.group(invoke_without_command=True, subcommand_metavar="[stop|unit]", commands=[unit])
@agent_options()
@click.option("--in-unit", metavar="UNIT", hidden=True, help="Move into this systemd unit's cgroup first.")
@store_options()
@click.pass_context
def agent(context: click.Context, in_unit: str | None) -> None:
    """Run a member of the mesh on this machine.

    A signal ends the agent and leaves its programs running; `agent stop` ends them too.
    """
    if context.invoked_subcommand:
        return
    settings, store = agent_settings(), store_settings()
    if in_unit:
        enter_unit(in_unit)
    from meshctl.agent.main import run_agent

    _log_to_stderr()
    if risk := sharing_risk(store):
        logging.getLogger(__name__).warning("%s; %s", *risk)
    run_agent(settings, store, mesh_name())


@agent.command()
@agent_options("name", "data_dir")
@store_options()
def stop() -> None:
    """Stop a member's agent, its programs and its keeper."""
    from meshctl.agent.stopping import stop_member

    directory = data_dir()
    say(f"stopped the member in {directory}" if stop_member(directory) else f"nothing was running in {directory}")


class _InertFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return inert(super().formatMessage(record))


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_InertFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(level=logging.INFO, handlers=[handler])
