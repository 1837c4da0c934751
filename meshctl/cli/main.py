"""The `meshctl` command: finds the subcommand, and turns every failure into one message and an exit status."""

import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NoReturn

import click

from meshctl import __version__
from meshctl.cli.examples import attach_examples
from meshctl.cli.options import store_options
from meshctl.cli.render.output import complain, prepare_streams
from meshctl.model.errors import MeshError
from meshctl.model.names import shown, suggestion

# Under each heading of `--help`, in its order: modules, and their commands. A module is imported only when it is used.
_COMMANDS = {
    "Try it out": {
        "demo": ["demo"],
        "commands.sim": ["sim"],
    },
    "Set up machines": {
        "joining.commands": ["init", "join"],
        "commands.access": ["invite", "revoke", "renew"],
        "agent.command": ["agent"],
        "commands.doctor": ["doctor"],
        "commands.completion": ["completion"],
    },
    "Run programs": {
        "commands.run": ["run"],
        "commands.programs": ["apply", "wait", "stop", "start", "restart", "rm"],
    },
    "Watch the mesh": {
        "commands.status": ["status"],
        "top.command": ["top"],
        "commands.web": ["web"],
        "commands.logs": ["logs"],
        "commands.notes": ["notes"],
    },
    "Reach a program": {
        "commands.reaching": ["where", "proxy"],
    },
    "Steer where programs run": {
        "commands.moves": ["move", "pin", "unpin"],
        "commands.members": ["cordon", "uncordon", "drain", "owner"],
        "commands.sched": ["sched"],
        "commands.groups": ["group"],
    },
    "Back up and recover": {
        "commands.export": ["export"],
        "commands.state": ["state"],
        "commands.recovery": ["recover", "member"],
    },
}
_MODULE_OF = {name: module for modules in _COMMANDS.values() for module, names in modules.items() for name in names}


class _LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULE_OF)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        if name not in _MODULE_OF:
            return None
        command: click.Command = getattr(importlib.import_module(f"meshctl.cli.{_MODULE_OF[name]}"), name)
        attach_examples(command, name)
        if ctx and ctx.resilient_parsing:
            from meshctl.cli.commands.completion import attach_completions

            attach_completions(command, name)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, _MODULE_OF))  # of all names, so that the sections line up
        room = formatter.width - width - 6
        for heading, modules in _COMMANDS.items():
            found = {name: self.get_command(ctx, name) for names in modules.values() for name in names}
            rows = [(name.ljust(width), each.get_short_help_str(room)) for name, each in found.items() if each]
            with formatter.section(heading):
                formatter.write_dl(rows)

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULE_OF and not ctx.resilient_parsing:
            ctx.fail(f"no command {shown(args[0])}{suggestion(args[0], _MODULE_OF)}")
        return super().resolve_command(ctx, args)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (BrokenPipeError, KeyboardInterrupt) as error:  # before Click, which has its own ideas of these
            ctx.exit(_report(error))


@click.group(cls=_LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, message="meshctl %(version)s")
@store_options(listed=True)
def meshctl() -> None:
    """Runs programs on a mesh of machines, and moves them, with their state, off those that get busy.

    New here? Try `meshctl demo`. The options below may also follow the command's name.
    """


def run(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit status."""
    try:
        status = meshctl.main(arguments, "meshctl", standalone_mode=False)
    except (Exception, BaseExceptionGroup, KeyboardInterrupt) as error:
        if os.environ.get("MESHCTL_DEBUG"):
            raise
        return _report(error)
    return status if isinstance(status, int) else 0


def main() -> NoReturn:
    # Collections during the imports and at the exit would take a fifth of a short command's time.
    gc.set_threshold(50_000)
    prepare_streams()
    status = run()
    gc.freeze()
    sys.exit(status)


def _report(error: BaseException) -> int:
    match error:
        case BaseExceptionGroup():
            return _report((error.subgroup((KeyboardInterrupt, MeshError)) or error).exceptions[0])
        case KeyboardInterrupt() | click.Abort():
            return 128 + signal.SIGINT
        case BrokenPipeError():
            _drop_unwritten_output()
            return 128 + signal.SIGPIPE
        case click.exceptions.NoArgsIsHelpError():
            error.show()
            return error.exit_code
        case click.ClickException():
            context = error.ctx if isinstance(error, click.UsageError) else None
            complain(error.format_message() + (f" (see `{context.command_path} --help`)" if context else ""))
            return error.exit_code
        case MeshError():
            complain(str(error))
            return error.exit_status
        case OSError():
            _drop_unwritten_output()
            complain(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
            return 1
    complain(f"internal error: {type(error).__name__}: {error} (MESHCTL_DEBUG=1 shows where)")
    return 1


def _drop_unwritten_output() -> None:
    """Or Python would try it again at exit, and complain."""
    with suppress(OSError):
        sys.stdout.flush()
        return
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
