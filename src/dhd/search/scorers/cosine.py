"""Scoring with no head: by the cosine between frozen features and one vector."""

import copy
from functools import cached_property, partial
from typing import Self

from torch import Tensor

from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.corpus import Corpus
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

    cut_seconds: float | None = None
    """A moment's length, where something better than the footage tells it."""

    def plus(self, vector: Tensor) -> Self:
        """With the product with `vector` added, in standard deviations of its own score."""
        spread, total = self.usual[1], copy.copy(self)
        total.vector = self.vector + spread * vector
        del total.sample, total.usual
        return total

    @property
    def seconds(self) -> float:
        return self.cut_seconds or self.context.pace.seconds(self.vector)

    @cached_property
    def sample(self) -> Scores:
        return (self.context.vectors.sample @ self.vector).numpy()

    def scores(self, features: Tensor) -> Tensor:
        return self.context.vectors.cosines(features, self.vector)

    def score_steps(self, features: Tensor, length: int) -> Tensor:
        return self.scores(features)

    @property
    def index(self) -> Index:
        return self.context.cache_index

    def shortlist(self, lookup: Lookup, corpus: Corpus, top: int) -> Candidates | None:
        lengths = corpus.length, lookup.corpus.length
        count = round((_SHORTLIST + _SHORTLIST_PER_HIT * top) * (max(lengths) / min(lengths)))
        if (entries := lookup.shortlist("features", self.vector, count)) is None:
            return None
        return self._scored(corpus, corpus.around(lookup.corpus, lookup.ids[entries]))

    def scan(self, corpus: Corpus, ids: Ids) -> Candidates:
        if len(ids) > _FEW:
            self.context.vectors.load_if_small()
        return self._scored(corpus, ids)

    def _scored(self, corpus: Corpus, ids: Ids) -> Candidates:
        score = partial(self.context.vectors.scores, query=self.vector)
        return Candidates(ids, corpus.mean_over_steps(ids, score))
