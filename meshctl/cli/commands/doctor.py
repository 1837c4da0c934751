"""`doctor`."""

import textwrap

import click

from meshctl.cli.options import config_files, json_option, mesh_name, store_options, store_settings
from meshctl.cli.render.output import say, say_json
from meshctl.model.errors import StoreUnreachable

_COLOURS = {"ok": None, "warning": "yellow", "problem": "red"}
_COLUMNS = 80
_INDENT = " " * 17


@click.command()
@json_option
@store_options()
@click.pass_context
def doctor(context: click.Context, as_json: bool) -> None:
    """Check the store, versions, sensors, disks, cgroups, programs, peers and clocks.

    It says how to mend each fault, and changes nothing. Exit 1 for a problem, and 3 if the store is unreachable.
    """
    import trio

    from meshctl.client.checks.examine import examine

    diagnosis = trio.run(examine, store_settings(), mesh_name())
    if as_json:
        say_json(diagnosis)
    else:
        say(f"mesh {diagnosis.mesh} in {diagnosis.store}")
        for file in config_files().files:
            say(f"config from {file.path}")
        for finding in diagnosis.findings:
            _wrapped(f"{finding.level:8}{finding.check:9}", finding.text, _COLOURS[finding.level])
            if finding.mend:
                _wrapped(_INDENT, f"To mend: {finding.mend}")
    context.exit(int(not diagnosis.ok) if diagnosis.reachable else StoreUnreachable.exit_status)


def _wrapped(start: str, text: str, colour: str | None = None) -> None:
    wrapper = textwrap.TextWrapper(_COLUMNS, start, _INDENT, break_long_words=False, break_on_hyphens=False)
    for line in wrapper.wrap(text):
        say(line, colour)
