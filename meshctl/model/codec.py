"""The stored form of a value: the msgpack array `[format, {field: value}]`."""

from functools import cache
from types import GenericAlias
from typing import Any, Literal, TypeVar

import msgpack
import msgspec

from meshctl.model.errors import MeshError, NewerFormat

FORMAT = 1

T = TypeVar("T", bound=msgspec.Struct)

_FAULTS = (msgspec.DecodeError, UnicodeError, RecursionError)
_envelope = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])


class Undecodable(MeshError):
    pass


def encode(value: msgspec.Struct, replaces: bytes = b"") -> bytes:
    """Fields in `replaces` that this version does not know are carried over."""
    fields = msgspec.to_builtins(value)
    if replaces:
        _carry_unknown(value, fields, msgpack.unpackb(replaces, strict_map_key=False)[1])
    packed: bytes = msgpack.packb([FORMAT, fields])
    return packed


def decode(kind: type[T], data: bytes, where: str) -> T:
    try:
        value: T = _whole_decoder(kind).decode(data)[1]
    except _FAULTS:
        return _decode_in_steps(kind, data, where)
    return value


def _decode_in_steps(kind: type[T], data: bytes, where: str) -> T:
    """Slower, but it tells another format from damage."""
    try:
        version, body = _envelope.decode(data)
        if version > FORMAT:
            raise NewerFormat(f"{where} has format {version}, and this meshctl reads up to {FORMAT}: upgrade meshctl")
        value: T = msgspec.msgpack.decode(body, type=kind)
    except _FAULTS as error:
        raise Undecodable(f"{where} cannot be read: {error}") from None
    return value


@cache
def _whole_decoder(kind: type[msgspec.Struct]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(GenericAlias(tuple, (Literal[FORMAT], kind)))


def _carry_unknown(value: msgspec.Struct, fields: dict[str, Any], old_fields: dict[str, Any]) -> None:
    for name, old in old_fields.items():
        if name not in value.__struct_fields__:
            fields[name] = old
        elif isinstance(inner := getattr(value, name), msgspec.Struct) and isinstance(old, dict):
            _carry_unknown(inner, fields.setdefault(name, {}), old)
