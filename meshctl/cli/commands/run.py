"""`run`: one program from options, through the same checks as a mesh file."""

import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import click
import msgspec

from meshctl.cli.options import WithOwnUser, client, json_option, store_options
from meshctl.cli.render.output import complain, say, say_json
from meshctl.client.running import Submitted
from meshctl.client.waiting import Goal
from meshctl.model.errors import BadInput, MeshError, StoreUnreachable
from meshctl.model.fields import BadField, in_source, refuse_repeats, word
from meshctl.model.names import check_name, shown
from meshctl.model.quantities import format_size
from meshctl.model.reader import read_toml

_SET_OTHERWISE = {"command": "put the command after `--`", "kind": "it is a job, unless you give --service"}
_STORIES = {
    "created": "created",
    "rerun": "had finished; it runs again, on the state that it left",
    "revived": "had been removed; it is back, on whatever state was still kept",
}


class _RunCommand(WithOwnUser):
    """Insists on `--`, so that no option of the program is ever taken for one of ours."""

    allow_extra_args = True

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        cut = args.index("--") if "--" in args else len(args)
        ours, command = args[:cut], args[cut + 1 :]
        if (super().parse_args(ctx, ours) or not (command or _names_an_image(ctx))) and not ctx.resilient_parsing:
            ctx.fail("put the command after `--`, as in `meshctl run NAME --cpu 2 -- python train.py`")
        ctx.params["command"] = command
        return []

    def collect_usage_pieces(self, ctx: click.Context) -> list[str]:
        return ["NAME", "[OPTIONS]", "--", "CMD..."]


def _names_an_image(ctx: click.Context) -> bool:
    return bool(ctx.params.get("image")) or any(each.startswith("image=") for each in ctx.params.get("settings") or ())


@click.command(cls=_RunCommand)
@click.argument("name")
@click.option("--service", is_flag=True, help="Restart it whenever it exits. Default: a job, done at exit 0.")
@click.option("--dir", "files", metavar="DIR", help="Send this folder, in a copy of which it then runs.")
@click.option("--setup", metavar="CMD", help="Run this first, once on each member, to fill $MESH_SETUP_DIR.")
@click.option("--out", metavar="DIR", help="Wait, and put what the job has made or changed into DIR.")
@click.option("--follow", is_flag=True, help="Wait, and print its output meanwhile.")
@click.option("--array", metavar="FIRST-LAST", help="Run the jobs NAME.FIRST to NAME.LAST, each with $MESH_TASK.")
@click.option("--at-once", metavar="N", help="Run at most N of an array's tasks at a time.")
@click.option("--time", "time_limit", metavar="DURATION", help="A job that has run this long has failed.")
@click.option("--cpu", metavar="CORES", help="Cores to reserve. Default: none, or 1 for each task of an array.")
@click.option("--mem", metavar="SIZE", help="Memory to reserve.")
@click.option("--gpus", metavar="N", help="GPUs to reserve.")
@click.option("--gpu-mem", metavar="SIZE", help="GPU memory to reserve.")
@click.option("--priority", metavar="N", help="Higher is placed first. Default: 0.")
@click.option("--env", metavar="NAME=VALUE", multiple=True, help="A variable for it. May be repeated.")
@click.option("--user", metavar="USER", help="Run it as this user. An etcd user goes before `run`.")
@click.option("--image", metavar="IMAGE", help="Run it in this container image. CMD may then be left out.")
@click.option("--port", "ports", metavar="NAME[=N]", multiple=True, help="A port; without N, a free one.")
@click.option("--require", metavar="LABEL=VALUE", multiple=True, help="Only on members with this label.")
@click.option("--pin", metavar="MEMBER", multiple=True, help="Only on these members. May be repeated.")
@click.option("--max-restarts", metavar="N", help="Restarts before a job has failed. Default: 3.")
@click.option("--migrate", metavar="WHAT", help="What a move takes along: state (default), memory, stateless or never.")
@click.option("--on-owner", metavar="ACTION", help="move (default), freeze, evict or stay.")
@click.option("--on-loss", metavar="ACTION", help="wait (default) or replace.")
@click.option("--group-size", metavar="N", help="Run N ranks in lockstep, each on its own member.")
@click.option("--set", "settings", metavar="KEY=VALUE", multiple=True, help="Any other key; lists and tables as TOML.")
@click.option("--stopped", is_flag=True, help="Leave it stopped, for `state put`.")
@click.option("--wait", is_flag=True, help="Exit 0 only once the job is done, or the service is ready.")
@json_option
@store_options()
def run(
    name: str,
    command: list[str],
    service: bool,
    settings: Sequence[str],
    stopped: bool,
    wait: bool,
    follow: bool,
    out: str | None,
    as_json: bool,
    **options: Any,
) -> None:
    """Run a job, an array of them, or a service, with no file.

    A finished job of that name runs again, on its state. Any other program of that name is left alone.
    """
    waits = "--out" if out is not None else "--follow" if follow else "--wait" if wait else None
    if stopped and waits:
        raise BadInput(f"{waits} would never return for a program that --stopped leaves stopped")
    if out is not None:
        _check_out(out, service)
    keys, others = _keys(options), _other_keys(settings)
    if both := sorted(keys.keys() & others.keys()):
        raise BadInput(f"--set {both[0]}: {_option_of(both[0])} sets it too; give one of them")
    keys |= {**others, "kind": "service" if service else "job"}
    submitted = _submit(check_name("program", name), command, keys, others, stopped, out)
    name = submitted.name
    if not as_json:
        say(_story(submitted) + (f"; it waits for `meshctl start {name}`" if stopped else ""))
    if follow:
        _follow(name, as_json)
    goal: Goal = "ready" if service else "done"
    try:
        status = client().wait(name, goal) if waits else None
    except MeshError as failure:
        if out is not None and not isinstance(failure, BadInput | StoreUnreachable):
            _fetch_what_there_is(name, out, as_json)
        raise
    if waits and not as_json:
        say(f"{name} is {goal}")
    if out is not None:
        _fetch(name, out, as_json)
    if as_json:
        say_json(msgspec.structs.asdict(submitted) | {"status": status})


