"""An array is many jobs that differ only in a number. Its task 7 is the program NAME.7."""

import re
from collections.abc import Iterable
from itertools import groupby

from meshctl.model.errors import BadInput
from meshctl.model.fields import word
from meshctl.model.names import shown

MAX_TASKS = 10_000
MAX_NUMBER = 10**9 - 1

_RANGE = re.compile(r"\s*([0-9]{1,9})\s*(?:-\s*([0-9]{1,9})\s*(?::\s*([0-9]{1,9})\s*)?)?")


def task_name(array: str, number: int) -> str:
    return f"{array}.{number}"


def array_of(task: str) -> str:
    return task.rpartition(".")[0]


def parse_numbers(value: object) -> list[int]:
    """From "0-99", "1,5,7-9", or with a step, "0-100:10"."""
    numbers: set[int] = set()
    for part in word(str(value) if type(value) is int else value).split(",", MAX_TASKS):
        if not (found := _RANGE.fullmatch(part)):
            raise BadInput(f'expected numbers such as "0-99", "1,5,7-9" or "0-100:10", not {shown(part.strip())}')
        first, last, step = int(found[1]), int(found[2] or found[1]), int(found[3] or 1)
        if last < first or not step:
            raise BadInput(f"{shown(part.strip())} names no task")
        span = range(first, last + 1, step)
        if len(numbers) + len(span) > MAX_TASKS:
            raise BadInput(f"names more than the limit of {MAX_TASKS:,} tasks; split it into several arrays")
        if twice := numbers.intersection(span):
            raise BadInput(f"{min(twice)} is given twice")
        numbers.update(span)
    return sorted(numbers)


def format_numbers(numbers: Iterable[int], most_characters: int | None = None) -> str:
    runs = ([n for _, n in run] for _, run in groupby(enumerate(sorted(numbers)), lambda pair: pair[1] - pair[0]))
    text = ",".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
    return text if text == text[:most_characters] else f"{text[:most_characters].rpartition(',')[0]},..."
