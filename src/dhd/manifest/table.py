"""Read and write tables as CSV, TSV, JSON Lines or xlsx."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, did_you_mean, explained, some
from dhd.base.files import replacing
from dhd.manifest.json_text import JsonText, json_value
from dhd.manifest.rows import normalize_label

_SEPARATORS = ",;\t|"
_NO_SEPARATOR = "\x1f"  # in a table of one column, commas are text
# A manifest's cells are read as they stand, so an apostrophe would become part of a label. This
# mark also keeps a spreadsheet from running a cell.
_TEXT_MARK = "\u200b"
TIME_COLUMNS = ("start", "end")
_HEADER_WITHIN = 50
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
WORKBOOK_SUFFIXES = (".xlsx", ".xlsm")
_OTHER_SUFFIXES = (".xls", ".xlsb", ".ods", ".numbers", ".parquet", ".pkl", ".gz", ".zip")
_FORMULA = re.compile(r"'*\s*[=+\-@]|'*[\t\r]")
_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")

_NUMBER = re.compile(r"[+-]?(\d+(\.\d*)?|\.\d+)(e[+-]?\d+)?", re.IGNORECASE)
_NULL = JsonText()


class Reading(NamedTuple):
    """How to read a manifest. Only a run that rereads its own departs from the defaults."""

    labels: Mapping[str, Collection[str]] = {"condition": (), "object": ()}
    """By column, those that the run knows, which stand whatever they look like."""
    is_checked: bool = True
    """Whether to refuse rows that may be shifted, or whose times may be unread."""
    infers_times: bool = True
    """Whether other columns than `start` and `end` may cut clips."""


@dataclass(frozen=True, eq=False)
class Table:
    """A table's cells as text, by column, with row numbers for messages."""

    source: str
    columns: dict[str, list[str]]
    """Cells as written, by the name in the header."""
    lines: list[int]
    """Each row's number, as a spreadsheet shows it."""
    separator: str = ","
    time_columns: tuple[str, str] = TIME_COLUMNS
    """The columns that give a clip's start and end."""
    grid: list[list[str]] = field(default_factory=list)
    """Every row as written, with titles and blank rows. JSON has none."""
    header_index: int = 0
    positions: dict[str, int] = field(default_factory=dict)
    """Where each column is in a row of `grid`."""
    converted_from: tuple[str, ...] = ()
    """The columns that give the times, unless they are one start and one end in seconds."""
    converted_times: NDArray[np.float64] | None = None
    """(2, rows) the starts and ends that they come to."""
    reading: Reading = field(default_factory=Reading)

    def __len__(self) -> int:
        return len(self.lines)

    def find(self, *names: str) -> str | None:
        """The header's spelling of the first of `names` that it has, whatever the case."""
        spellings = {normalize_label(name): name for name in self.columns}
        keys = map(normalize_label, names)
        return next((spellings[key] for key in keys if key in spellings), None)

    def column(self, *names: str) -> list[str]:
        """The cells, without surrounding spaces, of the first of `names` that the table has."""
        found = self.find(*names)
        if found is None:
            raise _no_column(self.source, names[0], list(self.columns))
        return [cell.strip() for cell in self.columns[found]]

    def column_or_blank(self, name: str) -> list[str]:
        return self.column(name) if self.find(name) else [""] * len(self)

    def error(self, index: int, message: str) -> DhdError:
        return DhdError(f"{self.source}, row {self.lines[index]}: {message}")

    def put(self, row: list[str], name: str, text: str) -> None:
        """Set a cell in a row of `grid`, adding the column if need be. `columns` stay as read."""
        header = self.grid[self.header_index]
        if name not in self.positions:
            before = list(header)
            self.positions[name] = len(before)
            for cells in filter(None, self.grid[self.header_index :]):
                # The header may be repeated, as in joined files.
                cells += [name] if cells == before else [""] * (len(before) + 1 - len(cells))
        row += [""] * (len(header) - len(row))
        row[self.positions[name]] = text


