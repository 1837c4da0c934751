"""A scenario file becomes a Scenario, or an error that names the key and the cause."""

from collections.abc import Mapping
from typing import Any, TypeVar

from meshctl.model import fields
from meshctl.model.document import Document
from meshctl.model.errors import BadInput
from meshctl.model.fields import BadField, Check, at, in_source, record
from meshctl.model.members import OWNER_RULES, Member
from meshctl.model.meshfile import MeshFile, parse_policy
from meshctl.model.names import check_name, shown
from meshctl.model.program_fields import label
from meshctl.model.program_input import PROGRAM_CHECKS, parse_programs
from meshctl.model.quantities import format_duration, parse_size
from meshctl.model.reader import read_table
from meshctl.model.spec import Spec
from meshctl.sched.commands.applying import apply
from meshctl.sim.commands import check_known, parse_command
from meshctl.sim.hardware import HARDWARE_CHECKS, member_of
from meshctl.sim.limits import check_counts, check_work
from meshctl.sim.script import Event, Habits, MemberEvent, Scenario

T = TypeVar("T")

DEFAULT_DURATION_S = 300.0
DEFAULT_MOVE_TIME_S = 2.0


def _series(check: Check[T]) -> Check[tuple[T, ...]]:
    def check_series(value: object) -> tuple[T, ...]:
        if value == []:
            raise BadInput("is empty")
        return fields.list_of(check)(value) if isinstance(value, list) else (check(value),)

    return check_series


def _labels(value: object) -> dict[str, str]:
    """A table, or a list of "label=value"."""
    if isinstance(value, dict):
        words = fields.table_of(fields.word, lambda item: fields.word(shown(item) if isinstance(item, int) else item))
        value = [f"{key}={item}" for key, item in words(value).items()]
    pairs = [term.partition("=")[::2] for term in fields.list_of(label)(value)]
    fields.refuse_repeats(key for key, _ in pairs)
    if "name" in dict(pairs):
        raise BadInput("the label 'name' is built in")
    return dict(pairs)


def _memory(value: object) -> int:
    if (size := parse_size(value)) == 0:
        raise BadInput("a member needs some memory")
    return size


def _list(value: object) -> list[object]:
    if not isinstance(value, list):
        raise BadInput("expected a list of tables; start each with [[events]]")
    return value


_FILE = {
    "sim": fields.table,
    "policy": fields.table,
    "members": fields.table,
    "programs": fields.table,
    "events": _list,
}
_SIM: dict[str, Check[object]] = {"duration": fields.duration(), "move_time": fields.duration()}
_RTT = fields.table_of(fields.name_of("member"), fields.duration())
_MEMBER: dict[str, Check[object]] = {
    "cpu": fields.number(least=0.01),
    "mem": _memory,
    "watts": fields.number(),
    "labels": _labels,
    "rtt": _RTT,
    "owned": fields.boolean,
    "on_owner": fields.choice(*OWNER_RULES),
    **HARDWARE_CHECKS,
}
_HABITS: dict[str, Check[object]] = {
    "on": fields.list_of(fields.name_of("member"), unique=True),
    "use_cpu": _series(fields.number()),
    "use_mem": _series(parse_size),
    "use_disk": parse_size,
    "use_step": fields.duration(least=0.01),
}
_PROGRAM = dict.fromkeys((*PROGRAM_CHECKS, "array"), lambda value: value) | _HABITS
_SWITCHES = ("up", "person", "silent", "fail_moves", "fail_starts", "stall_moves", "postpone_moves")
_EVENT: dict[str, Check[object]] = {
    "at": fields.duration(),
    "do": fields.word,
    "member": fields.name_of("member"),
    "foreign_cpu": fields.number(),
    "foreign_mem": parse_size,
    "psi_cpu": fields.number(most=1),
    "gpu_share": fields.number(most=1),
    "free_disk": parse_size,
    **dict.fromkeys(_SWITCHES, fields.boolean),
}


def read_scenario(data: bytes, source: str) -> Scenario:
    """`source` names the file in errors."""
    return scenario_of(read_table(data, source), source)


