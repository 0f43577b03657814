"""Which clips show the same footage: one video, at times that overlap."""

import os
from collections.abc import Hashable
from functools import cache as memoize

import numpy as np
from numpy.typing import NDArray

from dhd.base.progress import log
from dhd.cache.fingerprint_cache import KnownSources
from dhd.cache.reader import FeatureCache
from dhd.datasets.groups import PROTOCOL, file_keys
from dhd.manifest.rows import Rows
from dhd.manifest.samples import Samples
from dhd.media.fingerprints import clip_keys, hash64, microseconds, redone_keys

Footage = NDArray[np.int64]
"""(n, 4) each clip's video, its start and end in microseconds, and an imported clip's key or 0."""


def footage_of(cache: FeatureCache) -> Footage:
    """By row. A video is known by its content or, where features were imported, by its path."""
    stored, rows = cache._stored, cache.rows
    known = {} if cache.imported else KnownSources(cache._folder).by_path
    stored_paths = dict(zip(stored.keys.tolist(), stored.rows.path, strict=True))

    @memoize
    def fingerprint(path: str) -> int:
        if path in known:
            return known[path].fingerprint
        return hash64([os.fsencode(os.path.realpath(path) if os.path.lexists(path) else path)])

    if cache.imported or cache.timeline is None:
        paths = map(stored_paths.get, cache.keyed.keys.tolist(), rows.path)
        whole = np.full(len(rows), np.nan)
        videos = clip_keys([fingerprint(path) for path in paths], whole, whole)
    else:
        videos = cache.keyed.keys
    videos = np.minimum(videos, redone_keys(videos))  # also once a video is extracted again
    keys = cache.keys.view(np.int64) * (cache.imported and cache.timeline is None)
    videos = np.where((keys != 0) & _is_vague(rows), keys, videos.view(np.int64))
    return np.column_stack([videos, _times(rows), keys])


def overlaps_train(rows: Rows) -> NDArray[np.bool_]:
    """By row of a manifest that has no cache, whether it shares a moment with a train row."""
    numbers: dict[Hashable, int] = {}
    files = [numbers.setdefault(key, len(numbers)) for key in file_keys(rows)]
    is_absent = ~np.array([os.path.lexists(path) for path in rows.path])
    videos = np.where(is_absent & _is_vague(rows), ~np.arange(len(rows)), files)
    footage = np.column_stack([videos, _times(rows)])
    return overlapping(footage, footage[np.equal(rows.split, "train")])


def _is_vague(rows: Rows) -> NDArray[np.bool_]:
    """Without the media, rows that lack a path, or name a video and no times, may all differ."""
    return (np.isnan(rows.start) & np.isnan(rows.end)) | np.array([not path for path in rows.path])


def _times(rows: Rows) -> NDArray[np.int64]:
    times = microseconds(rows.start, rows.end)
    times[times[:, 1] < 0, 1] = np.iinfo(np.int64).max
    return times


def overlapping(clips: Footage, others: Footage) -> NDArray[np.bool_]:
    """By clip, whether it shares a moment with one of `others`."""
    both, count = np.concatenate([clips, others]), len(clips)
    videos = np.unique(both[:, 0], return_inverse=True)[1]
    times = np.unique(both[:, 1:3], return_inverse=True)[1].reshape(-1, 2)
    start, end = (times + videos[:, None] * times.size).T  # the videos, laid end to end
    order = count + np.argsort(start[count:])
    reach = np.maximum.accumulate(np.append(-1, end[order]))
    return reach[np.searchsorted(start[order], end[:count])] > start[:count]


def without_namesakes(trained: Footage, clips: Footage) -> Footage:
    """`trained` less the videos whose path names other footage in `clips`.

    Imported data sets may both call a video 1.mp4. The same times then have other features.
    """
    keys: dict[tuple[int, ...], set[int]] = {}
    for *clip, key in clips[clips[:, 3] != 0].tolist():
        keys.setdefault(tuple(clip), set()).add(key)
    imported = trained[trained[:, 3] != 0].tolist()
    namesakes = [clip[0] for *clip, key in imported if key not in keys.get(tuple(clip), [key])]
    return trained[~np.isin(trained[:, 0], namesakes)]


def leave_out(samples: Samples, is_trained_on: NDArray[np.bool_], split: str) -> Samples:
    """`samples` without the cache's rows that `is_trained_on` marks."""
    kept = ~is_trained_on[samples.rows]
    if not kept.all():
        log.warning(
            "%s of %s %s clips are left out, since they share footage with a training clip. "
            "`dhd data split` makes splits that share none. To count them, as a published "
            f"benchmark may, name it in a column {PROTOCOL!r}.",
            *(f"{(~kept).sum():,}", f"{len(samples):,}", split),
        )
    return Samples(samples.rows[kept], samples.pairs[kept], samples.missing)
