"""Read files that list words or (condition, object) pairs."""

import csv
import re
from pathlib import Path

from dhd.base.errors import DhdError, some
from dhd.manifest.label_cells import read_label, spelled_alike
from dhd.manifest.mistakes import refuse_totals
from dhd.manifest.rows import normalize_label
from dhd.manifest.table import WORKBOOK_SUFFIXES, read_table, read_text, unescape_formula

CONDITION_NAMES = ("condition", "verb", "attribute", "attr")
OBJECT_NAMES = ("object", "noun", "obj")
_WORD_HEADERS = {
    name + ending for name in (*CONDITION_NAMES, *OBJECT_NAMES, "word") for ending in ("", "s")
}


def read_words(path: Path | str) -> list[str]:
    """One word or phrase a line, or a table's column of words. Normalised, without repeats."""
    path = Path(path)
    rows = _filled_rows(path)
    header = _word_header(rows)
    if header is not None and len(rows[header][1]) > 1:
        names = [name for name in rows[header][1] if normalize_label(name) in _WORD_HEADERS]
        if len(names) > 1:
            raise DhdError(f"{path} has several columns of words: {some(names)}. Keep one.")
        table = read_table(path, rows[header][1])
        refuse_totals(table)
        listed = list(zip(table.lines, table.column(names[0]), strict=True))
    else:
        rows = rows if header is None else rows[header + 1 :]
        for line, cells in rows:
            if cells[0].count('"') == 1 and re.search(r'[^\W\d]"$', cells[0]):
                raise DhdError(f"{path}, row {line}: a cell has a line break in it. Remove it.")
            if len(cells) > 1:
                raise DhdError(
                    f"{path}, row {line}: {len(cells)} cells. Write one word or phrase a line, "
                    "in quotes if it contains a comma."
                )
        listed = [(line, cells[0]) for line, cells in rows]
    words = [_word(path, line, cell) for line, cell in listed]
    if not any(words):
        raise DhdError(f"{path} lists no words. Write one word or phrase a line.")
    return list(dict.fromkeys(filter(None, words)))


def _word(path: Path, line: int, cell: str) -> str:
    try:  # nothing is listed to say that it is missing, so "none" is a word here
        return "none" if normalize_label(cell) == "none" else read_label(cell)
    except ValueError as error:
        raise DhdError(f"{path}, row {line}: {cell[:80]!r} {error}") from None


def _word_header(rows: list[tuple[int, list[str]]]) -> int | None:
    """Which row is the header. "object" can be a word too, so only a title may stand above it."""
    for index, (line, cells) in enumerate(rows[:5]):
        if not _WORD_HEADERS.isdisjoint(map(normalize_label, cells)):
            after_gap = index > 0 and line > rows[index - 1][0] + 1
            if index == 0 or after_gap or len(" ".join(rows[0][1]).split()) > 2:
                return index
    return None


def read_pairs(path: Path | str) -> list[tuple[str, str]]:
    """A table with condition and object columns, or "attr obj" lines. Normalised, no repeats.

    In "attr obj" lines, dots and underscores stand for spaces.
    """
    path = Path(path)
    if path.suffix.lower() in (".json", ".jsonl", ".ndjson") or _has_header(path):
        table = read_table(path, CONDITION_NAMES + OBJECT_NAMES)
        refuse_totals(table)
        columns = (
            spelled_alike([_word(path, *cell) for cell in zip(table.lines, cells, strict=True)])
            for cells in (table.column(*CONDITION_NAMES), table.column(*OBJECT_NAMES))
        )
        both = zip(*columns, strict=True)
        rows = [(line, list(pair)) for line, pair in zip(table.lines, both, strict=True)]
    else:
        rows = [
            (line, cells if len(cells) > 1 else [spaced(word) for word in cells[0].split()])
            for line, cells in _filled_rows(path)
        ]
        if rows and _is_header(rows[0][1]):
            rows = rows[1:]
        rows = [(line, [_word(path, line, cell) for cell in cells]) for line, cells in rows]
    pairs = []
    for line, cells in rows:
        if len(cells) != 2 or not all(cells):
            raise DhdError(
                f"{path}, row {line}: {' '.join(cells)[:80]!r} is not one condition and one "
                "object. Write 'condition,object' on each line, under a header of those names."
            )
        pairs.append((cells[0], cells[1]))
    if not pairs:
        raise DhdError(f"{path} lists no pairs. Write 'condition,object' on each line.")
    return list(dict.fromkeys(pairs))


def spaced(name: str) -> str:
    """A name from a CZSL pair list as words: `Faux.Leather` is "Faux Leather"."""
    return " ".join(name.replace(".", " ").replace("_", " ").split())


def _is_header(cells: list[str]) -> bool:
    names = set(map(normalize_label, cells))
    return not names.isdisjoint(CONDITION_NAMES) and not names.isdisjoint(OBJECT_NAMES)


def _has_header(path: Path) -> bool:
    return any(_is_header(cells) for _, cells in _filled_rows(path, limit=50))


def _filled_rows(path: Path, limit: int | None = None) -> list[tuple[int, list[str]]]:
    """Numbered rows without their empty cells. Blank rows and # comments are left out."""
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        from dhd.manifest.workbook import read_sheets

        rows = next(iter(read_sheets(path).values()), [])[:limit]
    else:
        rows = [_cells(line[:10_000]) for line in read_text(path).splitlines()[:limit]]
    filled = ([unescape_formula(cell.strip()) for cell in row if cell.strip()] for row in rows)
    return [
        (line, cells)
        for line, cells in enumerate(filled, 1)
        if cells and not cells[0].startswith(("#", "```", "sep="))
    ]


def _cells(line: str) -> list[str]:
    candidates = (next(csv.reader([line], delimiter=d, skipinitialspace=True)) for d in "\t;,")
    return max(candidates, key=len)
