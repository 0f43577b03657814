"""Groups of rows that must stay in one split: the same file, clip, event or column value."""

import os
import stat
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from dhd.manifest.rows import Rows, normalize_label
from dhd.media.fingerprints import fingerprint, look_at

EVENT = "event"
"""The column whose value is shared by all views and descriptions of one event."""
RECORDINGS = ("video", "video_id", "take", "take_id")
"""The columns whose value is shared by all clips and views of one recording."""
PROTOCOL = "split_protocol"
"""The column that names a published protocol, whose splits stand even where they overlap."""


def follows_protocol(rows: Rows) -> NDArray[np.bool_]:
    """By row. Pair lists are a data set's own, and so is the split that comes with them."""
    if rows.pairs or not has_column(rows, PROTOCOL):
        return np.full(len(rows), bool(rows.pairs))
    return np.array([key is not None for key in column_keys(rows, PROTOCOL)], bool)


def file_keys(rows: Rows) -> list[Hashable]:
    """Equal for rows of one file, also through a link or a copy. None for a row without a path."""
    keys: dict[str, Hashable] = {path: path or None for path in rows.path}
    by_size = defaultdict(list)
    for path in filter(None, keys):
        try:
            status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files takes seconds)
        except OSError:  # the media need not be here
            continue
        keys[path] = (status.st_dev, status.st_ino or path)
        if stat.S_ISREG(status.st_mode) and status.st_size:
            by_size[status.st_size].append(path)
    for path in (path for alike in by_size.values() if len(alike) > 1 for path in alike):
        with suppress(OSError):
            keys[path] = fingerprint(path, look_at(path, frames=1), frames=1)
    return [keys[path] for path in rows.path]


def clip_keys(rows: Rows, files: Sequence[Hashable]) -> list[Hashable]:
    """Equal for rows that show the very same clip of one of `files`."""
    return [
        (file, start if start > 0 else 0.0, end if end > 0 else None) if file else None
        for file, start, end in zip(files, rows.start.tolist(), rows.end.tolist(), strict=True)
    ]


def column_keys(rows: Rows, name: str) -> list[Hashable]:
    """Equal for rows in one group of a column. None for an empty cell, which is in no group."""
    cells = rows.column(name)
    keys = {cell: normalize_label(cell) or None for cell in set(cells)}
    return [keys[cell] for cell in cells]


def places_by_value(cells: Sequence[str]) -> defaultdict[str, list[int]]:
    """Where each value stands. Values that differ only in case go under their first spelling."""
    spellings: dict[str, str] = {}
    names = {c: spellings.setdefault(normalize_label(c), c.strip()) for c in dict.fromkeys(cells)}
    places = defaultdict(list)
    for place, cell in enumerate(cells):
        places[names[cell]].append(place)
    return places


def has_column(rows: Rows, name: str) -> bool:
    return normalize_label(name) in map(normalize_label, rows.extra)
