import pytest

from meshctl.model.errors import BadInput
from meshctl.model.names import check_name, split_instance, suggestion


@pytest.mark.parametrize("name", ["web", "Lab-PC-07.cs.example.org", "3d_render", "café", "x" * 128])
def test_usual_names_pass(name):
    assert check_name("member", name) == name


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("", "is empty"),
        ("a/b", "contains '/'"),
        ("a..b", "contains '..'"),
        ("a:1", "contains ':'"),
        ("a b", "contains ' '"),
        ("a\n", r"contains '\n'"),
        ("\x1b[2J", r"contains '\x1b'"),
        ("a\udcff", r"contains '\udcff'"),
        ("-rf", "starts with '-'"),
        (".", "starts with '.'"),
        ("é" * 65, "128 bytes"),
    ],
)
def test_a_bad_name_gets_a_printable_cause(name, cause):
    with pytest.raises(BadInput, match=r"^the mesh name") as caught:
        check_name("mesh", name)
    assert cause in str(caught.value)
    assert str(caught.value).isprintable()


def test_split_instance():
    assert [split_instance(text) for text in ("web", "web:0", "web:12")] == [("web", None), ("web", 0), ("web", 12)]


@pytest.mark.parametrize("text", ["web:", "web:-1", "web:x", "web:1:2", ":1", "web:²"])
def test_a_bad_instance_is_refused(text):
    with pytest.raises(BadInput):
        split_instance(text)


def test_suggestion():
    assert suggestion("DWEL", ["hold", "dwell"]) == " (did you mean 'dwell'?)"
    assert suggestion("zebra", ["hold", "dwell"]) == ""
