"""`sched`: the scheduler's policy, its pause, and its reasons."""

from typing import TYPE_CHECKING

import click
import msgspec
from msgspec.structs import asdict

from meshctl.cli.options import as_duration, client, json_option, store_options
from meshctl.cli.render.output import say, say_json
from meshctl.cli.render.tables import Cell, show_table
from meshctl.client.differences import setting_text
from meshctl.client.values import CandidateStatus, SchedStatus
from meshctl.model.meshfile import parse_settings
from meshctl.model.quantities import format_duration
from meshctl.sched.tracker.motives import Motive
from meshctl.sched.tracker.waits import time_left
from meshctl.wording.remarks import pause_text, unit_name
from meshctl.wording.scheduling import NO_CANDIDATES, SCORE_HEADINGS, budget_text, explanation, score_cells

if TYPE_CHECKING:
    from meshctl.sched.explain import MemberScore


@click.group()
@store_options()
def sched() -> None:
    """Pause, tune or question the scheduler."""


@sched.command()
@click.option("--for", "for_s", metavar="DURATION", callback=as_duration, help="Default: until `sched resume`.")
@click.option("--reason", metavar="TEXT", help="Shown by `status`, and in the notes.")
@store_options()
def pause(for_s: float | None, reason: str | None) -> None:
    """Start no more automatic moves. Those that you ask for go on."""
    span = f" for {format_duration(for_s)}" if for_s else ""
    changed = client().pause(for_s, reason)
    say(f"paused{span}: the mesh starts no moves by itself" if changed else "the mesh was paused already")


@sched.command()
@store_options()
def resume() -> None:
    """End a pause."""
    say("resumed" if client().resume() else "the mesh was not paused")


@sched.command()
@click.argument("setting", type=click.Choice(["on", "off"]))
@store_options()
def autoreform(setting: str) -> None:
    """Let the leader commit the proposals for groups by itself, or not."""
    client().set_autoreform(setting == "on")
    say("autoreform is on" if setting == "on" else "autoreform is off: a proposal waits for `meshctl group reform`")


@sched.command("set")
@click.argument("settings", metavar="KEY=VALUE...", nargs=-1, required=True)
@store_options()
def set_policy(settings: tuple[str, ...]) -> None:
    """Change the policy, as in `sched set hold=30s min_gain=0.1`."""
    parsed = parse_settings(settings)
    client().set_policy({key.strip(): value for key, _, value in (each.partition("=") for each in settings)})
    for key, value in parsed.items():
        say(f"{key} = {setting_text(key, value)}")


@sched.command()
@json_option
@store_options()
def status(as_json: bool) -> None:
    """Show the policy, the budget, and the candidates for a move."""
    state = client().sched_status()
    if as_json:
        say_json(sched_json(state))
        return
    leader = f"leader {state.leader}" if state.leader else "no leader"
    say(f"{leader}; {pause_text(state.pause) if state.pause else 'not paused'}")
    say(budget_text(state.budget))
    say()
    _show_candidates(state)
    _show_groups(state)
    say()
    cells = [[key, setting_text(key, value)] for key, value in asdict(state.policy).items()]
    half = (len(cells) + 1) // 2
    rows = [[*left, *right] for left, right in zip(cells[:half], [*cells[half:], ["", ""]], strict=False)]
    show_table(["POLICY", "", "", ""], rows)


@sched.command()
@click.argument("program")
@json_option
@store_options()
def explain(program: str, as_json: bool) -> None:
    """Show each member's score for a program, or why it is ruled out."""
    scores = client().explain(program)
    if as_json:
        say_json(scores)
        return
    for line in explanation(scores):
        say(line)
    say()
    show_table(SCORE_HEADINGS, map(_score_row, scores.members))


@sched.command()
@json_option
@store_options()
def plan(as_json: bool) -> None:
    """Show what would move with no hold, dwell, budget or pause."""
    moves = client().plan()
    if as_json:
        say_json({"moves": moves})
    elif moves:
        show_table(["PROGRAM", "FROM", "TO", ""], ([unit_name(m), m.source, m.target, m.why] for m in moves))
    else:
        say("nothing would move")


def sched_json(state: SchedStatus) -> dict[str, object]:
    """With the policy's defaults, which are otherwise left out."""
    return {**msgspec.to_builtins(state), "policy": asdict(state.policy)}


def _show_candidates(state: SchedStatus) -> None:
    if not state.candidates:
        say(NO_CANDIDATES)
        return
    headings = ["CANDIDATE", "FROM", "TO", "GAIN", "HOLD LEFT", "DWELL LEFT", "WAITS FOR", "MOVES IN", "MOTIVE"]
    show_table(headings, map(_candidate_row, state.candidates))
    if any(each.motive == Motive.BALANCE.word and each.hold_left_s for each in state.candidates):
        say("a move for balance is held until it has paid for itself (move_cost); the times are at the present gains")
    if more := state.total_candidates - len(state.candidates):
        say(f"and {more} more")


def _show_groups(state: SchedStatus) -> None:
    if not (state.groups or state.autoreform):
        return
    say()
    say(f"autoreform is {'on' if state.autoreform else 'off'}")
    rows = [
        [
            name,
            str(each.epoch),
            *(", ".join(members or "-") for members in (each.members, each.proposed, each.reforming_on)),
        ]
        for name, each in state.groups.items()
    ]
    if rows:
        show_table(["GROUP", "EPOCH", "MEMBERS", "PROPOSED", "RE-FORMING ON"], rows)


def _candidate_row(each: CandidateStatus) -> list[Cell]:
    hold, dwell, wait = (
        time_left(left) if left else "-" for left in (each.hold_left_s, each.dwell_left_s, each.wait_s)
    )
    move = [f"{each.program}:{each.index}", each.source, each.target, f"{each.gain:+.0%}"]
    return [*move, hold, dwell, each.waits_for, wait, each.motive]


def _score_row(row: "MemberScore") -> list[Cell]:
    *figures, remark = score_cells(row)
    return [*figures, (remark, "yellow" if row.score is None else None)]
