"""The features of a query's examples."""

import os

import numpy as np
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.cache.timeline import check_segments
from dhd.media.clips import check_times
from dhd.media.fingerprints import microseconds
from dhd.search.context import Context
from dhd.search.inputs import as_clip, check_rows, input_batches, segments_of
from dhd.search.request import Input, SearchRequest, is_row


def examples_of(cache: FeatureCache, request: SearchRequest) -> list[Input]:
    if not request.is_cut:
        return request.examples
    (like,) = request.examples
    if is_row(like):
        check_rows(cache, [like])
        if cache.timeline is None:
            raise DhdError("--start and --end cut the video of --like-row only in a timeline.")
        like = cache.rows.path[like]  # type: ignore[index]
    return [(like, request.start, request.end)]  # type: ignore[list-item]


def example_features(context: Context, like: Input, *, is_file: bool = True) -> Tensor:
    """(1, T, D). A clip that the cache holds needs neither its file nor an encoder.

    Unless `is_file`, the user named a row, and means its features whatever became of its file.
    """
    cache = context.cache
    if not is_row(like):
        path, start, end = as_clip(like, must_exist=False)
        rows = context.clips.rows_of_file(path)
        if len(rows) and is_file and cache.has_changed(int(rows[0])):
            rows = rows[:0]
        times = np.array([start]), np.array([end])
        if cache.timeline is not None and len(rows):
            check_times(path, start, end)
            fps, cache, like = cache.timeline.fps, segments_of(cache, rows[:1], *times), 0
            assert cache.keyed.seconds is not None
            check_segments(cache.rows, cache.keyed.seconds, fps)
        elif not (cache.identity.encoder and os.path.lexists(path)):
            stored = microseconds(cache.rows.start[rows], cache.rows.end[rows])
            like = next(iter(rows[(stored == microseconds(*times)).all(1)].tolist()), like)
    return next(input_batches(cache.identity, context.device, [like], cache))
