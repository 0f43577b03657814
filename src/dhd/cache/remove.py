"""Taking videos or clips out of a cache, with all that it stores of them."""

import shutil
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.base.locks import folder_lock
from dhd.cache.compact import rewrite_shards, stored_at, used_keys
from dhd.cache.fingerprint_cache import KnownSources
from dhd.cache.layout import INDEXES, ROWS, partial_files, read_header
from dhd.cache.relabel import clips_of
from dhd.cache.removed import note_removed
from dhd.cache.replace_rows import kept_rows
from dhd.cache.shards import Catalogue
from dhd.cache.stored_rows import KeyedRows, read_rows, write_rows
from dhd.cache.verify import discard_damaged_files, set_aside_damaged_files
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import Source, redone_keys


@dataclass(frozen=True)
class Removal:
    """The result of `remove`. `dropped` and `unlisted` count clips or, in a timeline, steps."""

    paths: list[str]
    rows: int
    replaced_rows: int
    dropped: int
    freed_bytes: int
    copies: list[str]
    """Files that stay and have a removed one's content, so that its features stay too."""
    unlisted: int
    """Those still stored that no row lists. Nothing tells which files they are of."""


def remove(cache: Path, matching: Callable[[KeyedRows], NDArray[np.int64]]) -> Removal:
    """Remove the clips, or a timeline's videos, of the rows that `matching` picks.

    The rows go last, so that the same filter finishes a removal that was killed.
    """
    fps = read_header(cache).fps
    with folder_lock(cache, shared=False) as is_alone:
        if not is_alone:
            raise DhdError(f"Another process is writing to {cache}. Remove from it afterwards.")
        tables = {name: read_rows(cache, name) for name in (ROWS, *kept_rows(cache).values())}
        every, count = reduce(KeyedRows.followed_by, tables.values()), len(tables[ROWS].rows)
        goes = _rows_to_remove(every, count, matching(every))
        if goes[:count].all():
            raise DhdError(f"The filter matches all of {cache}. Narrow it, or delete the folder.")
        if not goes.any():
            raise DhdError(f"Only labels that were replaced in {cache} match. Change the filter.")
        gone, left = (every.take(np.flatnonzero(mask).tolist()) for mask in (goes, ~goes))

        if (cache / INDEXES).exists():
            shutil.rmtree(cache / INDEXES)
        set_aside_damaged_files(cache)
        discard_damaged_files(cache)
        for path in partial_files(cache):
            path.unlink()
        catalogue = Catalogue(cache)
        keys, needed = (used_keys(keyed, fps, catalogue) for keyed in (gone, left))
        if fps is None:  # a clip that was misread is stored under both
            keys = np.append(keys, redone_keys(keys))
        is_dropped = np.isin(catalogue.keys, np.setdiff1d(keys, needed))
        rewrite_shards(cache, catalogue, ~is_dropped)
        after = Catalogue(cache)
        after.save_index()

        known = KnownSources(cache)
        paths = _vacated_paths(gone.rows, left.rows, known.by_path)
        note_removed(cache, [*paths, *(clips_of(gone.rows) if fps is None else ())])
        known.forget(paths)
        masks = np.split(goes, np.cumsum([len(keyed.rows) for keyed in tables.values()])[:-1])
        for (name, keyed), mask in reversed(list(zip(tables.items(), masks, strict=True))):
            if mask.all():
                (cache / name).unlink()
            elif mask.any():
                write_rows(cache, keyed.take(np.flatnonzero(~mask).tolist()), name)
    copies = np.flatnonzero(np.isin(left.keys, gone.keys)).tolist()
    return Removal(
        paths=list(dict.fromkeys(gone.rows.path)),
        rows=int(goes[:count].sum()),
        replaced_rows=int(goes[count:].sum()),
        dropped=int(is_dropped.sum()),
        freed_bytes=catalogue.size - after.size,
        copies=list(dict.fromkeys(left.rows.path[row] for row in copies)),
        unlisted=int((~stored_at(after, [needed])).sum()),
    )


def _vacated_paths(gone: Rows, left: Rows, known: Mapping[str, Source]) -> set[str]:
    """The files of which no row is left, and the places that they have moved from."""
    theirs, others = ({known[p].fingerprint for p in r.path if p in known} for r in (gone, left))
    prints = theirs - others
    former = (path for path, source in known.items() if source.fingerprint in prints)
    return {*gone.path, *former}.difference(left.path)


def _rows_to_remove(every: KeyedRows, count: int, matches: NDArray[np.int64]) -> NDArray[np.bool_]:
    """The first `count` rows are the cache's own, and the others replaced ones."""
    names: Sequence[Hashable] = clips_of(every.rows) if every.seconds is None else every.rows.path
    listed = set(names[:count])
    # A clip that the cache still lists is judged by its present labels.
    chosen = {names[row] for row in matches.tolist() if row < count or names[row] not in listed}
    goes = np.array([name in chosen for name in names])
    # Replaced rows may name a file by where it once was.
    keys = np.setdiff1d(every.keys[goes], every.keys[:count][~goes[:count]])
    return goes | np.isin(every.keys, keys)
