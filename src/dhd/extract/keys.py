"""The key under which each row's features are stored, or will be.

A stored key's features never change, since indexes and runs refer to them by it. A clip that is
extracted again therefore gets a second key, which counts wherever the cache holds it.
"""

import os
from contextlib import suppress
from fnmatch import fnmatchcase

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.cache.migration import former_fingerprint
from dhd.extract.sources import Sources
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import Source, clip_keys, redone_keys


def current_keys(rows: Rows, found: Sources) -> NDArray[np.uint64]:
    keys, catalogue = found.keys(rows), found.catalogue
    is_redone = catalogue.locate(redone_keys(keys)) >= 0
    if redo := found.settings.redo:
        chosen = _matching_paths(rows, redo) - found.absent
        is_redone |= np.array([path in chosen for path in rows.path])
    keys = np.where(is_redone, redone_keys(keys), keys)
    if catalogue.shards:
        for row in np.flatnonzero(~is_redone & (catalogue.locate(keys) < 0)).tolist():
            if stored := _former_key(rows, row, found):
                keys[row] = stored
    return keys


def _matching_paths(rows: Rows, patterns: tuple[str, ...]) -> set[str]:
    """The paths that a pattern names from the working directory, or that end in it."""
    paths, chosen = set(rows.path), set()
    for pattern in patterns:
        whole, ending = os.path.realpath(pattern), os.sep + os.path.normpath(pattern).lstrip(os.sep)
        matches = {
            path
            for path in paths
            if path == whole or path.endswith(ending) or fnmatchcase(path, f"*{ending}")
        }
        if not matches:
            raise DhdError(f"No path in {rows.source} matches --redo {pattern!r}. Correct it.")
        chosen |= matches
    return chosen


def _former_key(rows: Rows, row: int, found: Sources) -> int | None:
    """A frame folder's key from when other frames of it were sampled, if the cache holds that."""
    path = rows.path[row]
    if path in found.by_path and found.by_path[path].kind != "frames":
        return None
    with suppress(OSError, ValueError):
        fingerprint = former_fingerprint(path, found.frames)
        key = clip_keys([fingerprint], rows.start[[row]], rows.end[[row]])
        if found.catalogue.locate(key)[0] >= 0:
            # Remembered in place of today's, so that the features still outlive the folder.
            known = found.known.by_path.get(path)
            found.unsaved.pop(path, None)
            if known is None or known.fingerprint != fingerprint:
                found.unsaved[path] = Source("frames", 0, 0, fingerprint)
            return int(key[0])
    return None
