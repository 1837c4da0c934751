"""Durations and sizes, as people write and read them."""

import math
import re
from fractions import Fraction

from meshctl.model.errors import BadInput
from meshctl.model.names import shown

MAX_SECONDS = 100 * 365 * 86400
MAX_BYTES = 2**60

_AMOUNT = r"(?:\d{1,30}(?:\.\d{0,30})?|\.\d{1,30})"
_SECONDS_PER = {
    spelling: seconds
    for spellings, seconds in {
        "ms msec msecs millisecond milliseconds": Fraction(1, 1000),
        "s sec secs second seconds": Fraction(1),
        "m min mins minute minutes": Fraction(60),
        "h hr hrs hour hours": Fraction(3600),
        "d day days": Fraction(86400),
        "w week weeks": Fraction(7 * 86400),
    }.items()
    for spelling in spellings.split()
}
_BYTES_PER: dict[str, int] = {"b": 1, "byte": 1, "bytes": 1} | {
    prefix + suffix: base**power
    for power, prefix in enumerate("kmgtp", start=1)
    for suffix, base in (("", 1024), ("i", 1024), ("ib", 1024), ("b", 1000))
}


def parse_duration(value: object) -> float:
    """Seconds, from a number of them or from text such as "500ms", "30 sec" or "1h30m"."""
    text = _unsigned_text(value, "duration")
    seconds = value if isinstance(value, int | float) else _seconds_in(text)
    if seconds is None or isinstance(value, bool):
        raise BadInput(f'{shown(value)} is not a duration; write one like "500ms", "10s", "5m", "1h30m" or "7d"')
    if seconds > MAX_SECONDS:
        raise BadInput(f"{shown(value)} is longer than the limit of 100 years")
    return float(seconds)


def check_lasts(seconds: float | None) -> float | None:
    """For how long something is to hold. None is without end."""
    if seconds == 0:
        raise BadInput("the time must be longer than 0s")
    return seconds


def parse_size(value: object) -> int:
    """Bytes, from text with a unit. "2G", "2Gi" and "2GiB" count in 1024s, "2GB" in 1000s; case is ignored."""
    match = re.fullmatch(rf"({_AMOUNT})\s*([a-z]*)", _unsigned_text(value, "size"))
    if match is None or (match[2] and match[2] not in _BYTES_PER):
        raise BadInput(f'{shown(value)} is not a size; write one like "512MiB", "2GB", "1.5G" or "123B"')
    amount, unit = int(match[1]) if match[1].isdecimal() else Fraction(match[1]), match[2]
    if amount and not unit:
        raise BadInput(f'{shown(value)} has no unit, so it is ambiguous; write "{match[1]}MiB" or "{match[1]}B", say')
    size = amount * _BYTES_PER[unit or "b"]
    if size > MAX_BYTES:
        raise BadInput(f"{shown(value)} is larger than the limit of 1024 PiB")
    if 0 < size < 1:
        raise BadInput(f"{shown(value)} is less than one byte")
    return round(size)


def format_age(seconds: float) -> str:
    """The older, the less exact. Clocks that differ can make it negative."""
    step = 0.1 if seconds < 10 else 1 if seconds < 600 else 60
    return format_duration(round(max(seconds, 0) / step) * step)


def format_duration(seconds: float) -> str:
    """To the millisecond, in a form that `parse_duration` reads back: "1h30m", "2.5s", "40ms"."""
    left_ms = round(abs(seconds) * 1000)
    if left_ms == 0:
        return "0s"
    text = "-" if seconds < 0 else ""
    if left_ms < 1000:
        return f"{text}{left_ms}ms"
    for unit in "dhm":
        count, left_ms = divmod(left_ms, int(_SECONDS_PER[unit]) * 1000)
        text += f"{count}{unit}" if count else ""
    return f"{text}{left_ms / 1000:g}s" if left_ms else text


def format_size(size: float) -> str:
    """To one decimal, so for display only: "1.5 GiB", "123 B"."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if round(abs(size), 1) < 1024:
            return f"{round(size, 1):g} {unit}"
        size /= 1024
    return f"{round(size, 1):g} PiB"


def _unsigned_text(value: object, what: str) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        raise BadInput(f"a {what} must be a finite number, not {value}")
    text = value.strip().lower() if isinstance(value, str) else shown(value)
    if text.startswith("-"):
        raise BadInput(f"a {what} cannot be negative: {shown(value)}")
    if re.search(r"\d,\d", text):
        raise BadInput(f"the comma in {shown(value)} is ambiguous; use a decimal point, and no thousands separator")
    return text


def _seconds_in(text: str) -> Fraction | None:
    if re.fullmatch(_AMOUNT, text):
        return Fraction(text)
    part = rf"({_AMOUNT})\s*([a-z]+)\s*"
    if not re.fullmatch(f"(?:{part}){{1,6}}", text):
        return None
    parts = re.findall(part, text)
    if any(unit not in _SECONDS_PER for _, unit in parts):
        return None
    return sum((Fraction(amount) * _SECONDS_PER[unit] for amount, unit in parts), Fraction(0))
