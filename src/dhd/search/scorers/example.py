"""Clips like an example."""

import math

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dhd.search.candidates import Candidates
from dhd.search.context import Context
from dhd.search.corpus import Corpus
from dhd.search.examples import example_features, examples_of
from dhd.search.index.base import Index
from dhd.search.index.lookup import Lookup
from dhd.search.index.store import StoredIndex
from dhd.search.inputs import as_clip
from dhd.search.request import SearchRequest, is_row, several
from dhd.search.scorers.base import Scorer
from dhd.search.scorers.cosine import Cosine

_HALF_TRUST = 3


class Example(Cosine):
    """The cosine to the examples' mean features."""

    options = ("like", "like_row")

    @classmethod
    def applies(cls, context: Context, request: SearchRequest) -> bool:
        return not ExampleByHead.applies(context, request)

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        examples = examples_of(context.cache, request)
        vectors = context.vectors.embed(_features(context, request).cpu())
        self.vector = normalize(vectors.sum(0), dim=0)
        # One example shows its scene as much as its action.
        self.weight = math.sqrt(len(examples) / (len(examples) + _HALF_TRUST))
        clips = (as_clip(like, must_exist=False) for like in examples if not is_row(like))
        if lengths := sorted(end - start for _, start, end in clips if end > start):
            self.cut_seconds = lengths[len(lengths) // 2]


class ExampleByHead(Scorer):
    """How alike the head finds them."""

    options = Example.options

    @classmethod
    def applies(cls, context: Context, request: SearchRequest) -> bool:
        return context.run is not None and context.detector is None and not request.words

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
        return normalize(self._similarity.embed(self._features).sum(0), dim=0)


def _features(context: Context, request: SearchRequest) -> Tensor:
    examples, files = examples_of(context.cache, request), len(several(request.like))
    return torch.cat(
        [example_features(context, like, is_file=n < files) for n, like in enumerate(examples)]
    )
