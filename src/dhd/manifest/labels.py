"""A manifest's rows as labels, to change single ones and leave the rest as its owner wrote it."""

import hashlib
import math
import re
import secrets
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dhd.manifest.label_cells import label_cells
from dhd.manifest.paths import folder_of, path_cell
from dhd.manifest.read_write import PAIR_LISTS, rows_of
from dhd.manifest.rows import Rows
from dhd.manifest.table import Table, mark_formula, separator_for, tabulate
from dhd.manifest.times import decimal_mark

LABELLED_AT, LABEL_ID = OWN_COLUMNS = "labelled_at", "dhd_id"
_ID_CELL = re.compile(r"([a-p]{14})-(\d{1,9})")
_LETTERS = str.maketrans("0123456789", "ghijklmnop")  # or a spreadsheet may see a number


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
    id: str = ""
    """It stays the same when the times or the words change."""
    revision: int = 0
    """It rises with each save, which tells an old copy of a row from an edit of the newest."""

    @property
    def pair(self) -> tuple[str, str] | None:
        return (self.condition, self.object) if self.condition or self.object else None

    @property
    def span(self) -> tuple[int, int]:
        """Microseconds, by which a cache tells clips apart."""
        return round((self.start or 0) * 1e6), -1 if self.end is None else round(self.end * 1e6)

    @property
    def claim(self) -> tuple[str, tuple[int, int], tuple[str, str] | None]:
        """Two rows with one claim are the same label twice."""
        return self.path, self.span, self.pair

    @property
    def version(self) -> str:
        """A hash of what it says, so it also changes with an edit in a spreadsheet."""
        said = self.span, self.pair, self.split, bool(self.labelled_at)  # a date gets reformatted
        return _hashed(said) if self.pair else ""

    def without_words(self) -> "Label":
        return self._replace(condition="", object="", labelled_at="")

    def overlap(self, other: "Label") -> float:
        """The spans' intersection over their union. An open end matches only its like."""
        if self.end is None or other.end is None:
            return float(self.span == other.span)
        starts, ends = (self.start or 0, other.start or 0), (self.end, other.end)
        return max(min(ends) - max(starts), 0) / (max(ends) - min(starts))


class Tally:
    """Counts that follow each change, so that no save has to go through all rows."""

    def __init__(self) -> None:
        self.train_rows = self.rows_with_split = 0
        self.words = Counter[tuple[str, str]]()
        """By kind and word, like the next two."""
        self.train_words = Counter[tuple[str, str]]()
        self.given_train_words = Counter[tuple[str, str]]()
        """Without those of labels that were set here."""

    def add(self, label: Label, rows: int = 1) -> None:
        is_trained = label.split == "train" and bool(label.condition and label.object)
        self.train_rows += rows * is_trained
        self.rows_with_split += rows * bool(label.split)
        for word in words_of(label):
            self.words[word] += rows
            self.train_words[word] += rows * is_trained
            self.given_train_words[word] += rows * (is_trained and not label.labelled_at)


def words_of(label: Label) -> tuple[tuple[str, str], tuple[str, str]]:
    return ("condition", label.condition), ("object", label.object)


def new_id() -> str:
    return secrets.token_hex(7).translate(_LETTERS)


@dataclass(eq=False, slots=True)
class Entry:
    """A row's cells, and what they say."""

    cells: list[str]
    label: Label


