"""One program's table becomes a Spec: the defaults that depend on other keys, and keys that contradict."""

from typing import Any

import msgspec

from meshctl.model.arrays import parse_numbers, task_name
from meshctl.model.errors import BadInput
from meshctl.model.fields import BadField, at, record
from meshctl.model.keys import checks_of
from meshctl.model.names import check_name, shown, suggestion
from meshctl.model.quantities import format_size
from meshctl.model.spec import Spec
from meshctl.model.variables import check_variables

# A whole unit's specs must fit one etcd request of 1.5 MiB.
MAX_SPEC_BYTES = 16 * 1024

PROGRAM_CHECKS = checks_of(Spec)


def parse_programs(name: str, table: object, *, need_command: bool = True) -> dict[str, Spec]:
    """One program, or with the key `array`, its tasks."""
    if not (isinstance(table, dict) and "array" in table):
        return {name: parse_program(name, table, need_command=need_command)}
    with at("programs", name):
        with at("array"):
            numbers = parse_numbers(table["array"])
            check_name("program", task_name(name, numbers[-1]))
        if "task" in table:
            raise BadField("array numbers the tasks; leave this key out", "task")
    keys = {key: value for key, value in table.items() if key != "array"}
    spec = _parse(name, keys | {"task": numbers[0]}, need_command)
    return {task_name(name, number): msgspec.structs.replace(spec, task=number) for number in numbers}


def parse_program(name: str, table: object, *, need_command: bool = True) -> Spec:
    """Checks all that can be checked without knowing the other programs."""
    spec = _parse(name, table, need_command)
    if spec.task is not None and not name.endswith(f".{spec.task}"):
        cause = f"only a program named NAME.{spec.task} can be that task; the key array makes tasks"
        raise BadField(cause, "programs", name, "task")
    return spec


def _parse(name: str, table: object, need_command: bool) -> Spec:
    with at("programs"):
        check_name("program", name)
    with at("programs", name):
        has_own = not need_command or (isinstance(table, dict) and "image" in table)
        given = record(table, PROGRAM_CHECKS, required=[] if has_own else ["command"])
        spec = Spec(**(implied_by(given) | given))
        _check_size(spec)
        _check_resources(spec)
        _check_group(spec)
        _check_min_running(spec)
        _check_labels(spec)
        check_pin(spec)
        _check_relations(name, spec)
        _check_ready(spec)
        _check_health(spec)
        _check_publish(spec)
        _check_standbys(spec)
        _check_job(spec)
        _check_task(spec)
        _check_memory(spec)
        check_variables(spec)
    return spec


def implied_by(given: dict[str, Any]) -> dict[str, Any]:
    implied = {key: given[f"{key}_limit"] for key in ("cpu", "mem") if f"{key}_limit" in given}
    if given.get("migrate") == "stateless":
        implied |= {"on_loss": "replace", "exclusive": False}
    if given.get("lockstep"):
        implied |= {"exclusive": True, "replicas": given.get("group_size", 1)}
    if given.get("task") is not None:
        implied = {"kind": "job", "cpu": 1.0} | implied
    if given.get("files") and (implied | given).get("kind") == "job" and _can_have_standbys(given):
        implied["standbys"] = 1
    return implied


def _can_have_standbys(given: dict[str, Any]) -> bool:
    is_bound = given.get("lockstep") or given.get("colocate_with") or given.get("replicas") == "all"
    return not is_bound and given.get("migrate") != "stateless"


def _check_job(spec: Spec) -> None:
    if spec.time_limit is not None and spec.kind != "job":
        raise BadField('only a job has one; a service runs until it is stopped. Set kind = "job"', "time_limit")
    if spec.setup and spec.image:
        raise BadField("a container cannot use what is set up on its member; build that into the image", "setup")


def _check_memory(spec: Spec) -> None:
    if not spec.keeps_memory:
        return
    for key, is_set, cause in (
        ("lockstep", spec.lockstep, "the connections between the ranks cannot be part of a checkpoint"),
        ("gpus", spec.gpus or spec.gpu_mem, "what is on a GPU cannot be part of a checkpoint"),
        ("image", spec.image, "meshctl takes no checkpoint of a container"),
        ("ports", "auto" in spec.ports.values(), 'a process keeps its ports when it moves, so none can be "auto"'),
    ):
        if is_set:
            raise BadField(f'cannot be used with migrate = "memory": {cause}', key)


def _check_task(spec: Spec) -> None:
    if spec.task is None:
        if spec.at_once is not None:
            raise BadField("only an array has tasks to count", "at_once")
        return
    for key, allowed in (("kind", "job"), ("lockstep", False), ("replicas", 1), ("colocate_with", None)):
        if getattr(spec, key) != allowed:
            raise BadField("each task of an array is one job, which runs by itself", key)
    if spec.publish:
        raise BadField("the tasks of an array cannot share a published port", "publish")


def _check_size(spec: Spec) -> None:
    if (size := len(msgspec.msgpack.encode(spec))) > MAX_SPEC_BYTES:
        limit = format_size(MAX_SPEC_BYTES)
        raise BadInput(f"takes {size} bytes, over the limit of {limit}; move long scripts or values into files")


