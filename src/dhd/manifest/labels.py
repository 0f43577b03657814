"""A manifest's rows as labels, to change single ones and leave the rest as its owner wrote it."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from dhd.manifest.paths import folder_of, path_cell
from dhd.manifest.read_write import PAIR_LISTS, rows_of
from dhd.manifest.rows import Rows
from dhd.manifest.table import Table, mark_formula, separator_for, tabulate
from dhd.manifest.times import decimal_mark

LABELLED_AT = "labelled_at"


class Label(NamedTuple):
    """What a row says about a clip. Text that it lacks is "", and a time that it lacks is None."""

    path: str
    start: float | None
    end: float | None
    condition: str = ""
    object: str = ""
    split: str = ""
    labelled_at: str = ""
    """When it was set here, in place of coming with the data."""

    @property
    def pair(self) -> tuple[str, str] | None:
        return (self.condition, self.object) if self.condition or self.object else None

    @property
    def span(self) -> tuple[int, int]:
        """Microseconds, by which a cache tells clips apart."""
        return round((self.start or 0) * 1e6), -1 if self.end is None else round(self.end * 1e6)


@dataclass(eq=False, slots=True)
class Entry:
    """A row's cells, and what they say."""

    cells: list[str]
    label: Label


class LabelledTable:
    """A table and its labels by media file. Changes go to its grid, which keeps all else."""

    def __init__(self, table: Table, rows: Rows) -> None:
        self.table, self._folder = table, folder_of(table.source)
        stamp = table.find(LABELLED_AT, "labelled at") or LABELLED_AT
        names = ("path", *table.time_columns, "condition", "object", "split", stamp)
        self._column_of = dict(zip(Label._fields, names, strict=True))
        times = [cell for name in table.time_columns for cell in table.columns.get(name, ())]
        has_no_point = table.separator == ";" and "." not in "".join(times)
        self._mark = "," if has_no_point else decimal_mark(times, table.separator)

        start, end = ([None if t != t else t for t in c.tolist()] for c in (rows.start, rows.end))
        stamps = table.column_or_blank(stamp)
        labels = map(Label, rows.path, start, end, rows.condition, rows.object, rows.split, stamps)
        self._by_file: dict[str, list[Entry]] = {}
        for line, label in zip(table.lines, labels, strict=True):
            self._by_file.setdefault(label.path, []).append(Entry(table.grid[line - 1], label))

    @classmethod
    def of_rows(cls, path: Path, rows: Rows) -> "LabelledTable":
        """A new table with those of `rows` that have a label or a split."""
        said = zip(rows.condition, rows.object, rows.split, strict=True)
        rows, folder = rows.take([i for i, cells in enumerate(said) if any(cells)]), folder_of(path)
        columns = {
            "path": list(map({p: _path_cell(p, folder) for p in set(rows.path)}.get, rows.path)),
            "start": list(map(_time_cell, rows.start.tolist())),
            "end": list(map(_time_cell, rows.end.tolist())),
        }
        texts = {"condition": rows.condition, "object": rows.object, "split": rows.split}
        for name, cells in (texts | {"id": rows.id} | rows.extra).items():
            if name in texts or any(cells):
                columns[name] = list(map({c: mark_formula(c) for c in set(cells)}.get, cells))
        grid = [list(map(mark_formula, columns)), *map(list, zip(*columns.values(), strict=True))]
        return cls(tabulate(str(path), grid, 0, separator_for(path)), rows)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Entry]:
        return (entry for entries in self._by_file.values() for entry in entries)

    def of_file(self, path: str) -> list[Entry]:
        return self._by_file.get(path, [])

    def add(self, label: Label) -> Entry:
        entry = Entry([], label)
        self.table.put(entry.cells, "path", _path_cell(label.path, self._folder))
        for name, time in zip(self.table.time_columns, (label.start, label.end), strict=True):
            if time is not None:
                self.table.put(entry.cells, name, _time_cell(time, self._mark))
        self.table.grid.append(entry.cells)
        self._by_file.setdefault(label.path, []).append(entry)
        return entry

    def relabel(self, entry: Entry, label: Label) -> None:
        """Write the cells that differ, or that the row lacks."""
        for name in Label._fields[3:]:
            if (text := getattr(label, name)) != getattr(entry.label, name):
                self.table.put(entry.cells, self._column_of[name], mark_formula(text))
        entry.label = label

    def check(self, label: Label) -> None:
        """Refuse a label that would keep the manifest from being read."""
        columns = {name: [getattr(label, name)] for name in ("condition", "object", "split")}
        columns[PAIR_LISTS] = [next(filter(str.strip, self.table.columns.get(PAIR_LISTS, ())), "")]
        rows_of(Table(self.table.source, columns, [len(self.table.grid) + 1]))

    def remove(self, entry: Entry) -> None:
        self.table.grid[:] = [cells for cells in self.table.grid if cells is not entry.cells]
        self._by_file[entry.label.path].remove(entry)

    def has_other_cells(self, entry: Entry) -> bool:
        own = set(map(self.table.positions.get, self._column_of.values()))
        return any(cell.strip() for i, cell in enumerate(entry.cells) if i not in own)


def _path_cell(path: str, folder: str) -> str:
    cell = path_cell(path, folder)
    return cell if mark_formula(cell) == cell == cell.lstrip() else "./" + cell


def _time_cell(time: float, mark: str = ".") -> str:
    if math.isnan(time):
        return ""
    whole, _, fraction = f"{round(time * 1e6) / 1e6:.6f}".rstrip("0").partition(".")
    if len(fraction) == 3 and mark != ".":
        fraction += "0"  # "1,125" could be over a thousand
    return whole + (fraction and (mark or ".") + fraction)
