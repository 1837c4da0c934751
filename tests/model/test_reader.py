import pytest

from meshctl.model.errors import BadInput
from meshctl.model.reader import MAX_FILE_BYTES, read_table


@pytest.mark.parametrize("text", ['\n[a]\nb = """é\nx"""\n', '\n{"a":\n{"b": "é\\nx"}}\n'])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_reads_the_same_however_it_was_saved(text, encoding, newline):
    assert read_table(text.replace("\n", newline).encode(encoding), "-") == {"a": {"b": "é\nx"}}


@pytest.mark.parametrize(
    ("source", "data", "cause"),
    [
        ("m.toml", b"a = 1\nb = \n", "not valid TOML: .*line 2"),
        ("m.toml", b"a = 1\na = 2\n", "not valid TOML: .*line 2"),
        ("m.toml", b"a = 1\n# caf\xe9\n", "line 2 is not UTF-8"),
        ("m.json", b'{"a": {"b": 1, "b": 2}}', "the key 'b' is given twice"),
        ("m.json", b'{"a": 1,\n}', "not valid JSON: .*line"),
        ("m.toml", "a = 1\r\nb =\xa01".encode(), r"not valid TOML: .*line 2.*the character there is '\\xa0'"),
        ("m.json", b"[1]", "expected a JSON object, not a list"),
        pytest.param("m.toml", b"a = " + b"[" * 100_000, ".*nested", id="deep"),
        pytest.param("m.toml", b"a = " + b"9" * 5000, "not valid TOML", id="long number"),
    ],
)
def test_a_broken_file_names_itself_and_the_cause(source, data, cause):
    with pytest.raises(BadInput, match=f"^{source}: {cause}"):
        read_table(data, source)


def test_the_size_limit_is_stated():
    with pytest.raises(BadInput, match="limit of 16 MiB"):
        read_table(b"#" * (MAX_FILE_BYTES + 1), "m.toml")
