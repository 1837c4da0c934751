"""What `status` and `top` say of members, instances and moves, and which of them need attention."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from meshctl.client.values import (
    GroupStatus,
    InstanceStatus,
    MemberStatus,
    MoveStatus,
    PauseStatus,
    ProgramStatus,
    StandbyStatus,
    Status,
)
from meshctl.model.hardware import WHOLE_CORE
from meshctl.model.programs import instance_id
from meshctl.model.quantities import format_age, format_duration

# The gravest first.
COLOURS = {
    **dict.fromkeys(("down", "lost", "failed", "read-only", "full"), "red"),
    **dict.fromkeys(("busy", "draining", "cordoned", "frozen", "pending", "starting"), "yellow"),
    **dict.fromkeys(("up", "running", "done"), "green"),
    "stopped": None,
}
_GRAVITY = {state: position for position, state in enumerate(COLOURS)}
_SHORT_UUID = len("GPU-12345678")


class Line(NamedTuple):
    """One instance, or a program that has none."""

    program: str
    label: str
    instance: InstanceStatus | None
    remark: str
    pressing: bool  # it needs attention

    @property
    def state(self) -> str:
        return self.instance.state if self.instance else "pending" if self.pressing else "stopped"

    @property
    def member(self) -> str:
        return (self.instance and self.instance.member) or "-"


def gravity(state: str) -> int:
    """A key that sorts the gravest first."""
    return _GRAVITY[state]


def tally(noun: str, states: Iterable[str]) -> str:
    """As in "12 members: 11 up, 1 down"."""
    counts = Counter(states)
    parts = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    return f"{counts.total():,} {noun}{'s' * (counts.total() != 1)}" + (f": {parts}" if parts else "")


def member_states(member: MemberStatus) -> list[str]:
    marks = {"down": not member.up, member.disk_fault or "": member.disk_fault, "busy": member.busy}
    marks["draining"] = member.draining
    marks["cordoned"] = member.cordoned and not member.draining
    return [state for state, holds in marks.items() if holds] or ["up"]


def member_state_cell(member: MemberStatus) -> tuple[str, str | None]:
    states = member_states(member)
    return ",".join(states), COLOURS[states[0]]


def unit_name(move: MoveStatus) -> str:
    return "+".join(move.programs) + (f":{move.index}" if move.index else "")


def copied_share(move: MoveStatus) -> float | None:
    """None unless a copy of known size is under way."""
    return min(move.done_bytes / move.total_bytes, 1) if move.total_bytes and move.phase != "starting" else None


def lines_of(mesh: Status, *, history: bool = False) -> list[Line]:
    """With `history`, a program that waits for nothing tells what last happened to it."""
    moving = {instance_id(name, move.index): move.target for move in mesh.moves for name in move.programs}
    return [line for name, program in mesh.programs.items() for line in _lines(name, program, moving, history)]


def _lines(name: str, program: ProgramStatus, moving: Mapping[str, str], history: bool) -> Iterator[Line]:
    """The program's own reason is given once: on its gravest replica, or else on the last."""
    if not program.instances:
        yield Line(name, name, None, program.why, program.waiting)
        return
    several = len(program.instances) > 1
    bearer = program.instances[-1]
    if several:
        bearer = min(reversed(program.instances), key=lambda each: (each.state != "pending", gravity(each.state)))
    for each in program.instances:
        id = instance_id(name, each.index)
        waits, change = each is bearer and program.waiting, _change(each, program.group, moving.get(id))
        why = program.why if waits or (history and each is bearer) else ""
        own = _trouble(each) or change or _facts(each, program.published)
        remark = "; ".join(filter(None, (own if own not in why else "", why, _standbys(each))))
        lags = each.standby_shortfall or any(standby.behind for standby in each.standbys)
        pressing = bool(waits or change or lags) or each.state not in ("running", "done", "stopped")
        yield Line(name, id if each.index or several else name, each, remark, pressing)


def _trouble(instance: InstanceStatus) -> str:
    reason = "" if instance.state in ("stopped", "done") else instance.reason or ""
    if instance.state not in ("done", "failed") or instance.exit_code is None:
        return reason
    code = f"exit code {instance.exit_code}"
    return code if reason in ("", f"exited with status {instance.exit_code}") else f"{code}: {reason}"


def _change(instance: InstanceStatus, group: GroupStatus | None, target: str | None) -> str:
    """What is about to happen to it."""
    if target:
        return f"moving to {target}"
    for words, seats in (("re-forming on", group.reforming_on), ("proposed for", group.proposed)) if group else ():
        if seats and instance.index < len(seats) and seats[instance.index] != instance.member:
            return f"{words} {seats[instance.index]}"
    return "to be restarted for a change" if instance.outdated else ""


def _facts(instance: InstanceStatus, published: Mapping[str, int]) -> str:
    if instance.state != "running":
        return ""
    facts = {
        "ports": [f"{name} {port}" for name, port in instance.ports.items()],
        "published": [f"{name} {port}" for name, port in published.items()],
        "cores": [core if n == WHOLE_CORE else f"{core} ({n}%)" for core, n in instance.cpus.items()],
        "gpus": [uuid[:_SHORT_UUID] for uuid in instance.gpus],
    }
    return "; ".join(f"{name}: {', '.join(items)}" for name, items in facts.items() if items)


def _standbys(instance: InstanceStatus) -> str:
    ages = [f"{each.member} ({_age(each)})" for each in instance.standbys]
    return f"standby{'s' * (len(ages) > 1)}: {', '.join(ages)}" if ages else ""


def _age(standby: StandbyStatus) -> str:
    age = (
        "no copy yet"
        if standby.age_s is None
        else f"{format_age(standby.age_s)} old"
        if standby.age_s
        else "up to date"
    )
    return f"{age}, behind" if standby.behind else age


def pause_text(pause: PauseStatus) -> str:
    """As "paused by ana@desk, 1h59m left: new switch"."""
    text = "paused" + (f" by {pause.by}" if pause.by else "")
    if pause.left_s is not None:
        text += f", {format_duration(math.ceil(pause.left_s))} left"
    elif pause.by:
        text += " until `sched resume`"
    return text + (f": {pause.reason}" if pause.reason else "")
