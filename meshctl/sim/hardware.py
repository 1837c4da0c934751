"""A simulated member's cores, GPUs and abilities, from its keys in a scenario file."""

from typing import Any

from meshctl.model import fields
from meshctl.model.errors import BadInput
from meshctl.model.fields import BadField, Check, at, record
from meshctl.model.hardware import WHOLE_CORE, Gpu, NumaNode, gpu_labels
from meshctl.model.members import Member
from meshctl.model.quantities import parse_size
from meshctl.sched.hardware.cores import pieces_of

MAX_CORES = 4096
MAX_GPUS = 64
DEFAULT_GPU_MEM = 16 << 30

_NODE: dict[str, Check[object]] = {"cpus": fields.list_of(fields.integer(), unique=True), "mem": parse_size}
_GPU: dict[str, Check[object]] = {"uuid": fields.word, "mem": parse_size, "model": fields.word}


def _node(value: object) -> NumaNode:
    return NumaNode(**record(value, _NODE, required=("cpus", "mem")))


def _gpu(value: object) -> dict[str, Any]:
    keys = {"mem": DEFAULT_GPU_MEM} | record(value if isinstance(value, dict) else {"mem": value}, _GPU)
    if not keys["mem"]:
        raise BadInput("a GPU needs some memory")
    return keys


def _gpus(value: object) -> tuple[dict[str, Any], ...]:
    """A count, or a list of sizes or of tables."""
    listed = value if isinstance(value, list) else [{}] * fields.integer(most=MAX_GPUS)(value)
    return fields.list_of(_gpu)(listed)


def _lacks(value: object) -> dict[str, str]:
    return dict.fromkeys(fields.list_of(fields.choice("state_path", "image"), unique=True)(value), "so the file says")


HARDWARE_CHECKS: dict[str, Check[object]] = {
    "cpu_pieces": fields.list_of(fields.integer()),
    "max_shared_cores": fields.integer(),
    "numa": fields.list_of(_node),
    "gpus": _gpus,
    "lacks": _lacks,
}


def member_of(name: str, given: dict[str, Any]) -> Member:
    pieces = given.pop("cpu_pieces", None)
    if pieces is None:
        whole, rest = divmod(min(pieces_of(given["cpu"]), MAX_CORES * WHOLE_CORE), WHOLE_CORE)
        pieces = [WHOLE_CORE] * whole + [rest] * bool(rest)
    if not 0 < len(pieces) <= MAX_CORES:
        raise BadField(f"needs from 1 to {MAX_CORES} cores", "cpu_pieces")
    with at("numa"):
        _check_nodes(given.get("numa", ()), len(pieces))
    gpus = tuple(Gpu(**({"uuid": f"GPU-{name}-{n}"} | keys)) for n, keys in enumerate(given.pop("gpus", ())))
    with at("gpus"):
        fields.refuse_repeats(gpu.uuid for gpu in gpus)
    labels = gpu_labels(gpus) | given.pop("labels", {})
    return Member(name, name, cores=dict(enumerate(pieces)), gpus=gpus, labels=labels, **given)


def _check_nodes(nodes: tuple[NumaNode, ...], cores: int) -> None:
    named = [core for node in nodes for core in node.cpus]
    fields.refuse_repeats(named)
    if named and max(named) >= cores:
        raise BadInput(f"there is no core {max(named)}; the cores are 0 to {cores - 1}")
