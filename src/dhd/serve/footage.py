"""The rows that requests refer to, and their labels. They are the same for every model."""

import re
import zlib
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from itertools import count
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.manifest.label_file import ConflictError, LabelFile
from dhd.manifest.rows import Rows
from dhd.search.filters import ClipTable


class NotFoundError(DhdError):
    """A request names something that is not there."""


class Footage:
    """One state of a cache."""

    def __init__(self, cache: FeatureCache, labels: Path) -> None:
        self.cache, self.clips = cache, ClipTable(cache)
        # A run that was trained on the labels has them as its rows.
        is_own = Path(cache.rows.source).resolve() == labels.resolve()
        given = FeatureCache(cache.path).rows if is_own else None
        self.labels = LabelFile(labels, cache.rows, partial(_as_cached, cache), given)
        self.version = f"{zlib.crc32(cache.keys.tobytes()):08x}"
        """It changes when rows are added, or their numbers come to mean other clips."""

    @cached_property
    def segments(self) -> ClipTable:
        """Like `clips`, but a timeline's are its rows and not its videos."""
        return self.clips if self.cache.timeline is None else ClipTable(self.cache, by_row=True)

    @cached_property
    def rows_by_path(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, path in enumerate(self.cache.rows.path):
            rows.setdefault(path, []).append(row)
        return rows

    def path(self, row: int, key: str | None = None) -> str:
        """`key` is the one that the client was given with the row."""
        if not 0 <= row < len(self.cache):
            raise NotFoundError(f"There is no row {row}. The rows are 0 to {len(self.cache) - 1}.")
        if key not in (None, self._key(row)):
            raise ConflictError("The cache's rows have changed. Reload the page.")
        return self.cache.rows.path[row]

    def media_path(self, row: int, key: str | None) -> str:
        """It refuses a file that was replaced, which would show other footage than was found."""
        path = self.path(row, key)
        if self.cache.has_changed(row):
            self.cache.check_media(row)
        return path

    def names(self, path: str, row: int | None) -> dict[str, Any]:
        """What the page knows a row by: a caption, and a key that tells if it is still that row."""
        return {"name": self.caption(path), "key": None if row is None else self._key(row)}

    def caption(self, path: str) -> str:
        """As much of the end of a path as tells it from all others."""
        return self._captions.get(path) or _ending(path, 1)

    @cached_property
    def _captions(self) -> dict[str, str]:
        captions: dict[str, str] = {}
        paths, depths = list(self.rows_by_path), count(1)
        while paths:
            depth = next(depths)
            endings = {path: _ending(path, depth) for path in paths}
            uses = Counter(endings.values())
            captions |= endings
            paths = [p for p in paths if uses[endings[p]] > 1 and len(endings[p]) < len(p)]
        return captions

    def _key(self, row: int) -> str:
        return f"{self.cache.keyed.keys[row]:x}"


def _ending(path: str, parts: int) -> str:
    return "/".join(re.split(r"[\\/]", path)[-parts:])


def _as_cached(cache: FeatureCache, rows: Rows) -> Rows:
    """Training finds a manifest's clips through links, copies and moves, and so must the page."""
    with suppress(DhdError):
        return _matched(cache, rows)
    # The Labels page lists the rows at fault. They should not keep the others from being found.
    names = {_ending(path, 1) for path in set(cache.rows.path)}
    likely = [row for row, path in enumerate(rows.path) if _ending(path, 1) in names]
    some = rows.take(likely) if cache.timeline is None else rows.take(likely).without_times()
    with suppress(DhdError):
        found = dict(zip(some.path, _matched(cache, some).path, strict=True)) if likely else {}
        return replace(rows, path=[found.get(path, path) for path in rows.path])
    return rows


def _matched(cache: FeatureCache, rows: Rows) -> Rows:
    matched, listed = cache.relabelled(rows).keyed, set(cache.rows.path)
    by_key = dict(zip(cache.keyed.keys.tolist(), cache.rows.path, strict=True))
    clips = zip(rows.path, matched.keys.tolist(), strict=True)
    return replace(matched.rows, path=[p if p in listed else by_key.get(k, p) for p, k in clips])
