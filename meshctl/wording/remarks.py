"""What `status`, `top` and the page say of members, instances and moves, and which of them need attention."""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, NamedTuple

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
from meshctl.model.arrays import format_numbers
from meshctl.model.hardware import WHOLE_CORE
from meshctl.model.programs import instance_id
from meshctl.model.quantities import format_age, format_duration, format_size
from meshctl.sched.states import State

if TYPE_CHECKING:
    from meshctl.client.overview import InUse

# The gravest first.
COLOURS = {
    **dict.fromkeys(("down", "lost", "failed", "read-only", "full"), "red"),
    **dict.fromkeys(("busy", "draining", "cordoned", "frozen", "pending", "starting"), "yellow"),
    **dict.fromkeys(("up", "running", "done"), "green"),
    "stopped": None,
}
_GRAVITY = {state: position for position, state in enumerate(COLOURS)}
# An array is in the first of these that any of its tasks is in.
_OF_AN_ARRAY: tuple[State, ...] = ("running", "starting", "frozen", "lost", "pending", "failed", "stopped", "done")
_SHORT_UUID = len("GPU-12345678")


class Line(NamedTuple):
    """One instance, a program that has none, or all the tasks of an array."""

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


def member_remark(member: MemberStatus) -> str:
    rule = member.on_owner and f'on_owner = "{member.on_owner}"'
    shunned = "it gets no job for now, as jobs kept failing there" * member.shunned
    return "; ".join(filter(None, (member.busy, rule, shunned)))


def load_shares(member: MemberStatus, use: "InUse") -> tuple[tuple[float, float], tuple[float, float]]:
    """Of its CPU and then of its memory: others' share, and the mesh's."""
    cores, size, others = member.capacity.cpu or 1, member.capacity.mem or 1, member.sensors
    return ((others.foreign_cpu or 0) / cores, use.cpu / cores), ((others.foreign_mem or 0) / size, use.mem / size)


def use_cells(use: "InUse | None") -> tuple[str, str]:
    return (f"{use.cpu:.2f}", format_size(use.mem)) if use and use.mem else ("-", "-")


def unit_name(move: MoveStatus) -> str:
    return "+".join(move.programs) + (f":{move.index}" if move.index else "")


def copied_share(move: MoveStatus) -> float | None:
    """None unless a copy of known size is under way."""
    return min(move.done_bytes / move.total_bytes, 1) if move.total_bytes and move.phase != "starting" else None


def phase_text(move: MoveStatus) -> str:
    share = copied_share(move)
    return f"{move.phase} {share:.0%}" if share is not None and move.phase == "copying" else move.phase


def lines_of(mesh: Status, *, history: bool = False, singly: Container[str] = ()) -> list[Line]:
    """With `history`, a program that waits for nothing tells what last happened to it. Tasks in `singly` get lines."""
    return Lines(history=history, singly=singly).of(mesh)


class Lines:
    """`lines_of` for one status after another. A program whose status is the same object keeps its lines."""

    def __init__(self, *, history: bool = False, singly: Container[str] = ()) -> None:
        self._history, self._singly = history, singly
        self._kept: dict[str, tuple[ProgramStatus, list[Line]]] = {}

    def of(self, mesh: Status) -> list[Line]:
        moving = {instance_id(name, move.index): move.target for move in mesh.moves for name in move.programs}
        movers = {name for move in mesh.moves for name in move.programs}
        lines, arrays = list[Line](), defaultdict[str, list[ProgramStatus]](list)
        before, self._kept = self._kept, {}
        for name, program in mesh.programs.items():
            if program.array and name not in self._singly:
                arrays[program.array].append(program)
                continue
            made = before.get(name)
            if made is None or made[0] is not program or name in movers:
                made = program, list(_lines(name, program, moving, self._history))
            if name not in movers:
                self._kept[name] = made
            lines += made[1]
        if arrays:
            lines = sorted([*lines, *(_array_line(*each) for each in arrays.items())], key=lambda line: line.program)
        return lines


def _array_line(name: str, programs: list[ProgramStatus]) -> Line:
    programs.sort(key=lambda each: each.task or 0)
    tasks = [(program, program.instances[0]) for program in programs]
    states = [task.state for _, task in tasks]
    remarks = [tally("task", states)]
    for state in ("failed", "lost"):
        if found := [(program.task or 0, task) for program, task in tasks if task.state == state]:
            remarks.append(f"{state}: {format_numbers(dict(found), 40)} ({_trouble(found[0][1])})")
    remarks += [program.why for program, task in tasks if task.state == "pending" and program.waiting][:1]
    members = {task.member for _, task in tasks if task.member}
    whole = InstanceStatus(
        0,
        min(set(states), key=_OF_AN_ARRAY.index),
        f"{len(members)} members" if len(members) > 1 else min(members, default=None),
        restarts=sum(task.restarts for _, task in tasks),
        moves=sum(task.moves for _, task in tasks),
    )
    return Line(name, name, whole, "; ".join(remarks), not {"running", "done", "stopped"}.issuperset(states))


def _lines(name: str, program: ProgramStatus, moving: Mapping[str, str], history: bool) -> Iterator[Line]:
    """The program's own reason is given once: on the replica that it is about, on the gravest, or else on the last."""
    if not program.instances:
        yield Line(name, name, None, program.why, program.waiting)
        return
    several = len(program.instances) > 1
    bearer = program.instances[-1]
    if several:
        named = [each for each in program.instances if program.why.startswith(f"{instance_id(name, each.index)} ")]
        among = named or reversed(program.instances)
        bearer = min(among, key=lambda each: (each.state != "pending", gravity(each.state)))
    for each in program.instances:
        id = instance_id(name, each.index)
        waits, change = each is bearer and program.waiting, _change(each, program.group, moving.get(id))
        why = program.why if waits or (history and each is bearer) else ""
        own = _trouble(each) or change or _facts(each, program.published)
        remark = "; ".join(filter(None, (own if own not in why else "", _spent(each) * history, why, _standbys(each))))
        lags = each.standby_shortfall or any(standby.behind for standby in each.standbys)
        pressing = bool(waits or change or lags) or each.state not in ("running", "done", "stopped")
        yield Line(name, id if each.index or several else name, each, remark, pressing)


def _trouble(instance: InstanceStatus) -> str:
    reason = "" if instance.state in ("stopped", "done") else instance.reason or ""
    if instance.state not in ("done", "failed") or instance.exit_code is None:
        return reason
    code = f"exit code {instance.exit_code}"
    return code if reason in ("", f"exited with status {instance.exit_code}") else f"{code}: {reason}"


def _spent(job: InstanceStatus) -> str:
    if job.run_s is None:
        return ""
    run, cpu = (format_duration(round(seconds, 3 if seconds < 1 else 1)) for seconds in (job.run_s, job.cpu_s or 0))
    return f"ran for {run}, CPU time {cpu}, peak memory {format_size(job.peak_mem or 0)}"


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
