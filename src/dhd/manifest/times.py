"""Times in a table's cells: numbers, clocks or "1m30s", with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np
from numpy.typing import NDArray

from dhd.manifest.table import Table

_PLAIN = re.compile(r"\+?(\d+(\.\d*)?|\.\d+)([eE][+-]?\d{1,2})?")
_CLOCK = re.compile(r"(?:(\d{1,4}):(?=[0-5]?\d:))?(\d{1,5}):([0-5]?\d(?:[.,]\d+)?)")
_GROUPED = re.compile(r"([1-9]\d{0,2}(?:([ ,.'])\d{3})(?:\2\d{3})*)(?:(?!\2)[.,](\d+))?")
_AMBIGUOUS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_UNITS = ("seconds", "minutes")
_DECIMAL_MARK = re.compile(r"([.,])\d+$")
_OTHER = {".": ",", ",": "."}
_SECONDS_IN = {"h": 3600, "ms": 1e-3, "m": 60, "s": 1}
_WITH_UNIT = re.compile(r"(\d[\d.,' ]*+)(h|ms|m|s)(?:(?<=m)ins?|(?<=s)ec(?:ond)?s?)? ?")


def read_times(
    table: Table, names: Sequence[str], unit: str = "seconds"
) -> list[NDArray[np.float64]]:
    """Each named column's numbers. An empty cell, or a column that is absent, gives NaN."""
    columns = [table.column_or_blank(name) for name in names]
    every = [cell for cells in columns for cell in cells]
    # 2.500 is usual for seconds, but of frames or milliseconds it may well be thousands.
    mark = decimal_mark(every, table.separator) if unit in _DECIMAL_UNITS else _clear_mark(every)
    times = []
    for name, cells in zip(names, columns, strict=True):
        seconds = np.full(len(cells), np.nan)
        for index, cell in enumerate(cells):
            try:
                if cell:
                    seconds[index] = parse_seconds(cell, mark, unit)
            except ValueError as error:
                raise table.error(index, f"{name} is {cell[:60]!r}, which {error}") from None
        times.append(seconds)
    return times


def decimal_mark(cells: list[str], separator: str) -> str:
    """The mark that the cells use beyond doubt, which settles "1,250". "" if they use both."""
    if not any("," in cell or cell.count(".") > 1 for cell in cells):
        return "."
    return _clear_mark(cells, default="," if separator == ";" else "")


def _clear_mark(cells: list[str], default: str = "") -> str:
    numbers = (cell[-30:].rstrip(ascii_lowercase + " ") for cell in cells)
    clear = (_DECIMAL_MARK.search(n) for n in numbers if not _AMBIGUOUS.fullmatch(n))
    # A mark that comes twice, as in 1,202,500, parts thousands, so the other one is the decimal.
    marks = {_OTHER[m[1]] if m.string.count(m[1]) > 1 else m[1] for m in clear if m} or {default}
    return marks.pop() if len(marks) == 1 else ""


def has_unit(cell: str) -> bool:
    """Whether `parse_seconds` gives seconds for it, whatever its column's unit."""
    return ":" in cell or cell[-1:].isalpha()


def parse_seconds(cell: str, mark: str = ".", unit: str = "seconds") -> float:
    """`mark` is the decimal mark. Raises ValueError with the rest of a sentence about the cell."""
    if not cell.isascii():
        cell = unicodedata.normalize("NFKC", cell)
    if len(cell) <= 40:
        if mark == "." and _PLAIN.fullmatch(cell):
            return float(cell)
        if (parts := _WITH_UNIT.findall(cell)) and not _WITH_UNIT.sub("", cell):
            seconds = (parse_seconds(n.strip(), mark, u) * _SECONDS_IN[u] for n, u in parts)
            return round(sum(seconds), 9)
        cell = cell.removesuffix("s").rstrip()
        if (ambiguous := _AMBIGUOUS.fullmatch(cell)) and ambiguous[1] != mark:
            raise ValueError(
                f"could be {cell.replace(',', '.')} or {cell.replace(ambiguous[1], '')} {unit}. "
                "Use one decimal mark throughout, best a point, and no thousands separator."
            )
        if _PLAIN.fullmatch(cell.replace(",", ".")):
            return float(cell.replace(",", "."))
        if clock := _CLOCK.fullmatch(cell):
            whole, _, fraction = clock[3].replace(",", ".").partition(".")
            # Parsed as one decimal, so that 00:01:02.3 is the very float that 62.3 is.
            return float(
                f"{int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + int(whole)}.{fraction}"
            )
        if grouped := _GROUPED.fullmatch(cell):
            return float(f"{grouped[1].replace(grouped[2], '')}.{grouped[3] or 0}")
    raise ValueError(f"is not a time. Write {unit} from 0 up (12.5) or HH:MM:SS.ff, or nothing.")