class LabelledTable:
    """A table and its labels by id and by media file. Changes go to its grid, which keeps all else.

    `given` are the claims of the labels that came with the footage, and `saved` of those set here.
    """

    def __init__(
        self, table: Table, rows: Rows, given: Collection[object], saved: Collection[object] = ()
    ) -> None:
        self.table, self._folder, self._given = table, folder_of(table.source), given
        stamp, key = (table.find(name, name.replace("_", " ")) or name for name in OWN_COLUMNS)
        names = ("path", *table.time_columns, "condition", "object", "split", stamp, key)
        self._column_of = dict(zip(Label._fields, names, strict=False))
        times = [cell for name in table.time_columns for cell in table.columns.get(name, ())]
        has_no_point = table.separator == ";" and "." not in "".join(times)
        self._mark = "," if has_no_point else decimal_mark(times, table.separator)

        self.by_id: dict[str, Entry] = {}
        self.added: dict[Entry, None] = {}
        """The rows that were set here or typed into the file, in the order of their last change."""
        self.tally = Tally()
        self._by_file: dict[str, list[Entry]] = {}
        self._copies: dict[str, list[Entry]] = {}
        self._removed: set[int] = set()
        labels = labels_of(rows, table.column_or_blank(stamp))
        entries = list(map(Entry, (table.grid[line - 1] for line in table.lines), labels))
        self._identify(entries, table.column_or_blank(key), saved)
        for entry in entries:
            self._by_file.setdefault(entry.label.path, []).append(entry)
            self._note_if_added(entry)
        said = Counter((*entry.label[3:6], entry.label.labelled_at[:1]) for entry in entries)
        for cells, number in said.items():
            self.tally.add(Label("", None, None, *cells), number)

    @classmethod
    def of_rows(cls, path: Path, rows: Rows, given: Collection[object]) -> "LabelledTable":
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
                cell = _word_cell if name in texts else mark_formula
                columns[name] = list(map({text: cell(text) for text in set(cells)}.get, cells))
        grid = [list(map(mark_formula, columns)), *map(list, zip(*columns.values(), strict=True))]
        return cls(tabulate(str(path), grid, 0, separator_for(path)), rows, given)  # type: ignore[arg-type]

    def __iter__(self) -> Iterator[Entry]:
        return iter(self.by_id.values())

    def of_file(self, path: str) -> list[Entry]:
        return self._by_file.get(path, [])

    def at(self, label: Label) -> list[Entry]:
        """The rows of the very same clip."""
        span = label.span
        return [entry for entry in self.of_file(label.path) if entry.label.span == span]

    def grid(self) -> list[list[str]]:
        """Removed rows leave it only now, since finding one takes a pass over all."""
        self.table.grid[:] = [cells for cells in self.table.grid if id(cells) not in self._removed]
        self._removed.clear()
        return self.table.grid

    def put(self, label: Label, other_cells: dict[str, str]) -> list[Entry]:
        """Change or add the row with this label's id. Returns the rows whose cells changed."""
        if (entry := self.by_id.get(label.id)) is None:
            entry = self.by_id[label.id] = Entry([], Label(label.path, None, None))
            path = _path_cell(label.path, self._folder)
            for name, cell in (other_cells | {"path": path}).items():
                self.table.put(entry.cells, name, cell)
            self.table.grid.append(entry.cells)
            self._by_file.setdefault(label.path, []).append(entry)
        for name in Label._fields[1:7]:
            if (value := getattr(label, name)) != getattr(entry.label, name):
                cell = _word_cell(value) if isinstance(value, str) else self._time(value)
                self.table.put(entry.cells, self._column_of[name], cell)
        self.tally.add(entry.label, -1)
        self.tally.add(label)
        entry.label = label._replace(path=entry.label.path)
        self._note_if_added(entry)
        return self._write_ids([entry, *self._copies.pop(label.id, [])])

    def remove(self, entry: Entry) -> list[Entry]:
        """Returns the other rows whose cells changed."""
        self._removed.add(id(entry.cells))
        self._by_file[entry.label.path].remove(entry)
        self.tally.add(entry.label, -1)
        self.added.pop(entry, None)
        del self.by_id[entry.label.id]
        return self._write_ids(self._copies.pop(entry.label.id, []))

    def check(self, label: Label) -> None:
        """Refuse a label that would keep the manifest from being read."""
        names = ("condition", "object", "split")
        columns = {name: [_word_cell(getattr(label, name))] for name in names}
        columns[PAIR_LISTS] = [next(filter(str.strip, self.table.columns.get(PAIR_LISTS, ())), "")]
        rows_of(Table(self.table.source, columns, [len(self.table.grid) + 1]))

    def place_cells(self, label: Label) -> dict[str, str]:
        """By column, its path and times as this table writes them."""
        times = zip(self.table.time_columns, map(self._time, label[1:3]), strict=True)
        return {"path": _path_cell(label.path, self._folder), **dict(times)}

    def other_cells(self, entry: Entry) -> dict[str, str]:
        """What the row holds beside its label, such as notes."""
        cells, own = entry.cells, self._column_of.values()
        places = (item for item in self.table.positions.items() if item[0] not in own)
        return {name: cells[i] for name, i in places if i < len(cells) and cells[i].strip()}

    def _identify(self, entries: list[Entry], cells: list[str], saved: Collection[object]) -> None:
        """A row without an id, or with a copy of another's, gets one from what it says."""
        named = [
            (found[1], int(found[2]), entry)
            for entry, cell in zip(entries, cells, strict=True)
            if cell and (found := _ID_CELL.fullmatch(cell.lower()))
        ]
        named.sort(key=lambda item: (-item[1], item[2].label.claim not in saved))
        for name, revision, entry in named:
            if self.by_id.setdefault(name, entry) is entry:
                entry.label = Label(*entry.label[:7], name, revision)
            else:
                self._copies.setdefault(name, []).append(entry)
        for entry in entries:
            if not entry.label.id:
                claim = entry.label.claim
                name = next(n for i in count() if (n := _hashed((claim, i))) not in self.by_id)
                entry.label, self.by_id[name] = Label(*entry.label[:7], name), entry

    def _write_ids(self, entries: list[Entry]) -> list[Entry]:
        for entry in entries:
            cell = f"{entry.label.id}-{entry.label.revision}"
            self.table.put(entry.cells, self._column_of["id"], cell)
        return [entry for entry in entries if id(entry.cells) not in self._removed]

    def _note_if_added(self, entry: Entry) -> None:
        self.added.pop(entry, None)
        if entry.label.labelled_at or entry.label.claim not in self._given:
            self.added[entry] = None

    def _time(self, time: float | None) -> str:
        return "" if time is None else _time_cell(time, self._mark)


def labels_of(rows: Rows, stamps: list[str] | None = None) -> Iterator[Label]:
    start, end = ([None if t != t else t for t in c.tolist()] for c in (rows.start, rows.end))
    stamps = stamps or [""] * len(rows)
    return map(Label, rows.path, start, end, rows.condition, rows.object, rows.split, stamps)


def _hashed(value: object) -> str:
    return hashlib.blake2b(ascii(value).encode(), digest_size=7).hexdigest().translate(_LETTERS)


def _word_cell(word: str) -> str:
    """It reads back as `word`, also once the parts of "salt/pepper" are labels too."""
    return mark_formula(label_cells([word, *re.split(r" ?[,/+&] ?", word)])[0])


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
