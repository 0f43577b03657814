"""Reading and writing manifests. Neither needs the media."""

import math
import os
import unicodedata
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from dhd.base.errors import DhdError, did_you_mean, some
from dhd.base.progress import log
from dhd.manifest.in_memory import ManifestSource, table_in_memory
from dhd.manifest.json_text import JsonText
from dhd.manifest.label_cells import label_cells, read_label, spelled_alike, unquoted
from dhd.manifest.lists import CONDITION_NAMES, OBJECT_NAMES
from dhd.manifest.mistakes import refuse_misnamed_columns, refuse_totals
from dhd.manifest.paths import NOT_LOCAL, absolute_path, as_on_disk, folder_of, path_cell, portable
from dhd.manifest.rows import SPLITS, Rows, normalize_label
from dhd.manifest.table import TIME_COLUMNS, Reading, Table, read_table, unmark_formula, write_table
from dhd.manifest.time_columns import clip_times, with_times
from dhd.manifest.times import read_times
from dhd.manifest.unread_times import refuse_unread_times

PAIR_LISTS = "pair_lists"
"""The column that names the table of a data set's own pair lists.

A copy of the manifest thus keeps its lists, and a command that changes labels or splits discards
them by dropping the column.
"""

STORED_MANIFEST = "given_manifest.csv"
"""A run's copy of a manifest that was given in memory. Its labels are read as they stand."""

CAPTION_NAMES = ("text", "narration", "narration_text", "caption", "sentence", "description")
"""The columns that `dhd data label` reads. To other commands they are ordinary columns."""

_SECONDS = ("", "_time", " time", "_sec", "_seconds", "_timestamp", " (s)", " (seconds)")
STANDARD_NAMES = {
    "path": ("path",),
    "start": tuple("start" + ending for ending in _SECONDS),
    "end": tuple(word + ending for word in ("end", "stop") for ending in _SECONDS),
    "condition": CONDITION_NAMES,
    "object": OBJECT_NAMES,
    "split": ("split",),
    "id": ("id",),
    PAIR_LISTS: (PAIR_LISTS,),
}
HEADER_NAMES = (*CAPTION_NAMES, *(name for names in STANDARD_NAMES.values() for name in names))
_LABELS = ("condition", "object")
_MAX_STANDARD_CELL = 131_072


def read_manifest(source: ManifestSource, reading: Reading | None = None) -> Rows:
    """Read and check a manifest whose media are meant to be on this machine."""
    return local_rows(read_manifest_table(source, needs="path", reading=reading))


def local_rows(table: Table) -> Rows:
    rows = rows_of(table)
    for index, media in enumerate(rows.path):
        if NOT_LOCAL.match(media):
            raise table.error(
                index,
                f"{media} is a URL or a Windows drive path, which this machine cannot open. "
                "Give the path of a local file, best relative to the manifest.",
            )
    if table.reading.is_checked and not _is_saved_by_dhd(table):
        refuse_unread_times(table, rows)
    on_disk = {media: as_on_disk(media) for media in set(rows.path) if not media.isascii()}
    return replace(rows, path=[on_disk.get(media, media) for media in rows.path])


def read_manifest_table(
    source: ManifestSource,
    needs: str | None = None,
    *,
    empty_ok: bool = False,
    reading: Reading | None = None,
) -> Table:
    """A manifest's cells as written, under the standard column names."""
    names, reading = [needs or "path", *HEADER_NAMES], reading or Reading()
    if isinstance(source, str | os.PathLike):
        table = read_table(Path(source), names, verbatim=True, is_checked=reading.is_checked)
    else:
        table = table_in_memory(source)
    renamed = {}
    for standard, aliases in STANDARD_NAMES.items():
        found = [name for name in map(table.find, aliases) if name]
        if len(found) > 1 and not table.find(standard):
            if standard in TIME_COLUMNS:  # they may be the same times, given twice
                continue
            raise DhdError(
                f"{table.source} has the columns {some(found)}, and each could be the {standard}. "
                f"Rename the right one to {standard!r}."
            )
        if found:
            renamed[found[0]] = standard
    if reading.infers_times:
        table = with_times(table, {old: new for old, new in renamed.items() if new in TIME_COLUMNS})
    columns = {renamed.get(name, name): cells for name, cells in table.columns.items()}
    positions = {renamed.get(name, name): place for name, place in table.positions.items()}
    table = replace(table, columns=columns, positions=positions, reading=reading)
    if needs:
        table.column(*(CAPTION_NAMES if needs == "text" else [needs]))
    elif not table.find("path", "condition", "object", *CAPTION_NAMES):
        table.column("path")
    refuse_totals(table)
    if not len(table) and not empty_ok:
        raise DhdError(f"{table.source} has a header but no rows. Add a row for each sample.")
    refuse_misnamed_columns(table)
    if table.converted_times is not None and table.grid:
        # Labels are saved through the grid, and new rows have their times in seconds.
        for name, times in zip(TIME_COLUMNS, table.converted_times.tolist(), strict=True):
            for line, time in zip(table.lines, times, strict=True) if name not in columns else ():
                table.put(table.grid[line - 1], name, "" if math.isnan(time) else f"{time:.6f}")
    return table


