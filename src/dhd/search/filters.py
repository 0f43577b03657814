"""The distinct clips of a cache, and those of them that a filter selects."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, did_you_mean, some
from dhd.base.progress import footage_share, log
from dhd.base.recent import Recent
from dhd.cache.reader import FeatureCache
from dhd.manifest.rows import normalize_label
from dhd.search.ranges import in_ranges, is_range
from dhd.search.request import Filter

_Terms = tuple[tuple[str, tuple[str, ...]], ...]


@dataclass(frozen=True, eq=False)
class Selection:
    """The clips, or a timeline's videos, that a filter keeps."""

    rows: NDArray[np.int64]
    """In the order of their keys, each one's first row that the filter matches, or -1."""

    @cached_property
    def count(self) -> int:
        return int((self.rows >= 0).sum())

    def only(self, number: int) -> "Selection":
        return Selection(np.where(np.arange(len(self.rows)) == number, self.rows, -1))


class ClipTable:
    """A cache's distinct clips. Several rows, with different labels say, can share one clip.

    In a timeline they are its videos or, with `by_row`, its rows' segments.
    """

    def __init__(self, cache: FeatureCache, *, by_row: bool = False, quiet: bool = False) -> None:
        self.cache = cache
        is_usable, timeline = cache.present, None if by_row else cache.timeline
        if timeline is not None:  # a video is searched as far as it is stored
            is_usable = np.maximum.reduceat(timeline.positions, timeline.starts[:-1]) >= 0
            is_usable = is_usable[cache.videos]
        self._rows = np.flatnonzero(is_usable)
        if not len(self._rows):
            raise DhdError(
                f"{cache.path} holds no clips yet. Run `dhd extract` on it, or let a running one "
                "go on: it saves every half minute."
            )
        missing = 0 if quiet else int((~(cache.present if by_row else cache.complete)).sum())
        if missing and timeline is None:
            log.warning(
                "%s of %s rows have no features and are left out. `dhd extract` adds them.",
                *(f"{missing:,}", f"{len(cache):,}"),
            )
        elif missing and timeline is not None:
            stored = int((timeline.positions >= 0).sum())
            log.warning(
                "Only %s (%d%%) are stored so far: %s of %s rows lack some steps, which are left "
                "out. `dhd extract` adds those that can be read.",
                footage_share(stored / timeline.fps, len(timeline) / timeline.fps),
                *(100 * stored // len(timeline), f"{missing:,}", f"{len(cache):,}"),
            )
        if timeline is None:
            self.keys, self._clips = np.unique(cache.keys[self._rows], return_inverse=True)
        else:
            self.keys, self._clips = timeline.keys, cache.videos[self._rows]
        self._columns: Recent[tuple[dict[str, int], NDArray[np.int64]]] = Recent(8)
        self._selections: Recent[Selection] = Recent(8)
        self._everything = self._select(())

    def select(self, where: Filter | None = None) -> Selection:
        """Rows that have, in every named column, one of its values."""
        terms = _terms(where or {})
        return (
            self._selections.get(terms, lambda: self._select(terms)) if terms else self._everything
        )

    def matching_rows(self, where: Filter) -> NDArray[np.int64]:
        """Every such row that has features, even where several name one clip."""
        return self._rows[self._matches(_terms(where))]

    def rows_of_file(self, path: str, written: str | None = None) -> NDArray[np.int64]:
        """The usable rows of a media file. The end of its path is enough if it is not on disk.

        `written` is the path as a table has it, before it was joined to the table's folder.
        """
        whole = {os.path.abspath(path), os.path.realpath(path)}  # noqa: PTH100
        paths, ending = self.cache.rows.path, _ending(written or path)
        rows = self._rows_by_name.get(ending.rpartition("/")[2], [])
        found = [row for row in rows if paths[row] in whole]
        if not found and not os.path.lexists(path):
            found = [row for row in rows if paths[row].endswith(ending)]
            if len(names := list(dict.fromkeys(paths[row] for row in found))) > 1:
                raise DhdError(f"{path} could be any of {some(names)}. Give more of its path.")
        return np.array(found, np.int64)

    @cached_property
    def _rows_by_name(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row in self._rows.tolist():
            rows.setdefault(self.cache.rows.path[row].rpartition("/")[2], []).append(row)
        return rows

    def _select(self, terms: _Terms) -> Selection:
        matches = self._matches(terms)
        rows = np.full(len(self.keys), len(self.cache))
        np.minimum.at(rows, self._clips[matches], self._rows[matches])
        rows[rows == len(self.cache)] = -1
        return Selection(rows)

    def _matches(self, terms: _Terms) -> NDArray[np.bool_]:
        matches = np.ones(len(self._rows), bool)
        for column, values in terms:
            matches &= self._matching(column, values)[self._rows]
        if not matches.any():
            described = " and ".join(f"{column} {some(values)}" for column, values in terms)
            raise DhdError(f"No clip in {self.cache.path} has {described}. Loosen the filter.")
        return matches

    def _matching(self, column: str, values: tuple[str, ...]) -> NDArray[np.bool_]:
        distinct, codes = self._columns.get(column, lambda: _factorize(self._cells(column)))
        matches = np.zeros(len(distinct), bool)
        is_path = normalize_label(column) == "path"
        # A cell may well read "<18" or "1..5", and is then meant.
        ranges = [v for v in values if not is_path and v not in distinct and is_range(v)]
        if ranges:
            matches |= in_ranges(column, list(distinct), ranges)
        for value in (value for value in values if value not in ranges):
            if is_path:  # the end of a path is enough, as a manifest would write it
                ending = _ending(value)
                found = [("/" + text.replace("\\", "/")).endswith(ending) for text in distinct]
            else:
                found = [text == value for text in distinct]
            if not any(found):
                known = list(distinct)
                raise DhdError(
                    f"No row of {self.cache.rows.source} has {column} {value!r}."
                    f"{did_you_mean(value, known[:5000])} That column holds {some(known)}."
                )
            matches |= found
        return matches[codes]

    def _cells(self, column: str) -> list[str]:
        if (name := normalize_label(column)) in ("start", "end"):
            return [f"{time:.15g}" for time in getattr(self.cache.rows, name).tolist()]
        return self.cache.rows.column(column)


def _ending(path: str) -> str:
    return "/" + str(PurePosixPath(path.replace("\\", "/").rpartition("../")[2])).lstrip("/")


def _terms(where: Filter) -> _Terms:
    if not isinstance(where, Mapping):
        raise DhdError(f"where must be a dict such as {{'split': 'test'}}, not {where!r}.")
    terms = tuple((column, _texts(values)) for column, values in where.items())
    for column, values in terms:
        if not values:
            raise DhdError(f"The filter gives no value for {column}. Give one, or leave it out.")
    return terms


def _texts(values: object) -> tuple[str, ...]:
    several = isinstance(values, Iterable) and not isinstance(values, str)
    return tuple(normalize_label(str(value)) for value in (values if several else [values]))  # type: ignore


def _factorize(cells: list[str]) -> tuple[dict[str, int], NDArray[np.int64]]:
    """Each distinct value's number, and each cell's. Case and spacing make no difference."""
    distinct: dict[str, int] = {}
    codes = {
        c: distinct.setdefault(normalize_label(c), len(distinct)) for c in dict.fromkeys(cells)
    }
    return distinct, np.fromiter(map(codes.__getitem__, cells), np.int64, len(cells))