def _check_out(out: str, service: bool) -> None:
    from meshctl.client.state import check_destination

    if service:
        raise BadInput("--out: a service is never done; `meshctl state get --changed` fetches what it has made")
    with in_source("--out"):
        check_destination(Path(word(out)), merge=True)


def _story(submitted: Submitted) -> str:
    facts = [f"{submitted.tasks:,} task{'s' * (submitted.tasks > 1)}"] * bool(submitted.tasks)
    facts += [] if submitted.sent_bytes is None else [f"{format_size(submitted.sent_bytes)} sent"]
    return f"{submitted.name}: {_STORIES[submitted.action]}" + f" ({', '.join(facts)})" * bool(facts)


def _follow(name: str, as_json: bool) -> None:
    """Output that is out of reach does not make the job fail."""
    from meshctl.cli.commands.logs import show_logs

    sys.stdout.flush()
    try:
        show_logs(name, as_json, follow=True, this_run=True)
    except MeshError as error:
        complain(f"warning: {error}")


def _fetch(name: str, out: str, as_json: bool) -> None:
    size = client().get_state(name, out, warn=complain, changed=True, merge=True)
    if not as_json:
        say(f"copied {format_size(size)} from {name} to {out}")


def _fetch_what_there_is(name: str, out: str, as_json: bool) -> None:
    """Of a job that has failed, which may have left a clue, or of an array in which some have."""
    try:
        _fetch(name, out, as_json)
    except MeshError as error:
        complain(f"warning: {error}")


def _submit(
    name: str, command: list[str], keys: dict[str, Any], by_set: Iterable[str], stopped: bool, out: str | None
) -> Submitted:
    try:
        submitted = client().run(name, command, keys, stopped=stopped, besides=out)
    except BadField as error:
        path = [step for step in error.path[2:] if isinstance(step, str)]
        if not path:
            raise BadInput(f"{name}: {error.cause}") from None
        option = f"--set {path[0]}" if path[0] in by_set else _option_of(path[0])
        raise BadInput(f"{' '.join([option, *path[1:]])}: {error.cause}") from None
    for warning in submitted.warnings:
        complain(f"warning: {warning.removeprefix(f'programs.{submitted.name}.')}")
    return submitted


def _option_of(key: str) -> str:
    options = {each.name: each.opts[0] for each in run.params if each.expose_value}
    return (options | {"command": "CMD", "lockstep": "--group-size", "kind": "--service"}).get(key, f"--set {key}")


def _keys(options: dict[str, Any]) -> dict[str, Any]:
    keys = options | {"env": _table("--env", options["env"]), "ports": _table("--port", options["ports"], "auto")}
    if keys["group_size"] is not None:
        keys["lockstep"] = True
    return {key: value for key, value in keys.items() if value not in (None, (), {})}


def _other_keys(settings: Sequence[str]) -> dict[str, object]:
    table = _table("--set", settings)
    for key in table.keys() & _SET_OTHERWISE:
        raise BadInput(f"--set {key}: {_SET_OTHERWISE[key]}")
    return {key: _value(key, text) for key, text in table.items()}


def _value(key: str, text: str) -> object:
    if not text.startswith(("[", "{")):
        return text
    try:
        [value] = read_toml(f"value = {text}").values()
    except (ValueError, RecursionError, BadInput):
        raise BadInput(f'--set {key}: expected a TOML list or table, as in ["a", "b"] or {{ tcp = 80 }}') from None
    return value


def _table(option: str, pairs: Sequence[str], default: str | None = None) -> dict[str, str]:
    parts = [pair.partition("=") for pair in pairs]
    try:
        refuse_repeats(key for key, _, _ in parts)
    except BadInput as error:
        raise BadInput(f"{option}: {error}") from None
    for key, equals, _ in parts:
        if not equals and default is None:
            raise BadInput(f"{option}: {shown(key)} needs `=` and a value")
    return {key: value if equals else default or "" for key, equals, value in parts}