def read_table(
    path: Path | str, names: Sequence[str], *, verbatim: bool = False, is_checked: bool = True
) -> Table:
    """Read a table. Its header is the row near the top that has the most of `names`.

    Give the name that matters most first: it is the one asked for when none is found.
    The apostrophe that `write_table` puts before a formula is removed, unless `verbatim`.
    """
    path = Path(path)
    known = {normalize_label(name) for name in names}
    if path.suffix.lower() in _JSON_SUFFIXES:
        return _read_json(path, is_checked)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        separator, rows = ",", _read_sheet(path, known)
    else:
        separator, rows = _read_delimited(path, known)
    if not any(cell.strip() for row in rows for cell in row):
        raise DhdError(f"{path} is empty. It needs a header with a column {names[0]!r}.")
    score, header_index = _best_header(rows, known)
    if not score:
        raise _no_column(str(path), names[0], max(rows[:_HEADER_WITHIN], key=len))
    table = tabulate(str(path), rows, header_index, separator)
    if is_checked and path.suffix.lower() not in WORKBOOK_SUFFIXES:
        _refuse_shifted_rows(table, known)
    if not verbatim:
        for cells in table.columns.values():
            cells[:] = map(unescape_formula, cells)
    return table


def read_text(path: Path) -> str:
    if not path.is_file():
        cause = "is a folder, not a file" if path.is_dir() else "does not exist"
        raise DhdError(f"{path} {cause}. Check the path.")
    if path.suffix.lower() in _OTHER_SUFFIXES:
        raise DhdError(f"{path}: dhd does not read {path.suffix} files. Save it as .csv or .xlsx.")
    try:
        return path.read_bytes().decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DhdError(
            f"{path}, row {line}: the file's encoding is not UTF-8. "
            "Save it as UTF-8 (in a spreadsheet, as 'CSV UTF-8' or .xlsx)."
        ) from error


def read_json(path: Path) -> Any:
    return _parse_json(read_text(path), path, first_line=1)


def write_table(
    path: Path | str,
    header: Sequence[str],
    rows: Iterable[Sequence[object]],
    *,
    verbatim: bool = False,
) -> None:
    """Write the format that the suffix names, or else CSV. None is an empty cell.

    CSV and TSV are made for spreadsheets: a BOM keeps accents, and an apostrophe keeps text from
    running as a formula. `verbatim` leaves both out, for files that programs read.
    """
    path = Path(path)
    suffix = path.suffix.lower()
    with replacing(path) as partial:
        if suffix in WORKBOOK_SUFFIXES:
            from dhd.manifest.workbook import write_workbook

            rows = list(rows)
            _encoded(path, "".join(map(str, chain(*rows))), "utf-8")  # openpyxl does not check
            write_workbook(partial, header, rows)
        elif suffix in _JSON_SUFFIXES:
            records = (dict(zip(header, map(json_value, row), strict=True)) for row in rows)
            lines = [json.dumps(record, ensure_ascii=False) for record in records]
            text = "[" + ",\n".join(lines) + "]" if suffix == ".json" else "\n".join(lines)
            partial.write_bytes(_encoded(path, text + "\n", "utf-8"))
        else:
            cells: Iterable[Sequence[object]] = chain([header], rows)
            if not verbatim:
                cells = ([escape_formula(c) if isinstance(c, str) else c for c in r] for r in cells)
            partial.write_bytes(
                csv_bytes(path, cells, separator_for(path), bom=False if verbatim else None)
            )


