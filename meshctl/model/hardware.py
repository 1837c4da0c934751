"""A member's cores and GPUs, and the part of them that one instance is given."""

from collections.abc import Sequence

from meshctl.model.frozen import Frozen

WHOLE_CORE = 100  # pieces


class NumaNode(Frozen, frozen=True):
    cpus: tuple[int, ...]
    mem: int


class Gpu(Frozen, frozen=True):
    IDENTITY = ("uuid",)
    uuid: str
    mem: int
    model: str = ""


class Allocation(Frozen, frozen=True):
    cores: dict[int, int] = {}  # pieces, by core
    node: int | None = None  # position in the member's `numa`, if one node has all its cores and its memory
    node_mem: int = 0
    gpus: tuple[str, ...] = ()  # UUIDs
    gpu_mem: int = 0  # 0: the GPUs are its alone


def gpu_labels(gpus: Sequence[Gpu]) -> dict[str, str]:
    labels = {"gpu": "true"} if gpus else {}
    models = {gpu.model for gpu in gpus}
    if len(models) == 1 and (model := models.pop()):
        labels["gpu_model"] = "-".join(model.split())
    return labels