def rows_of(table: Table, replacing: Sequence[str] = ()) -> Rows:
    """Check and normalise the cells of `read_manifest_table`.

    Columns that the caller is `replacing` are read as empty, and void the pair lists.
    """
    if replacing:
        kept = {n: c for n, c in table.columns.items() if n not in (*replacing, PAIR_LISTS)}
        table = replace(table, columns=kept)
    timed_by = table.converted_from or table.time_columns
    start, end = clip_times(table)
    for index in np.flatnonzero(end <= np.nan_to_num(start))[:1]:
        raise table.error(
            int(index),
            f"the clip ends at {end[index]:g} s, which is not after its start at "
            f"{np.nan_to_num(start[index]):g} s. Correct {' or '.join(timed_by)}.",
        )
    folder = folder_of(table.source)
    rows = Rows(
        source=table.source,
        lines=np.array(table.lines, dtype=np.int64),
        path=_converted(table, "path", lambda cell: absolute_path(cell, folder)),
        start=start,
        end=end,
        condition=_labels(table, "condition"),
        object=_labels(table, "object"),
        split=_converted(table, "split", _split),
        id=_converted(table, "id", _text),
        extra={
            unmark_formula(name): _converted(
                table, name, lambda cell: unicodedata.normalize("NFC", _text(cell))
            )
            for name in table.columns
            if name not in STANDARD_NAMES
        },
        # A column named start always cuts.
        inferred_times=() if "start" in timed_by else tuple(n for n in timed_by if n != "end"),
    )
    return replace(rows, pairs=_pair_lists(table, rows))


def check_output(path: Path, also: str = "") -> None:
    """Refuse an output that could not be read back, or a workbook that would lose sheets."""
    if path.suffix.lower() not in (".csv", ".tsv", ".txt", ".jsonl", ".ndjson", ".json", ".xlsx"):
        raise DhdError(f"Cannot write {path}. End its name in .csv, .tsv, .jsonl or .xlsx.{also}")
    if path.suffix.lower() == ".xlsx" and path.is_file():
        from dhd.manifest.workbook import filled_sheets

        if len(titles := filled_sheets(path)) > 1:
            raise DhdError(
                f"{path} has the sheets {some(titles)}, and writing it would keep only the "
                "manifest. Give another file to -o."
            )


def pair_lists_beside(manifest: Path) -> Path:
    return manifest.with_name(f"{manifest.stem}.pairs.csv")


def pair_lists_named(table: Table) -> list[Path]:
    """The files that the column `pair_lists` names."""
    names = sorted(set(_converted(table, PAIR_LISTS, portable)) - {""})
    return [Path(absolute_path(name, folder_of(table.source))) for name in names]


def write_manifest(
    path: Path,
    columns: Mapping[str, Sequence[object]],
    pairs: Mapping[str, Sequence[tuple[str, str]]] | None = None,
) -> None:
    """Write `columns`. Pair lists, by split, go to a file beside `path` that the manifest names."""
    if pairs:
        lists = pair_lists_beside(path)
        listed = [(*label_cells(pair), split) for split in pairs for pair in pairs[split]]
        write_table(lists, ("condition", "object", "split"), listed, verbatim=True)
        columns = {**columns, PAIR_LISTS: [lists.name] * len(columns["path"])}
    write_table(path, list(columns), zip(*columns.values(), strict=True), verbatim=True)


def save_rows(rows: Rows, path: Path) -> None:
    """Write a manifest that reads as `rows` wherever it is moved: its paths are absolute."""
    # With every standard column present, no other column can be taken for one.
    columns: dict[str, Sequence[object]] = {
        name: getattr(rows, name) for name in STANDARD_NAMES if name != PAIR_LISTS
    }
    columns |= {name: label_cells(rows.column(name)) for name in _LABELS}
    for name, times in (("start", rows.start), ("end", rows.end)):
        columns[name] = [None if math.isnan(time) else time for time in times.tolist()]
    write_manifest(path, columns | rows.extra, rows.pairs)


