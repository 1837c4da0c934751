"""The stored form of records, and the document that is built from them."""

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from meshctl.model.change import read_change
from meshctl.model.codec import encode
from meshctl.model.document import Document
from meshctl.model.edit import Edit
from meshctl.model.errors import NewerFormat
from meshctl.model.leading import Control
from meshctl.model.members import Load, Use
from meshctl.model.moves import Move
from meshctl.model.programs import Instance, Program, Reservation
from meshctl.model.spec import Ready, Spec

WEB = Program("web", "lineage", Spec(("serve", "é"), ready=Ready(tcp=80), ports={"main": 80}))
RECORDS = [
    WEB,
    Instance("web", 0, "lineage", "a", 3, reservation=Reservation(1.0, 2, {"big": 3.0}, (80,))),
    Move("m1", ("web",), 0, "a", "b", "handoff"),
    Load("a", use={"web:0": Use(0.5, 1, 2)}),
    Control(paused=True),
]
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**64 - 1) | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=5), inner, max_size=3),
    max_leaves=6,
)
thorough = settings(max_examples=300)


def assert_read_or_reported(key, raw):
    try:
        doc = Document([read_change(key, raw, 1)])
    except NewerFormat:
        return
    assert (doc.entries[key].record is None) == (key in doc.unreadable)


@pytest.mark.parametrize("record", RECORDS, ids=lambda record: record.key)
def test_a_record_reads_back_as_it_was(record):
    assert read_change(record.key, encode(record), 7).record == record


@thorough
@given(st.sampled_from(RECORDS), st.integers(0, 200), st.integers(0, 4), st.binary(max_size=6))
def test_damaged_bytes_are_read_or_reported(record, at, cut, patch):
    raw = encode(record)
    at %= len(raw)
    assert_read_or_reported(record.key, raw[:at] + patch + raw[at + cut :])


@thorough
@given(st.sampled_from(RECORDS), st.data())
def test_a_field_of_any_type_is_read_or_reported(record, data):
    version, fields = msgpack.unpackb(encode(record))
    fields[data.draw(st.sampled_from(record.__struct_fields__))] = data.draw(VALUES)
    assert_read_or_reported(record.key, msgpack.packb([version, fields]))


def test_deep_nesting_is_reported():
    raw = b"\x92\x01\x81\xa5extra" + b"\x91" * 200_000 + b"\xc0"
    assert "cannot be read" in read_change(Control.key_of(), raw, 1).error


def test_unknown_fields_survive_a_rewrite_at_any_depth():
    version, fields = msgpack.unpackb(encode(WEB))
    fields["colour"], fields["spec"]["shape"], fields["spec"]["ready"]["grpc"] = "red", [1, 2], True
    doc = Document([read_change(WEB.key, msgpack.packb([version, fields]), 1)])
    edit = Edit(doc).put(replace(WEB, stopped=True, spec=replace(WEB.spec, ports={})))
    _, rewritten = msgpack.unpackb(encode(edit.writes[WEB.key], edit.replaces[WEB.key]))
    del fields["spec"]["ports"]
    assert rewritten == fields | {"stopped": True}


def test_a_newer_format_is_refused_by_name():
    with pytest.raises(NewerFormat, match="record d/program/web has format 3"):
        read_change(WEB.key, msgpack.packb([3, "anything"]), 1)


def test_a_record_under_anothers_key_is_reported():
    assert "describes d/program/web" in read_change(Program.key_of("db"), encode(WEB), 1).error


def test_a_mesh_whose_settings_cannot_be_read_counts_as_paused():
    assert Document([read_change(Control.key_of(), b"junk", 1)]).control.paused
