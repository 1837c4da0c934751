"""The stored form of a value, in msgpack.

[1, {field: value}]                       what every version can read
[2, [[capability, ...], {field: value}]]  a record that only a version with those capabilities may read
"""

from functools import cache
from types import GenericAlias
from typing import Any, Literal, TypeVar

import msgpack
import msgspec

from meshctl.model import capabilities
from meshctl.model.errors import MeshError, NewerFormat
from meshctl.model.record import Record
from meshctl.model.unknown_fields import carry_unknown

PLAIN = 1
WITH_NEEDS = 2
FORMAT = WITH_NEEDS  # the newest

T = TypeVar("T", bound=msgspec.Struct)

_FAULTS = (msgspec.DecodeError, UnicodeError, RecursionError)
_pack = msgspec.msgpack.Encoder().encode
_envelope = msgspec.msgpack.Decoder(tuple[int, msgspec.Raw])
_needs_and_fields = msgspec.msgpack.Decoder(tuple[tuple[str, ...], msgspec.Raw])


class Undecodable(MeshError):
    pass


def encode(value: msgspec.Struct, replaces: bytes = b"") -> bytes:
    """Fields in `replaces` that this version does not know are carried over."""
    fields = _with_unknown(value, replaces) if replaces else value
    needs = value.needs if isinstance(value, Record) else ()
    return _pack((WITH_NEEDS, (sorted(set(needs)), fields)) if needs else (PLAIN, fields))


def decode(kind: type[T], data: bytes, where: str) -> T:
    try:
        value: T = _plain_decoder(kind).decode(data)[1]
    except _FAULTS:
        return _decode_in_steps(kind, data, where)
    return value


def _decode_in_steps(kind: type[T], data: bytes, where: str) -> T:
    """Slower, but it tells another format from damage."""
    try:
        value: T = _fields_decoder(kind).decode(_fields_in(data, where))
    except _FAULTS as error:
        raise Undecodable(f"{where} cannot be read: {error}") from None
    return value


def _fields_in(data: bytes, where: str) -> msgspec.Raw:
    version, body = _envelope.decode(data)
    if version > FORMAT:
        raise NewerFormat(f"{where} has format {version}, and this meshctl reads up to {FORMAT}: upgrade meshctl")
    if version == WITH_NEEDS:
        needs, body = _needs_and_fields.decode(body)
        if not capabilities.KNOWN.issuperset(needs):
            lacking = min(set(needs) - capabilities.KNOWN)
            raise NewerFormat(f"{where} needs {lacking!r}, which this meshctl lacks: upgrade meshctl")
    return body


def _with_unknown(value: msgspec.Struct, replaces: bytes) -> object:
    stored = bytes(_fields_in(replaces, "the record that is replaced"))
    old = _fields_decoder(type(value)).decode(stored)
    if _pack(old) == stored:  # nothing was skipped: the usual case, and far quicker than a walk
        return value
    old_fields = msgpack.unpackb(stored, strict_map_key=False, use_list=False)
    if msgspec.to_builtins(old) == old_fields:  # the bytes differ only where a float was stored as an integer
        return value
    fields = msgspec.to_builtins(value)
    carry_unknown(value, fields, old, old_fields)
    return fields


@cache
def _plain_decoder(kind: type[msgspec.Struct]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(GenericAlias(tuple, (Literal[PLAIN], kind)))


@cache
def _fields_decoder(kind: type[msgspec.Struct]) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