def rewrite_manifest(table: Table, path: Path, changes: Mapping[str, Sequence[str]]) -> None:
    """Write `table` with new labels or splits. Its paths lead to the same media from `path`."""
    columns: dict[str, Sequence[object]] = dict(table.columns)
    if columns.pop(PAIR_LISTS, None):
        log.warning("The data set's own pair lists no longer apply, so %s leaves them out.", path)
    if "path" in columns:
        old, new = folder_of(table.source), folder_of(path)
        columns["path"] = _converted(
            table,
            "path",
            lambda cell: portable(cell) if old == new else path_cell(absolute_path(cell, old), new),
        )
    # Written back as "1,250", a time would lose the semicolons that said how to read it.
    for name, times in zip(("start", "end"), read_times(table, ("start", "end")), strict=True):
        if name in columns:
            columns[name] = [
                JsonText(seconds) if "," in cell else cell
                for cell, seconds in zip(table.columns[name], times.tolist(), strict=True)
            ]
    for name, cells in changes.items():
        columns[table.find(name) or name] = label_cells(cells) if name in _LABELS else cells
    write_manifest(path, columns)


def _text(cell: str) -> str:
    return unmark_formula(cell.strip())


def _is_saved_by_dhd(table: Table) -> bool:
    """A run's manifest or `dhd serve`'s labels, which must open whichever release wrote them."""
    return Path(table.source).name == STORED_MANIFEST or "labelled_at" in table.columns


def _labels(table: Table, name: str) -> list[str]:
    if Path(table.source).name == STORED_MANIFEST:
        return _converted(table, name, unquoted)
    distinct = set(map(normalize_label, set(table.columns.get(name, ()))))
    known = table.reading.labels[name]

    def read(cell: str) -> str:
        try:
            return read_label(cell, distinct, known)
        except ValueError as error:
            if not (known or _is_saved_by_dhd(table)):
                raise
            log.warning("%s: the %s %r %s", table.source, name, cell[:80], error)
            return normalize_label(cell)

    labels = _converted(table, name, read)
    # A data set's own lists say which labels it has.
    return labels if PAIR_LISTS in table.columns else spelled_alike(labels, known)


def _split(cell: str) -> str:
    split = normalize_label(cell)
    if split and split not in SPLITS:
        hint = did_you_mean(split[:5], SPLITS)
        raise ValueError(f"is an unknown split name.{hint} Use train, val or test.")
    return split


def _converted(table: Table, name: str, convert: Callable[[str], str]) -> list[str]:
    """Convert each distinct cell once. `convert` raises ValueError with the rest of a sentence."""
    if name not in table.columns:
        return [""] * len(table)
    cells = table.columns[name]
    distinct = dict.fromkeys(cells, "")
    for cell in distinct:
        try:
            if len(cell) > _MAX_STANDARD_CELL and name in STANDARD_NAMES:
                raise ValueError(f"is {len(cell):,} characters long. Shorten it.")
            distinct[cell] = convert(cell)
        except ValueError as error:
            raise table.error(cells.index(cell), f"the {name} {cell[:80]!r} {error}") from None
    return [distinct[cell] for cell in cells]


def _pair_lists(table: Table, rows: Rows) -> dict[str, list[tuple[str, str]]]:
    paths = pair_lists_named(table)
    if not paths:
        return {}
    cure = f"or delete the column {PAIR_LISTS!r} to take the pairs from the rows."
    if len(paths) > 1:
        names = list(map(str, paths))
        raise DhdError(f"{table.source} names several pair lists: {some(names)}. Keep one, {cure}")
    path = paths[0]
    if not path.is_file():
        raise DhdError(f"{table.source} needs its pair lists, {path}. Put that file back, {cure}")
    lists = read_manifest_table(path, needs="split", reading=table.reading)

    def labels(name: str) -> list[str]:
        lists.column(name)
        read = partial(read_label, known=table.reading.labels[name])
        return _converted(lists, name, unquoted if _is_saved_by_dhd(table) else read)

    splits = _converted(lists, "split", _split)
    listed = dict.fromkeys(zip(labels("condition"), labels("object"), splits, strict=True))
    for index, row in enumerate(zip(rows.condition, rows.object, rows.split, strict=True)):
        # Seen pairs are candidates in every split, whether or not its own list repeats them.
        if row not in listed and (*row[:2], "train") not in listed and all(row):
            raise table.error(
                index, f"the pair {row[:2]} is not in the {row[2]} list of {path}. Add it, {cure}"
            )
    pairs = {split: [(c, o) for c, o, s in listed if s == split and c and o] for split in SPLITS}
    return {split: found for split, found in pairs.items() if found}
