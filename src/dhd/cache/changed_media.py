"""Whether a row's file is still the one that its features were extracted from."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np

from dhd.cache.layout import Header
from dhd.cache.stored_rows import KeyedRows
from dhd.media.fingerprints import Source, clip_keys, fingerprint, look_at, redone_keys

_remembered_fingerprint = lru_cache(4096)(fingerprint)  # by the size and time of change


def changed_paths(header: Header, keyed: KeyedRows, known: Mapping[str, Source]) -> list[str]:
    """The rows' files that have other content by now. One that cannot be read is not among them.

    A file is not read if its size and time of change are the `known` ones.
    """
    if header.imported:  # its media were never seen
        return []
    rows = keyed.rows if header.fps is None else keyed.rows.without_times()
    frames, prints = header.identity.sampled_frames, {}
    for path in dict.fromkeys(rows.path):
        try:
            source, earlier = look_at(path, frames), known.get(path)
            is_known = earlier is not None and earlier[:3] == source[:3]
            prints[path] = (
                known[path].fingerprint
                if is_known
                else _remembered_fingerprint(path, source, frames)
            )
        except (OSError, ValueError):
            continue
    keys = clip_keys([prints.get(path, 0) for path in rows.path], rows.start, rows.end)
    differing = np.flatnonzero((keyed.keys != keys) & (keyed.keys != redone_keys(keys))).tolist()
    return [path for path in dict.fromkeys(rows.path[row] for row in differing) if path in prints]
