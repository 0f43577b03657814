"""A table of hits that were judged right or wrong, matched to a cache."""

import math
import os
from typing import NamedTuple

import numpy as np

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.cache.removed import are_removed
from dhd.cache.timeline import misfits
from dhd.manifest.in_memory import ManifestSource
from dhd.manifest.mark_file import queries_of, query_name
from dhd.manifest.read_write import read_manifest_table, rows_of
from dhd.manifest.rows import Rows, normalize_label
from dhd.manifest.table import Table, unescape_formula
from dhd.search.candidates import Ids
from dhd.search.filters import ClipTable
from dhd.search.inputs import row_location
from dhd.search.moments.boundaries import iou
from dhd.search.results import Place

MOST_MARKS = 100_000
_NO_END = 1e9
_VERDICTS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes", "y", "right"), True)
_VERDICTS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", "n", "wrong"), False)


class Mark(NamedTuple):
    """A judged span of a timeline, or a judged clip."""

    query: str
    """Normalised. Empty if the table does not say."""
    origin: str
    """Its file and row, for messages."""
    row: int
    """In the cache: the clip's, or one of the video's."""
    start: float
    end: float
    first: int
    """The timeline's steps from here up to `last`. In a cache of clips, both are 0."""
    last: int
    is_right: bool

    def place(self, cache: FeatureCache) -> Place:
        """In a timeline its own times, and else its clip's."""
        place = row_location(cache, self.row)
        if cache.timeline is None:
            return place
        start, end = (None if math.isnan(time) else time for time in (self.start, self.end))
        return place._replace(start=start, end=end)


def read_marks(source: ManifestSource, clips: ClipTable, query: str | None = None) -> list[Mark]:
    """Those of a query, or all.

    Rows without a verdict are skipped, as are those of removed footage. A later one wins.
    """
    if isinstance(source, list | tuple) and not source:
        return []
    table = read_manifest_table(source, needs="relevant", empty_ok=True)
    table.column("path")
    if len(table) > MOST_MARKS:
        raise DhdError(f"{table.source} has over {MOST_MARKS:,} marks. Train on them as labels.")
    queries, wanted = queries_of(table), {"", query_name(query or "")}
    verdicts, kept = list(map(normalize_label, table.column("relevant"))), []
    for index, verdict in enumerate(verdicts):
        if verdict and verdict not in _VERDICTS:
            raise table.error(index, f"relevant is {verdict[:40]!r}. Write 1 if right, 0 if wrong.")
        if verdict and (query is None or queries[index] in wanted):
            kept.append(index)
    if not kept:
        if any(verdicts) and isinstance(source, str | os.PathLike):
            log.warning(
                "%s has no marks for %r, only for %s.", source, query, some(sorted(set(queries)))
            )
        return []
    rows = rows_of(table, replacing=("condition", "object", "split"))
    try:
        places = _places(clips, table, rows, kept)
    except DhdError:  # only then, since it reads all of the cache's rows
        is_gone = are_removed(clips.cache.path, clips.cache.rows, rows)
        if not (kept := [index for index in kept if not is_gone[index]]):
            return []
        places = _places(clips, table, rows, kept)
    marks = {}
    for index, (row, first, last) in zip(kept, places.tolist(), strict=True):
        origin, times = f"{table.source}, row {table.lines[index]}", (rows.start, rows.end)
        start, end = (float(column[index]) for column in times)
        mark = Mark(
            queries[index], origin, row, start, end, first, last, _VERDICTS[verdicts[index]]
        )
        marks["" if query else mark.query, row, first, last] = mark
    return list(marks.values())


def joined(marks: list[Mark]) -> list[Mark]:
    """Marks of one query and verdict, with those that overlap in a timeline made one."""
    apart: list[Mark] = []
    for mark in sorted(marks, key=lambda mark: mark.first):
        if not apart or mark.first >= apart[-1].last:
            apart.append(mark)
        elif mark.last > apart[-1].last:
            apart[-1] = apart[-1]._replace(end=mark.end, last=mark.last)
    return apart


def _places(clips: ClipTable, table: Table, rows: Rows, kept: list[int]) -> Ids:
    """(n, 3) each kept mark's row in the cache, and its steps."""
    cache, files = clips.cache, dict[str, Ids]()
    written = [unescape_formula(cell.strip()) for cell in table.column("path")]
    for index in kept:
        try:
            if written[index] not in files:
                files[written[index]] = clips.rows_of_file(rows.path[index], written[index])
        except DhdError as error:
            raise table.error(index, str(error)) from None
        if not len(files[written[index]]):
            fault = f"{cache.path} holds nothing of {written[index]}. Correct or remove the row."
            raise table.error(index, fault)
    if (timeline := cache.timeline) is None:
        return np.array([(_clip(cache, files[written[i]], table, rows, i), 0, 0) for i in kept])
    found, rows = np.array([files[written[index]][0] for index in kept]), rows.take(kept)
    videos = timeline.videos_of(cache.keyed.keys[found])
    for place in misfits(rows, timeline.seconds[videos], timeline.fps)[:1]:
        name, seconds = written[kept[place]], timeline.seconds[videos[place]]
        raise table.error(kept[place], f"{name} ends at {seconds:g} s. Correct the mark's times.")
    return np.column_stack([found, *timeline.steps_of(videos, rows.start, rows.end)])


def _clip(cache: FeatureCache, found: Ids, table: Table, rows: Rows, index: int) -> int:
    """Which of a file's cached clips a mark is of."""
    start, end = np.nan_to_num(rows.start[index]), np.nan_to_num(rows.end[index], nan=_NO_END)
    starts = np.nan_to_num(cache.rows.start[found])
    overlaps = iou(starts, np.nan_to_num(cache.rows.end[found], nan=_NO_END), start, end)
    is_only = len(found) == 1 and _NO_END in (
        end,
        np.nan_to_num(cache.rows.end[found[0]], nan=_NO_END),
    )
    if not (overlaps.max() > 0.5 or is_only):
        raise table.error(index, "no clip of that file has these times. Give those of a hit.")
    return int(found[overlaps.argmax()])
