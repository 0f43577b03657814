"""The Scorer interface, and what scorers can draw on."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dhd.base.progress import progress
from dhd.cache.reader import FeatureCache
from dhd.cache.steps import segment_steps
from dhd.metrics.world import check_scores
from dhd.runs.trained import TrainedRun
from dhd.search.candidates import Candidates, Ids
from dhd.search.centred import CentredVectors
from dhd.search.corpus import Corpus
from dhd.search.filters import ClipTable
from dhd.search.index.base import Index
from dhd.search.index.lookup import Lookup
from dhd.search.index.of_cache import CacheIndex
from dhd.search.index.of_run import RunIndex
from dhd.search.moments.lengths import DEFAULT_SECONDS, training_seconds
from dhd.search.request import SearchRequest
from dhd.search.words.trained import TrainedWords

_PLACES = 8  # windows that begin within one typical length, near a hit


class Context:
    """A cache, perhaps a run, and what searches of them share. Each part is made on first use."""

    def __init__(self, cache: FeatureCache, run: TrainedRun | None, device: torch.device) -> None:
        self.cache, self.run, self.device = cache, run, device
        self.clips = ClipTable(cache)

    @cached_property
    def seconds(self) -> float:
        return DEFAULT_SECONDS if self.run is None else training_seconds(self.run)

    @cached_property
    def vectors(self) -> CentredVectors:
        return CentredVectors(self.clips)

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


class Scorer(ABC):
    """Scores clips for one request. Define `options` and `scores`; the rest has defaults."""

    options: ClassVar[tuple[str, ...]] = ()
    """The request's fields that it answers. It is chosen when no other such field is given."""
    needs_run: ClassVar[bool] = False
    """Whether it serves searches with a run, or those without."""
    is_stepwise: ClassVar[bool] = False
    """Whether a window's score is the mean of its steps', so that any window is cheap."""

    def __init__(self, context: Context, request: SearchRequest) -> None:
        self.context, self.request = context, request

    @abstractmethod
    def scores(self, features: Tensor) -> Tensor:
        """(B, T, D) -> (B,) where higher is better."""

    @property
    def query(self) -> Hashable:
        """Equal for scorers that give the same scores."""
        return tuple(getattr(self.request, name) for name in self.options)

    @property
    def seconds(self) -> float:
        """How long a moment lasts if the request does not say."""
        return self.context.seconds

    @property
    def index(self) -> Index | None:
        """The one that `shortlist` asks."""
        return None

    def shortlist(self, lookup: Lookup, corpus: Corpus, top: int) -> Candidates | None:
        """Indexed candidates that should include those of the best hits, or None to scan."""
        return None

    def reading(self) -> dict[str, Any] | None:
        """How the request was understood, for a page to show."""
        return None

    def scan(self, corpus: Corpus, ids: Ids) -> Candidates:
        """Scores all of `ids`, in any order."""
        ids, device = ids[corpus.storage_order(ids)], self.context.device
        scores, done = torch.empty(len(ids), device=device), 0
        with progress(f"Scoring {corpus.unit}", len(ids)) as advance:
            for features in corpus.batches(ids, device):
                scores[done : done + len(features)] = self.scores(features)
                done += len(features)
                advance(len(features))
        if done:
            check_scores(scores)
        return Candidates(ids, scores.cpu().numpy())

    def score_steps(self, features: Tensor, length: int) -> Tensor:
        """(n, dim) steps -> (n,) the score of a window of half the length around each."""
        count, size = len(features), max(length / 2, 1)
        middles = np.linspace(0.5, count - 0.5, -(-count // max(1, length // _PLACES)))
        start, end = (middles - size / 2).clip(0), (middles + size / 2).clip(max=count)
        steps = segment_steps(start, end, count, 1, self.context.cache.identity.frames)
        scores = self.scores(features.to(self.context.device)[torch.from_numpy(steps)])
        return torch.from_numpy(np.interp(np.arange(count) + 0.5, middles, scores.cpu().numpy()))
