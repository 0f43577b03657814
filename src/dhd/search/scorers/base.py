"""The Scorer interface, and what scorers can draw on."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from dhd.base.progress import progress
from dhd.cache.steps import segment_steps
from dhd.metrics.world import check_scores
from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.context import Context
from dhd.search.corpus import Corpus
from dhd.search.filters import Selection
from dhd.search.index.base import Index
from dhd.search.index.lookup import Lookup
from dhd.search.index.store import DamagedIndexError
from dhd.search.moments.boundaries import REACH, best_span
from dhd.search.moments.hits import Span
from dhd.search.request import SearchRequest

_PLACES = 8  # windows that begin within one typical length, near a hit
_SAMPLE = 256
_LEAST_SPREAD = 1e-3  # below it, as in still footage, scores differ by rounding


class Scorer(ABC):
    """Scores clips for one request. Define `options` and `scores`; the rest has defaults.

    Those that apply to a request are added up, each in its own standard deviations.
    """

    options: ClassVar[tuple[str, ...]] = ()
    """The request's fields that it answers."""
    is_stepwise: bool = False
    """Whether a window's score is the mean of its steps', so that any window is cheap."""
    weight: float = 1
    """How much it counts beside a sentence."""
    has_seen_it: bool = True
    """Whether it rests on examples. Otherwise what it looks for may not be there at all."""

    def __init__(self, context: Context, request: SearchRequest) -> None:
        self.context, self.request = context, request

    @classmethod
    def applies(cls, context: Context, request: SearchRequest) -> bool:
        """Asked of a request that gives one of its `options`."""
        return True

    @abstractmethod
    def scores(self, features: Tensor) -> Tensor:
        """(B, T, D) -> (B,) where higher is better."""

    @property
    def query(self) -> Hashable:
        """Equal for scorers of words that give the same scores."""
        return self.request.words

    @property
    def seconds(self) -> float:
        """How long a moment lasts if the request does not say."""
        return self.context.training_seconds

    @cached_property
    def corpus(self) -> Corpus:
        return self.context.corpus(lambda: self.request.length or self.seconds, self.is_stepwise)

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

    def known_answers(self) -> tuple[Ids, Ids]:
        """Rows of the cache that labels say are right, and wrong."""
        return np.empty(0, np.int64), np.empty(0, np.int64)

    @cached_property
    def sample(self) -> Scores:
        """Scores from all over the cache."""
        ids = self.corpus.everything
        return self.scan(self.corpus, ids[:: max(1, len(ids) // _SAMPLE)]).scores

    @cached_property
    def usual(self) -> tuple[float, float]:
        return level_and_spread(self.sample)

    def standardized(self, scores: Scores) -> Scores:
        return (scores - self.usual[0]) / self.usual[1]

    def from_index(self, corpus: Corpus, chosen: Selection, top: int) -> Candidates | None:
        """The index's shortlist, and whatever it lacks. None if it cannot tell."""
        if self.index is None or (lookup := self.index.lookup(corpus, chosen)) is None:
            return None
        try:
            found = self.shortlist(lookup, corpus, top)
        except DamagedIndexError as error:
            self.index.give_up(corpus, error)
            return None
        if found is None or not len(lookup.unindexed):
            return found
        new = np.setdiff1d(corpus.around(lookup.corpus, lookup.unindexed), found.ids)
        return found.concat(self.scan(corpus, new))

    def scan(self, corpus: Corpus, ids: Ids) -> Candidates:
        """Scores the sorted `ids`, and gives them in any order."""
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

    def scores_at(self, corpus: Corpus, ids: Ids) -> Scores:
        """In the order of `ids`, which may repeat."""
        if not len(ids):
            return np.empty(0, np.float32)
        distinct, places = np.unique(ids, return_inverse=True)
        found, scores = self.scan(corpus, distinct), np.full(len(distinct), -np.inf, np.float32)
        scores[np.searchsorted(distinct, found.ids)] = found.scores
        return scores[places]

    def score_steps(self, features: Tensor, length: int) -> Tensor:
        """(n, dim) steps -> (n,) the score of a window of half the length around each."""
        count, size = len(features), max(length / 2, 1)
        middles = np.linspace(0.5, count - 0.5, -(-count // max(1, length // _PLACES)))
        start, end = (middles - size / 2).clip(0), (middles + size / 2).clip(max=count)
        steps = segment_steps(start, end, count, 1, self.context.cache.identity.frames)
        scores = self.scores(features.to(self.context.device)[torch.from_numpy(steps)])
        return torch.from_numpy(np.interp(np.arange(count) + 0.5, middles, scores.cpu().numpy()))

    def find_span(self, window: Span, free: Span) -> Span | None:
        """The steps of the moment around a window, among the `free` ones."""
        typical = self.corpus.length
        low = max(window[0] - REACH * typical, free[0])
        high = min(window[1] + REACH * typical, free[1])
        features = torch.from_numpy(self.context.cache.read_steps(np.arange(low, high))).float()
        scores = self.score_steps(features, typical).cpu().numpy()
        start, end = best_span(
            scores, features.numpy(), (window[0] - low, window[1] - low), typical
        )
        return low + start, low + end


def level_and_spread(scores: Scores) -> tuple[float, float]:
    """A mean and a standard deviation that the right answers among the scores barely move."""
    if len(scores) < 2:
        return 0, 1
    level = float(np.median(scores))
    spread = 1.4826 * float(np.median(np.abs(scores - level)))
    return level, max(spread, float(scores.std()) / 3, _LEAST_SPREAD)
