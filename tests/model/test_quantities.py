import pytest
from hypothesis import given
from hypothesis import strategies as st

from meshctl.model.errors import BadInput
from meshctl.model.quantities import format_duration, format_size, parse_duration, parse_size

DURATIONS = {"500ms": 0.5, "1h30m": 5400, "1h 30 min": 5400, "7d": 604800, " 30 Sec ": 30, "2.5": 2.5, 10: 10, 0: 0}
SIZES = {"512MiB": 2**29, "2GB": 2 * 10**9, "123B": 123, "1.5G": 3 * 2**29, "2 gib": 2**31, "2Gi": 2**31, 0: 0, "0": 0}


@pytest.mark.parametrize(("written", "seconds"), DURATIONS.items())
def test_durations(written, seconds):
    assert parse_duration(written) == seconds


@pytest.mark.parametrize(("written", "size"), SIZES.items())
def test_sizes(written, size):
    assert parse_size(written) == size


@pytest.mark.parametrize(
    ("parse", "written", "cause"),
    [
        (parse_duration, -1, "negative"),
        (parse_duration, "-5s", "negative"),
        (parse_duration, float("nan"), "finite"),
        (parse_duration, True, "not a duration"),
        (parse_duration, "1h30", "not a duration"),
        (parse_duration, "3 months", "not a duration"),
        (parse_duration, "", "not a duration"),
        (parse_duration, "1,5s", "comma"),
        (parse_duration, 10**400, "100 years"),
        (parse_size, 512, "no unit"),
        (parse_size, "512", "no unit"),
        (parse_size, False, "not a size"),
        (parse_size, "2 gigs", "not a size"),
        (parse_size, "-1G", "negative"),
        (parse_size, "1,024M", "comma"),
        (parse_size, "0.1B", "less than one byte"),
        (parse_size, "9999PiB", "limit"),
    ],
    ids=lambda value: str(getattr(value, "__name__", value))[:20],
)
def test_a_bad_quantity_names_its_cause(parse, written, cause):
    with pytest.raises(BadInput, match=cause):
        parse(written)


def test_formats():
    durations = {0: "0s", 0.04: "40ms", 2.5: "2.5s", 59.9999: "1m", 5400: "1h30m", 90061: "1d1h1m1s", -3: "-3s"}
    sizes = {0: "0 B", 1023: "1023 B", 2**20 - 1: "1 MiB", 3 * 2**29: "1.5 GiB", -2048: "-2 KiB", 2**60: "1024 PiB"}
    assert {seconds: format_duration(seconds) for seconds in durations} == durations
    assert {size: format_size(size) for size in sizes} == sizes


@given(st.integers(0, 10**12))
def test_a_formatted_duration_reads_back(ms):
    assert parse_duration(format_duration(ms / 1000)) == ms / 1000