def separator_for(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def csv_bytes(
    path: Path,
    rows: Iterable[Sequence[object]],
    separator: str,
    newline: str = "\r\n",
    bom: bool | None = None,
) -> bytes:
    """By default with a BOM only for accents: Excel needs it, and Python's csv trips on it."""
    out, separator = io.StringIO(), separator.replace(_NO_SEPARATOR, ",")
    csv.writer(out, delimiter=separator, lineterminator=newline).writerows(rows)
    text = out.getvalue()
    bom = not text.isascii() if bom is None else bom
    return _encoded(path, text, "utf-8-sig" if bom else "utf-8")


def _encoded(path: Path, text: str, encoding: str) -> bytes:
    with explained(f"{path} cannot list a file whose name is not UTF-8", "Rename that file."):
        return text.encode(encoding)


def escape_formula(cell: str) -> str:
    return "'" + cell if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def unescape_formula(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and escape_formula(cell[1:]) == cell else cell


def mark_formula(cell: str) -> str:
    return cell if escape_formula(cell) == cell else _TEXT_MARK + cell


def unmark_formula(cell: str) -> str:
    return cell[1:] if cell.startswith(_TEXT_MARK) and mark_formula(cell[1:]) == cell else cell


def _no_column(source: str, name: str, header: Sequence[str]) -> DhdError:
    header = [cell.strip()[:60] for cell in header if cell.strip()]
    hint = did_you_mean(name, map(normalize_label, header))
    return DhdError(
        f"{source} has no column {name!r}; its header has {some(header, 12)}.{hint} "
        f"Name a column {name!r} in the header row."
    )


def _best_header(rows: Iterable[Sequence[str]], known: Collection[str]) -> tuple[int, int]:
    """The most known names that one of the first rows has, and the first row that has them."""
    scores = [
        len({key for key in map(normalize_label, row) if key in known})
        for row in islice(rows, _HEADER_WITHIN)
    ]
    return (max(scores), scores.index(max(scores))) if scores else (0, 0)


def _read_delimited(path: Path, known: Collection[str]) -> tuple[str, list[list[str]]]:
    text = read_text(path)
    top = list(islice(io.StringIO(text[:100_000], newline=""), _HEADER_WITHIN))

    def fit(separator: str) -> tuple[int, int, int]:
        rows = [
            next(csv.reader([line], delimiter=separator, skipinitialspace=True)) for line in top
        ]
        score, index = _best_header(rows, known)
        return score, max(map(len, rows[index : index + 1] if score else rows), default=0), index

    separator = max(_SEPARATORS, key=fit)
    _, width, index = fit(separator)
    padded = bool(top) and separator + " " in top[index]
    separator = separator if width > 1 else _NO_SEPARATOR
    reader = csv.reader(
        io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=padded, strict=True
    )
    rows: list[list[str]] = []
    limit = csv.field_size_limit(2**31 - 1)  # the default would refuse a cell over 128 KB
    try:
        rows.extend(reader)
    except csv.Error as error:
        raise DhdError(
            f"{path}, row {len(rows) + 1}: a quotation mark is unclosed or misplaced ({error}). "
            'Put the whole cell in quotation marks, and write "" for each one inside it.'
        ) from error
    finally:
        csv.field_size_limit(limit)
    return separator, rows


def _read_sheet(path: Path, known: Collection[str]) -> list[list[str]]:
    from dhd.manifest.workbook import read_sheets

    sheets = read_sheets(path)
    scores = {title: _best_header(rows, known)[0] for title, rows in sheets.items()}
    best = [title for title in sheets if scores[title] == max(scores.values())]
    if len(best) > 1 and scores[best[0]]:
        raise DhdError(f"{path} has the table on several sheets: {some(best)}. Keep one of them.")
    return sheets[best[0]] if best else []


def tabulate(source: str, rows: list[list[str]], header_index: int, separator: str) -> Table:
    """The rows below the header as columns, without blank rows and blank columns."""
    header = rows[header_index]
    width = len(header)
    body, lines = [], []
    for line, row in enumerate(rows[header_index + 1 :], header_index + 2):
        joined = "".join(row).strip()
        if not joined or joined == "```" or row == header:  # a header again: files were joined
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise DhdError(
                    f"{source}, row {line}: {len(row)} cells, but the header has {width}. "
                    f"Name every column, and put cells that contain {separator!r} in quotes."
                )
            if len(row) == 1 and width > 2 and max(map(joined.count, _SEPARATORS)) >= width - 1:
                raise DhdError(
                    f"{source}, row {line}: the whole row is in one cell. "
                    f"Separate its cells by {separator!r}, as the header does."
                )
            row = (row + [""] * width)[:width]
        body.append(row)
        lines.append(line)
    columns: dict[str, list[str]] = {}
    positions: dict[str, int] = {}
    keys = set()
    for position, name in enumerate(header):
        cells = [row[position] for row in body]
        if not name.strip() and not "".join(cells).strip():
            continue
        name = name.strip() or f"column {position + 1}"
        if normalize_label(name) in keys:
            raise DhdError(f"{source} has two columns named {name!r}. Rename or delete one.")
        keys.add(normalize_label(name))
        columns[name], positions[name] = cells, position
    return Table(source, columns, lines, separator, TIME_COLUMNS, rows, header_index, positions)


def _refuse_shifted_rows(table: Table, known: Collection[str]) -> None:
    """A separator too few or too many moves the cells after it into other columns.

    People also leave out a last column of notes, or end a row with a separator.
    """
    header, rows = table.grid[table.header_index], [table.grid[n - 1] for n in table.lines]
    width = max(table.positions.values()) + 1
    if all(len(row) == len(header) for row in rows):
        return
    values = [
        set(cells) - {""} for cells in zip(*(r for r in rows if len(r) >= width), strict=False)
    ]
    may_end_empty = any(len(row) == len(header) and not row[width - 1].strip() for row in rows)
    for index, row in enumerate(rows):
        if 1 < (count := len(row)) < width:
            lacks_known = any(normalize_label(name) in known for name in header[count:])
            is_shifted = lacks_known or any(row[-1] in later for later in values[count:])
        else:
            is_shifted = count > len(header) and may_end_empty
        if is_shifted:
            raise table.error(
                index,
                f"{count} cells, but the header has {len(header)}. Give the row a cell for each "
                f"column, empty ones too, and quote cells that contain {table.separator!r}.",
            )


class _Record(dict[str, Any]):
    """A JSON object that remembers its keys as written, since a dict drops a repeated one."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.written = [key.strip().lower() for key, _ in pairs]


def _parse_json(text: str, path: Path, first_line: int, hook: type[_Record] | None = None) -> Any:
    try:
        value = json.loads(text, object_pairs_hook=hook)
        if _SURROGATE.search(text):  # half an emoji, left by a cut, can be written to no file
            json.dumps(value, ensure_ascii=False).encode()
    except (ValueError, RecursionError) as error:
        line = first_line + getattr(error, "lineno", 1) - 1
        raise DhdError(
            f"{path}, line {line}: not valid JSON ({getattr(error, 'msg', error)}). "
            "Mend the line, or fetch the file again if it was cut short."
        ) from error
    return value


def _json_records(path: Path) -> Iterator[tuple[int, Any]]:
    text = read_text(path)
    if text.lstrip().startswith("["):
        yield from enumerate(_parse_json(text, path, first_line=1, hook=_Record), 1)
        return
    for number, line in enumerate(io.StringIO(text, newline=None), 1):
        if line.strip():
            yield number, _parse_json(line.rstrip(), path, number, _Record)


def _read_json(path: Path, is_checked: bool) -> Table:
    records = list(_json_records(path))
    if not records:
        raise DhdError(f"{path} is empty. Write one JSON object a line.")
    columns: dict[str, list[str]] = {}
    by_key: dict[str, list[str]] = {}
    for index, (line, record) in enumerate(records):
        if not isinstance(record, _Record):
            raise DhdError(f"{path}, row {line}: not a JSON object. Write one object a line.")
        if is_checked and len(set(record.written)) < len(record.written):
            twice = Counter(record.written).most_common(1)[0][0]
            raise DhdError(f"{path}, row {line} has two keys named {twice!r}. Keep one.")
        for name, value in record.items():
            key = name.strip().lower()
            if key not in by_key:
                if len(by_key) >= 1000:
                    raise DhdError(
                        f"{path}, row {line}: over 1,000 keys. Use the same in each row."
                    )
                by_key[key] = columns[name.strip()] = [_NULL] * len(records)
            if isinstance(value, str):
                by_key[key][index] = value
            elif value is not None and value == value:  # pandas writes NaN for an empty cell
                by_key[key][index] = JsonText(json.dumps(value, ensure_ascii=False))
    return Table(str(path), columns, [line for line, _ in records])
