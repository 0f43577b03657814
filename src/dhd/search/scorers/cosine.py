"""Scoring with no head: by cosines between frozen features and a few vectors."""

import copy
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.heads.detector import CHANGE, FILTERS, filtered, reach, steady_part
from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.corpus import Corpus, Windows
from dhd.search.index.base import Index
from dhd.search.index.lookup import Lookup
from dhd.search.scorers.base import Scorer

_SHORTLIST, _SHORTLIST_PER_HIT = 600, 40
_FEW = 4096


class Cosine(Scorer):
    """A subclass sets `vector`."""

    is_stepwise = True
    vector: Tensor
    """(dim,) on the CPU, among the context's centred `vectors`."""
    filters: Tensor | None = None
    """(F, dim) in a timeline, more vectors, whose cosines go through a detector's filters."""
    filter_length = 0
    cut_seconds: float | None = None
    """A moment's length, where something better than the footage tells it."""

    def plus(self, vector: Tensor, change: Tensor | None = None, length: int = 0) -> Self:
        """With products added, in standard deviations of its own score.

        That with `change` is of how the steps change within about `length` of them.
        """
        spread, total = self.usual[1], copy.copy(self)
        total.vector = self.vector + spread * vector
        if change is not None:
            own = torch.zeros(FILTERS, len(vector)) if self.filters is None else self.filters
            total.filters, total.filter_length = own.clone(), self.filter_length or length
            total.filters[CHANGE] += spread * change
        del total.sample, total.usual
        return total

    @property
    def steady(self) -> Tensor:
        """The one vector that gives the same scores where nothing changes."""
        return self.vector if self.filters is None else self.vector + steady_part(self.filters)

    @property
    def seconds(self) -> float:
        return self.cut_seconds or self.context.pace.seconds(self.steady)

    @cached_property
    def sample(self) -> Scores:
        return (self.context.vectors.sample @ self.steady).numpy()

    def scores(self, features: Tensor) -> Tensor:
        return self.context.vectors.cosines(features, self.steady)

    def score_steps(self, features: Tensor, length: int) -> Tensor:
        if self.filters is None:
            return self.scores(features)
        cosines = self.context.vectors.cosines(features, self._all_vectors)
        return self._summed(cosines, np.ones(len(features) - 1, bool))

    @property
    def index(self) -> Index:
        return self.context.cache_index

    def shortlist(self, lookup: Lookup, corpus: Corpus, top: int) -> Candidates | None:
        lengths = corpus.length, lookup.corpus.length
        count = round((_SHORTLIST + _SHORTLIST_PER_HIT * top) * (max(lengths) / min(lengths)))
        if (entries := lookup.shortlist("features", self.steady, count)) is None:
            return None
        return self._scored(corpus, corpus.around(lookup.corpus, lookup.ids[entries]))

    def scan(self, corpus: Corpus, ids: Ids) -> Candidates:
        if len(ids) > _FEW:
            self.context.vectors.load_if_small()
        return self._scored(corpus, ids)

    def _scored(self, corpus: Corpus, ids: Ids) -> Candidates:
        score = partial(self.context.vectors.scores, query=self.vector)
        if self.filters is None or not len(ids):
            return Candidates(ids, corpus.mean_over_steps(ids, score))
        assert isinstance(corpus, Windows)
        margin = reach(self.filters, self.filter_length)
        around = corpus.timeline.steps_around(ids, ids + corpus.sizes(ids), margin)
        cosines = torch.from_numpy(self.context.vectors.scores(around, self._all_vectors))
        scores = self._summed(cosines, corpus.timeline.are_joined(around)).numpy()
        return Candidates(
            ids, corpus.mean_over_steps(ids, lambda s: scores[around.searchsorted(s)])
        )

    @property
    def _all_vectors(self) -> Tensor:
        assert self.filters is not None
        return torch.cat([self.filters, self.vector[None]]).T

    def _summed(self, cosines: Tensor, joined: NDArray[np.bool_]) -> Tensor:
        smooth = filtered(cosines[:, :-1].double(), joined, self.filter_length)
        return smooth.sum(1).float() + cosines[:, -1]
