"""A later version's fields stay, through a rewrite, on the element that they were stored on and on no other."""

import msgpack
import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from meshctl.model.codec import encode
from meshctl.model.copies import Copy
from meshctl.model.hardware import Allocation, NumaNode
from meshctl.model.members import Load, Marks, Member, OwnerClaim, Report, Use
from meshctl.model.moves import Move
from meshctl.model.process import Process

WEB, DB = (Process(f"{name}:0", "line", 1, 1, "starting") for name in ("web", "db"))
FIRST, SECOND, THIRD = (Copy(f"p:{index}", "current", "line", 1) for index in range(3))
SMALL, LARGE = NumaNode((0,), 1), NumaNode((1,), 2)


def tags_after(old, field, new):
    """Each element of the old field is stored with its key or position as "tag". Returns the new ones' tags."""
    version, fields = msgpack.unpackb(encode(old), strict_map_key=False)
    stored = fields[field]
    for key in stored if isinstance(stored, dict) else range(len(stored)):
        stored[key]["tag"] = key
    rewritten = encode(replace(old, **{field: new}), msgpack.packb([version, fields]))
    elements = msgpack.unpackb(rewritten, strict_map_key=False)[1].get(field, [])
    return [each.get("tag") for each in (elements.values() if isinstance(elements, dict) else elements)]


@pytest.mark.parametrize(
    ("new", "tags"),
    [
        ({"db:0": DB, "web:0": replace(WEB, state="running", pid=7)}, ["db:0", "web:0"]),
        ({"web:0": replace(WEB, epoch=2), "db:0": DB}, [None, "db:0"]),
        ({"new:0": replace(WEB, id="new:0")}, [None]),
        ({}, []),
    ],
)
def test_in_a_dict_they_stay_with_the_same_launch(new, tags):
    assert tags_after(Report("a", {"web:0": WEB, "db:0": DB}), "processes", new) == tags


def test_in_a_dict_of_plain_values_the_key_decides():
    assert tags_after(Load("a", use={"p:0": Use(), "p:1": Use(1.0)}), "use", {"p:1": Use(), "p:2": Use()}) == [
        "p:1",
        None,
    ]
    move = Move("m", ("p",), 0, "a", "b", on_target={"p:0": Allocation({3: 100})})
    assert tags_after(move, "on_target", move.on_target) == ["p:0"]


@given(st.lists(st.sampled_from([FIRST, SECOND, THIRD]), unique=True), st.booleans())
def test_in_a_tuple_they_follow_their_element_to_any_position(copies, superseded):
    new = tuple(replace(copy, superseded=superseded) for copy in copies)
    tags = [{FIRST: 0, SECOND: 1}.get(copy) for copy in copies]
    assert tags_after(Report("a", copies=(FIRST, SECOND)), "copies", new) == tags


@pytest.mark.parametrize(
    ("old", "new", "tags"),
    [
        ((SMALL, LARGE), (LARGE, SMALL), [1, 0]),
        ((SMALL, LARGE), (replace(SMALL, mem=9), LARGE), [None, 1]),
        ((SMALL, SMALL), (SMALL, LARGE, SMALL), [0, None, 1]),
        ((SMALL, SMALL), (SMALL,), [None]),
    ],
)
def test_an_element_with_no_identity_must_be_unchanged_and_unmistakable(old, new, tags):
    assert tags_after(Member("a", "id", 1.0, 1, numa=old), "numa", new) == tags


@pytest.mark.parametrize(("id", "kept"), [("one", True), ("two", False)])
def test_a_nested_value_that_is_replaced_takes_them_along(id, kept):
    stored = msgpack.packb([1, {"name": "a", "claim": {"id": "one", "tag": 1}}])
    assert ("tag" in msgpack.unpackb(encode(Marks("a", claim=OwnerClaim(id, 5.0)), stored))[1]["claim"]) == kept
