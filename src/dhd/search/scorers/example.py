"""Clips like an example."""

import os

import numpy as np
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.cache.timeline import check_segments
from dhd.media.clips import check_times
from dhd.media.fingerprints import microseconds
from dhd.search.candidates import Candidates
from dhd.search.corpus import Corpus
from dhd.search.index.base import Index
from dhd.search.index.lookup import Lookup
from dhd.search.index.store import StoredIndex
from dhd.search.inputs import as_clip, check_rows, input_batches, segments_of
from dhd.search.request import Input, SearchRequest, is_row
from dhd.search.scorers.base import Context, Scorer
from dhd.search.scorers.cosine import Cosine


class Example(Cosine):
    """The cosine to the example's own features."""

    options = ("like", "like_row")

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        self._example = _example(context, request)
        (self.vector,) = context.vectors.embed(_features(context, request).cpu())

    @property
    def seconds(self) -> float:
        if is_row(self._example):
            return super().seconds
        _, start, end = as_clip(self._example, must_exist=False)
        return end - start if end > start else super().seconds


class ExampleByHead(Scorer):
    """How alike the head finds the two."""

    options, needs_run = Example.options, True

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        self._features = _features(context, request)
        self._vector: Tensor | None = None

    def scores(self, features: Tensor) -> Tensor:
        if self._vector is None:
            self._vector = self._embed(None)
        return self._similarity.embed(features) @ self._vector

    @property
    def index(self) -> Index:
        return self.context.run_index

    def shortlist(self, lookup: Lookup, corpus: Corpus, top: int) -> Candidates | None:
        if lookup.is_short(count := corpus.enough_for(top)):
            return None
        self._vector = self._embed(lookup.stored)
        return lookup.nearest("likeness", self._vector, count)

    def _embed(self, stored: StoredIndex | None) -> Tensor:
        """With the index's similarity where it is open, which spares computing the same again."""
        self._similarity = self.context.run_index.similarity(stored)
        return self._similarity.embed(self._features)[0]


def _example(context: Context, request: SearchRequest) -> Input:
    like = request.like if request.like_row is None else request.like_row
    assert like is not None
    if not request.is_cut:
        return like
    if request.like_row is not None:
        check_rows(context.cache, [like])
        if context.cache.timeline is None:
            raise DhdError("--start and --end cut the video of --like-row only in a timeline.")
        like = context.cache.rows.path[request.like_row]
    assert isinstance(like, str | os.PathLike)
    return like, request.start, request.end


def _features(context: Context, request: SearchRequest) -> Tensor:
    """(1, T, D). A clip that the cache holds needs neither its file nor an encoder."""
    cache, like = context.cache, _example(context, request)
    if not is_row(like):
        path, start, end = as_clip(like, must_exist=False)
        rows = context.clips.rows_of_file(path)
        if len(rows) and request.like_row is None and cache.has_changed(int(rows[0])):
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