def scenario_of(table: Mapping[str, object], source: str) -> Scenario:
    with in_source(source):
        parts = record(table, _FILE)
        check_counts(*(len(parts.get(key, ())) for key in ("members", "programs", "events")))
        with at("sim"):
            sim = record(parts.get("sim", {}), _SIM)
        duration, move_time = sim.get("duration", DEFAULT_DURATION_S), sim.get("move_time", DEFAULT_MOVE_TIME_S)
        members = {name: _member(name, keys) for name, keys in sorted(parts.get("members", {}).items())}
        if not members:
            raise BadField("a scenario needs at least one, such as [members.a] with cpu and mem", "members")
        programs: dict[str, tuple[Spec, Habits]] = {}
        for name, keys in sorted(parts.get("programs", {}).items()):
            programs |= _programs(name, keys, members)
            check_counts(len(members), len(programs), 0)
        mesh = MeshFile(parse_policy(parts.get("policy", {})), {name: spec for name, (spec, _) in programs.items()})
        events = _events(parts.get("events", []), duration, members, mesh.programs)
        habits = {name: each for name, (_, each) in programs.items()}
        scenario = Scenario(source, duration, move_time, mesh, members, habits, events, _round_trips(parts["members"]))
        check_work(scenario)
    apply(Document(), mesh, source, "")  # for its checks across programs
    return scenario


def _member(name: str, keys: object) -> Member:
    with at("members"):
        check_name("member", name)
    with at("members", name):
        given = record(keys, _MEMBER, required=("cpu", "mem"))
        return member_of(name, {key: value for key, value in given.items() if key != "rtt"})


def _round_trips(tables: Mapping[str, Mapping[str, object]]) -> dict[frozenset[str], float]:
    """One end's word holds for both."""
    found: dict[frozenset[str], float] = {}
    for name, keys in sorted(tables.items()):
        with at("members", name, "rtt"):
            for peer, seconds in _RTT(keys.get("rtt", {})).items():
                if check_known("member", peer, tables) == name:
                    raise BadField("names the member itself", peer)
                if (other := found.setdefault(frozenset((name, peer)), seconds)) != seconds:
                    raise BadField(f"{peer} gives {format_duration(other)} for the same round trip", peer)
    return found


def _programs(name: str, keys: object, members: Mapping[str, Member]) -> dict[str, tuple[Spec, Habits]]:
    with at("programs", name):
        given = record(keys, _PROGRAM)
    specs = parse_programs(name, {key: given[key] for key in given if key not in _HABITS}, need_command=False)
    with at("programs", name):
        habits = _habits(given, next(iter(specs.values())), members)
    return {each: (spec, habits) for each, spec in specs.items()}


def _habits(given: dict[str, Any], spec: Spec, members: Mapping[str, Member]) -> Habits:
    use_cpu, use_mem = given.get("use_cpu", (spec.cpu,)), given.get("use_mem", (spec.mem,))
    if spec.cpu_limit is not None:
        use_cpu = tuple(min(cores, spec.cpu_limit) for cores in use_cpu)
    habits = Habits(given.get("on", ()), use_cpu, use_mem, given.get("use_disk", 0), given.get("use_step"))
    with at("on"):
        for member in habits.on:
            check_known("member", member, members)
        if spec.replicas != "all" and len(habits.on) > spec.replicas:
            raise BadInput(f"names {len(habits.on)} members, but replicas is {spec.replicas}")
    if habits.steps > 1 and habits.use_step is None:
        raise BadField("a list in use_cpu or use_mem needs this key: how long each value lasts", "use_step")
    if spec.mem_limit is not None and max(use_mem) > spec.mem_limit:
        raise BadField("is above mem_limit", "use_mem")
    return habits


def _events(
    tables: list[object], duration: float, members: Mapping[str, Member], programs: Mapping[str, Spec]
) -> tuple[Event, ...]:
    events = []
    said: dict[tuple[float, str, str], object] = {}
    for position, keys in enumerate(tables):
        with at("events", position):
            events.append(event := _event(record(keys, _EVENT, required=("at",)), members, programs))
            if event.at > duration:
                raise BadField(f"{format_duration(event.at)} is after the end, {format_duration(duration)}", "at")
            if isinstance(event, MemberEvent):
                for key, value in event.changes.items():
                    if said.setdefault((event.at, event.member, key), value) != value:
                        raise BadField(f"another event gives {event.member} another value at the same time", key)
    return tuple(sorted(events, key=lambda event: event.at))


def _event(given: dict[str, Any], members: Mapping[str, Member], programs: Mapping[str, Spec]) -> Event:
    when = given.pop("at")
    if "do" in given:
        line = given.pop("do")
        if given:
            raise BadField("cannot stand beside `do`; write two events, or name the member in the command", min(given))
        with at("do"):
            return parse_command(when, line, members, programs)
    if "member" not in given:
        raise BadInput("needs `do`, or `member` and what changes there")
    with at("member"):
        member = check_known("member", given.pop("member"), members)
    if not given:
        raise BadInput(f"changes nothing about {member}; add a key such as foreign_cpu or up")
    return MemberEvent(when, member, given)
