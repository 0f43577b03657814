"""removed.h5: hashes of the names of removed clips, which a run's manifest may still list."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np

from dhd.cache import checksummed_hdf5
from dhd.cache.layout import REMOVED
from dhd.cache.relabel import clips_of
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import hash64


def note_removed(cache: Path, names: Iterable[object]) -> None:
    """A name is a file's path, or one of `clips_of`."""
    hashes = np.array(sorted({*map(_hash, names), *_read(cache)}), np.uint64)
    checksummed_hdf5.write(cache / REMOVED, {"name": hashes})


def without_removed(cache: Path, stored: Rows, rows: Rows) -> Rows:
    """Those of `rows` that were not removed, or that the `stored` rows list again.

    If none is left, the stored rows stand in for them without their splits, to be searched.
    """
    if not any(is_gone := are_removed(cache, stored, rows)):
        return rows
    left = [row for row, gone in enumerate(is_gone) if not gone]
    return rows.take(left) if left else replace(stored, split=[""] * len(stored), pairs={})


def are_removed(cache: Path, stored: Rows, rows: Rows) -> list[bool]:
    if not (removed := _read(cache)):
        return [False] * len(rows)
    listed: set[object] = {*stored.path, *clips_of(stored)}

    def is_gone(name: object) -> bool:
        return name not in listed and _hash(name) in removed

    return [is_gone(clip) or is_gone(clip[0]) for clip in clips_of(rows)]


def _hash(name: object) -> int:
    return hash64([ascii(name).encode()])


def _read(cache: Path) -> set[int]:
    path = cache / REMOVED
    return set(checksummed_hdf5.read(path)["name"].tolist()) if path.exists() else set()