def _check_resources(spec: Spec) -> None:
    if spec.cpu_limit is not None and spec.cpu_limit < spec.cpu:
        raise BadField(f"{spec.cpu_limit:g} is below the reservation, cpu = {spec.cpu:g}", "cpu_limit")
    if spec.mem_limit is not None and spec.mem_limit < spec.mem:
        cause = f"{format_size(spec.mem_limit)} is below the reservation, mem = {format_size(spec.mem)}"
        raise BadField(cause, "mem_limit")
    if spec.bind_cpus and spec.cpu < 0.01:
        raise BadField("needs cpu, the cores to bind, of at least 0.01", "bind_cpus")


def _check_group(spec: Spec) -> None:
    if not spec.lockstep:
        if spec.group_size:
            raise BadField("only a group has a size; add lockstep = true, or use replicas", "group_size")
        return
    if not spec.group_size:
        raise BadField("a lockstep program needs this key: how many ranks it has", "group_size")
    if spec.replicas != spec.group_size:
        raise BadField(f"{shown(spec.replicas)} differs from group_size, {spec.group_size}; leave it out", "replicas")
    if not spec.exclusive:
        raise BadField("a lockstep program is always exclusive", "exclusive")
    if spec.colocate_with:
        raise BadField("a lockstep program cannot follow another", "colocate_with")
    if spec.can_move:
        raise BadField("a rank never moves by itself, so it is never asked", "can_move")


def _check_min_running(spec: Spec) -> None:
    if spec.min_running is None:
        return
    if spec.lockstep:
        raise BadField("the ranks of a lockstep program all stop together", "min_running")
    if spec.replicas != "all" and spec.min_running > spec.replicas:
        raise BadField(f"{spec.min_running} is more than replicas, {spec.replicas}", "min_running")


def check_pin(spec: Spec) -> None:
    if not spec.pin:
        return
    if spec.replicas == "all":
        raise BadField('contradicts replicas = "all"; give a number of replicas, or use require', "pin")
    if len(spec.pin) < spec.replicas:
        raise BadField(f"{spec.replicas} replicas need a member each, but this names {len(spec.pin)}", "pin")
    required = [label for label in spec.require if label.startswith("name=")]
    for member in spec.pin:
        if (own := f"name={member}") in spec.forbid or required not in ([], [own]):
            raise BadField(f"require or forbid rules out {shown(member)}", "pin")


def _check_labels(spec: Spec) -> None:
    for key, labels in (("require", spec.require), ("prefer", spec.prefer)):
        if both := sorted(set(labels) & set(spec.forbid)):
            raise BadField(f"{shown(both[0])} is also in forbid", key)
    for key, labels in (("require", spec.require), ("standby_require", spec.standby_require)):
        required: dict[str, str] = {}
        for label in labels:
            first = required.setdefault(label.partition("=")[0], label)
            if first != label:
                raise BadField(f"no member can have both {shown(first)} and {shown(label)}", key)


def _check_standbys(spec: Spec) -> None:
    if not spec.standbys:
        return
    if spec.migrate == "stateless":
        raise BadField('with migrate = "stateless" there is no state to keep', "standbys")
    if spec.replicas == "all":
        raise BadField('with replicas = "all" each replica belongs to its member, and starts nowhere else', "standbys")
    if spec.lockstep:
        raise BadField("the ranks of a lockstep program cannot be synced at one instant", "standbys")


def related(spec: Spec) -> dict[str, tuple[str, ...]]:
    """The other programs that it names, by key."""
    followed = (spec.colocate_with,) if spec.colocate_with else ()
    return {"colocate_with": followed, "apart_from": spec.apart_from, "feeds": spec.feeds}


def _check_relations(name: str, spec: Spec) -> None:
    for key, names in related(spec).items():
        if name in names:
            raise BadField("names the program itself", key)
    if spec.colocate_with in spec.apart_from:
        raise BadField(f"{shown(spec.colocate_with)} is also its colocate_with", "apart_from")


def _check_ready(spec: Spec) -> None:
    port = spec.ready.tcp if spec.ready else None
    if isinstance(port, str) and port not in spec.ports:
        cause = f"{shown(port)} is neither a number nor a name in ports{suggestion(port, spec.ports)}"
        raise BadField(cause, "ready", "tcp")


def _check_health(spec: Spec) -> None:
    if spec.unhealthy_after is None:
        return
    if spec.ready is None:
        raise BadField("needs ready, the check that tells whether it is healthy", "unhealthy_after")
    if spec.lockstep:
        raise BadField("a rank is never restarted by itself", "unhealthy_after")


def _check_publish(spec: Spec) -> None:
    for name, port in spec.publish.items():
        if name not in spec.ports:
            raise BadField(f"is not a name in ports{suggestion(name, spec.ports)}", "publish", name)
        if port in spec.ports.values():
            cause = f'every member listens on {port}, so the program cannot; in ports, give it "auto" or another number'
            raise BadField(cause, "publish", name)
