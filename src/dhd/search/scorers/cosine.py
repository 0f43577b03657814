"""Scoring with no run: by the cosine between frozen features and one vector."""

from functools import partial

from torch import Tensor

from dhd.search.candidates import Candidates, Ids
from dhd.search.corpus import Corpus
from dhd.search.index.base import Index
from dhd.search.index.lookup import Lookup
from dhd.search.scorers.base import Scorer

_SHORTLIST, _SHORTLIST_PER_HIT = 600, 40


class Cosine(Scorer):
    """A subclass sets `vector`."""

    is_stepwise = True
    vector: Tensor
    """(dim,) on the CPU, among the context's centred `vectors`."""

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
        self.context.vectors.load_if_small()
        return self._scored(corpus, ids)

    def _scored(self, corpus: Corpus, ids: Ids) -> Candidates:
        score = partial(self.context.vectors.scores, query=self.vector)
        return Candidates(ids, corpus.mean_over_steps(ids, score))
