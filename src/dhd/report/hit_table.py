"""Hits as a table, with the manifest's columns."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.manifest.read_write import check_output
from dhd.manifest.table import read_table, write_table
from dhd.report.outputs import check_not_input
from dhd.search.results import Hit

_OWN = ("path", "start", "end", "probability", "score", "query")
_LABELS = ("condition", "object", "split", "id")


def check_hits_output(path: Path, cache: FeatureCache) -> None:
    """An earlier table of hits is replaced, unless a column was added to it."""
    check_output(path)
    with suppress(DhdError):
        if path.is_file() and list(read_table(path, _OWN).columns) == next(hit_table(cache, {})):
            return
    check_not_input(path)


def write_hit_table(path: Path, cache: FeatureCache, found: Mapping[str, Sequence[Hit]]) -> None:
    """`found` has the hits by query."""
    header, *rows = hit_table(cache, found)
    write_table(path, [str(name) for name in header], rows)
    log.info("Wrote %s.", path)


def hit_table(cache: FeatureCache, found: Mapping[str, Sequence[Hit]]) -> Iterator[list[object]]:
    """The header, and then the rows. A moment has the cells of the row that it overlaps most or,
    without one, those other than labels on which all the rows of its video agree."""
    rows = cache.rows
    columns = {name: cells for name in _LABELS if any(cells := getattr(rows, name))} | rows.extra
    # A manifest's own "relevant" would read as marks.
    yield [*_OWN, *(f"manifest_{n}" if n.lower() in (*_OWN, "relevant") else n for n in columns)]
    rows_of_video = defaultdict(list)
    for row, path in enumerate(rows.path if cache.timeline is not None else ()):
        rows_of_video[path].append(row)
    for query, hits in found.items():
        for hit in hits:
            near = rows_of_video.get(hit.path, [hit.row])
            end = np.fmin(rows.end[near], math.inf if hit.end is None else hit.end)
            overlaps = end - np.fmax(rows.start[near], hit.start or 0)
            if overlaps.max() > 0:
                cells = [column[near[overlaps.argmax()]] for column in columns.values()]
            else:
                values = (
                    {c[row] for row in near} - {""} if n in rows.extra else set()
                    for n, c in columns.items()
                )
                cells = [shared.pop() if len(shared) == 1 else "" for shared in values]
            chance = None if hit.probability is None else round(hit.probability, 4)
            score = None if math.isnan(hit.score) else float(f"{hit.score:.6g}")
            yield [hit.path, hit.start, hit.end, chance, score, query, *cells]
