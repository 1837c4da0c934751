"""The rules for keys and transactions, checked alike for every back end before anything is sent."""

from collections import Counter
from collections.abc import Sequence

from meshctl.model.errors import MeshError
from meshctl.store.interface import MAX_TXN_BYTES, MAX_TXN_OPS, Condition, Delete, Op, Put


def encode_key(key: str) -> bytes:
    return key.encode(errors="surrogateescape")


def decode_key(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def encode_span(start: str, end: str) -> tuple[bytes, bytes]:
    # etcd gives these bounds other meanings: "this key alone" and "no end".
    if end in ("", "\0"):
        raise MeshError("a range of store keys needs an end")
    return encode_key(start) or b"\0", encode_key(end)


def encode_spans(spans: Sequence[tuple[str, str]]) -> list[tuple[bytes, bytes]]:
    _check_count(len(spans), "ranges")
    return [encode_span(start, end) for start, end in spans]


def check_txn(conditions: Sequence[Condition], ops: Sequence[Op]) -> None:
    _check_count(len(conditions), "conditions")
    _check_count(len(ops), "operations")
    parts = [*conditions, *ops]
    if not all(part.key for part in parts):
        raise MeshError("a store key cannot be empty")
    if (size := sum(map(_size, parts))) > MAX_TXN_BYTES:
        raise MeshError(f"the change is too large for the store: {size} bytes, and at most {MAX_TXN_BYTES} fit")
    _check_written_once(ops)


def _check_count(count: int, what: str) -> None:
    if count > MAX_TXN_OPS:
        raise MeshError(f"the request is too large for the store: {count} {what}, and at most {MAX_TXN_OPS} fit")


def _size(part: Condition | Op) -> int:
    size = len(encode_key(part.key))
    if isinstance(part, Put):
        return size + len(part.value)
    if isinstance(part, Delete):
        return size + len(encode_key(part.end or ""))
    return size


def deleted_span(op: Delete) -> tuple[bytes, bytes]:
    return encode_span(op.key, op.key + "\0" if op.end is None else op.end)


def _check_written_once(ops: Sequence[Op]) -> None:
    """Deletes may overlap each other, as in etcd, but not a Put."""
    deleted = [deleted_span(op) for op in ops if isinstance(op, Delete)]
    for key, count in Counter(encode_key(op.key) for op in ops if isinstance(op, Put)).items():
        if count > 1 or any(start <= key < end for start, end in deleted):
            raise MeshError(f"one transaction writes the key {decode_key(key)!r} twice")
