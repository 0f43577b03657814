"""Ranges in a filter: `>=3`, `<2024-06` and `10..20`, of numbers, times or dates."""

import math
import operator
import re
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.manifest.times import decimal_mark, parse_seconds

_RANGE = re.compile(r"(?P<sign>[<>]=?)(?P<bound>.+)|(?P<low>.*?)\.\.(?P<high>.*)")
_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?)(?:[t ]\s*(.+))?)?)?")
_MISSING = ("", "nan", "n/a", "na", "none", "null", "-")


def is_range(value: str) -> bool:
    return value != ".." and bool(_RANGE.fullmatch(value))


def in_ranges(column: str, cells: list[str], ranges: list[str]) -> NDArray[np.bool_]:
    """By cell, whether it meets all the comparisons and, of any ranges with `..`, one."""
    filled = [cell for cell in cells if cell not in _MISSING]
    is_date = any(re.match(r"\d{4}([-/]\d|\.\d+\.)", cell) for cell in filled)
    mark = decimal_mark(filled, ";")

    def read(text: str, mark: str) -> tuple[float, float]:
        """The first and the last value that the text stands for, such as all of a month."""
        try:
            return _period(text.strip()) if is_date else (_number(text.strip(), mark),) * 2
        except (ValueError, OverflowError):
            raise DhdError(
                f"A range of {column} needs numbers, or dates such as 2024-06-30, and {text!r} is "
                f"not like the others: {some(filled)}."
            ) from None

    values = np.array([math.nan if c in _MISSING else read(c, mark)[0] for c in cells])
    meets, among = ~np.isnan(values), []
    for found in filter(None, map(_RANGE.fullmatch, ranges)):
        if sign := found["sign"]:
            compare = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
            meets &= compare[sign](values, read(found["bound"], ".")[sign in ("<=", ">")])
        else:
            low = read(found["low"], ".")[0] if found["low"].strip() else -math.inf
            high = read(found["high"], ".")[1] if found["high"].strip() else math.inf
            among.append((low <= values) & (values <= high))
    return meets & (np.any(among, 0) if among else True)


def _number(text: str, mark: str) -> float:
    if ":" in text:
        return parse_seconds(text, mark)
    return float(text.replace(",", "." if mark == "," or not re.search(r",\d{3}\b", text) else ""))


def _period(text: str) -> tuple[float, float]:
    """In seconds, by the clock as written: a time zone is left aside."""
    if not (found := _DATE.fullmatch(text)):
        raise ValueError(text)
    year, month, day = (int(part or 1) for part in found.groups()[:3])
    first = datetime(year, month, day)
    if clock := found[4]:
        clock = re.sub(r"^(\d):", r"0\1:", clock.upper())
        first = after = datetime.fromisoformat(f"{first.date()}T{clock}").replace(tzinfo=None)
        after += timedelta(seconds=60 if re.fullmatch(r"\d+:\d+", clock) else 1)
    elif found[3]:
        after = first + timedelta(days=1)
    else:
        months = month if found[2] else 12
        after = datetime(year + months // 12, months % 12 + 1, 1)
    start, end = ((time - datetime(1970, 1, 1)).total_seconds() for time in (first, after))
    return start, end - 1e-3
