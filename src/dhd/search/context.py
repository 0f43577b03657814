"""What the searches of one cache share, with a run or without."""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from dhd.base.recent import Recent
from dhd.cache.reader import FeatureCache
from dhd.runs.trained import TrainedRun
from dhd.search.centred import CentredVectors
from dhd.search.corpus import Corpus, Windows
from dhd.search.filters import ClipTable
from dhd.search.index.of_cache import CacheIndex
from dhd.search.index.of_run import RunIndex
from dhd.search.moments.lengths import DEFAULT_SECONDS, Pace, training_seconds
from dhd.search.request import SearchRequest
from dhd.search.words.query import QueryWords
from dhd.search.words.trained import TrainedWords

_WINDOWS, _STEPS_READ = 2500, 8
_SHRINKAGE = 0.2  # of the mean variance


class Context:
    """Each part is made on first use."""

    def __init__(self, cache: FeatureCache, run: TrainedRun | None, device: torch.device) -> None:
        self.cache, self.run, self.device = cache, run, device
        self.clips = ClipTable(cache)
        self.detector = None if run is None or cache.timeline is None else run.detector
        self._corpora: Recent[Corpus] = Recent(4)
        self._samples: Recent[Tensor] = Recent(4)
        self._queries: Recent[QueryWords] = Recent(4)

    def corpus(self, seconds: Callable[[], float], is_stepwise: bool) -> Corpus:
        """Only a timeline asks for `seconds`, which may need the run's own cache."""
        if (timeline := self.cache.timeline) is None:
            return self._corpora.get(None, lambda: Corpus(self.clips))
        length = timeline.steps_in(seconds())
        stride = 1 if is_stepwise else length // 2
        return self._corpora.get((length, stride), lambda: Windows(self.clips, length, stride))

    def query_words(self, request: SearchRequest) -> QueryWords:
        """What the run makes of the request's words."""
        given = request.text, request.condition, request.object
        return self._queries.get(repr(given), lambda: QueryWords(self.words, self.cache, *given))

    def sample_of(self, corpus: Corpus) -> Tensor:
        """(n, dim) centred vectors of clips or, of about the corpus's length, means of windows."""
        length = 2 ** round(math.log2(corpus.length))

        def means() -> Tensor:
            windows = Windows(self.clips, length, length)
            ids = self.vectors.sampled[:: 1 + len(self.vectors.sampled) // _WINDOWS]
            ends = windows.timeline.starts[windows.timeline.video_at(ids) + 1]
            ids = np.minimum(ids, ends - windows.sizes(ids))
            if not len(ids := ids[windows.timeline.hold(ids, ids + windows.sizes(ids))]):
                return self.vectors.sample
            places = (np.arange(count := min(length, _STEPS_READ)) + 0.5) / count
            steps = (ids[:, None] + places * windows.sizes(ids)[:, None]).astype(np.int64)
            return self.vectors.at(steps.ravel()).unflatten(0, steps.shape).mean(1)

        return self.vectors.sample if length == 1 else self._samples.get(length, means)

    @cached_property
    def training_seconds(self) -> float:
        return DEFAULT_SECONDS if self.run is None else training_seconds(self.run)

    @cached_property
    def vectors(self) -> CentredVectors:
        return CentredVectors(self.clips)

    @cached_property
    def whitening(self) -> Tensor:
        """(dim, dim) the inverse covariance, which plays down what all scenes vary in."""
        covariance = self.vectors.covariance
        ridge = _SHRINKAGE * covariance.diagonal().mean().clamp_min(1e-9)
        return torch.linalg.inv(covariance + ridge * torch.eye(len(covariance)))

    @cached_property
    def pace(self) -> Pace:
        assert self.cache.timeline is not None
        return Pace(self.cache.timeline, self.vectors)

    @cached_property
    def cache_index(self) -> CacheIndex:
        return CacheIndex(self.clips, self.vectors)

    @cached_property
    def words(self) -> TrainedWords:
        assert self.run is not None
        return TrainedWords(self.run)

    @cached_property
    def run_index(self) -> RunIndex:
        return RunIndex(self.words)
