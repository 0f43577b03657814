"""Known words, scored by the detector of a run that trained on a timeline."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dhd.heads.detector import REACH, filtered, steady_part
from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.context import Context
from dhd.search.corpus import Corpus, Windows
from dhd.search.request import SearchRequest
from dhd.search.scorers.cosine import Cosine

_NEW_CONDITION, _NEW_OBJECT = 0.3, 0.0  # what is left of the other word's weight then


class Detected(Cosine):
    """The detector's filters of the steps. `vector` is their likeness to a plain cosine."""

    options = ("text", "condition", "object")

    @classmethod
    def applies(cls, context: Context, request: SearchRequest) -> bool:
        if context.detector is None:
            return False
        words = context.query_words(request)
        return any(words.known) and (words.has_sentence or not words.has_new)

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        detector, timeline = context.detector, context.cache.timeline
        assert detector is not None and timeline is not None and context.run is not None
        self._words = words = context.query_words(request)
        vocabulary, (condition, object, _) = context.run.vocabulary, words.known
        ids = [vocabulary.condition_ids[condition]] if condition else []
        ids += [len(vocabulary.conditions) + vocabulary.object_ids[object]] if object else []
        self._filters = words.share * detector.weights(ids, with_text=not words.has_sentence)
        if words.has_new:
            self._filters *= _NEW_CONDITION if object else _NEW_OBJECT
        self._length = timeline.steps_in(float(detector.seconds))
        self.vector = self._steady = steady_part(self._filters)
        self.has_seen_it = words.is_labelled
        # Its weights are in standard deviations already.
        self.weight = self.usual[1] if self._filters.any() else 0
        if words.is_labelled:
            self.cut_seconds = float(detector.seconds)
        if self.weight:
            words.announce()

    def reading(self) -> dict[str, Any]:
        return self._words.explained()

    def score_steps(self, features: Tensor, length: int) -> Tensor:
        scores = self.context.vectors.cosines(features, self._queries)
        return self._summed(scores, np.ones(len(features) - 1, bool))

    def _scored(self, corpus: Corpus, ids: Ids) -> Candidates:
        assert isinstance(corpus, Windows)
        timeline = corpus.timeline

        def score(steps: Ids) -> Scores:
            around = timeline.steps_around(ids, ids + corpus.sizes(ids), REACH * self._length)
            scores = torch.from_numpy(self.context.vectors.scores(around, self._queries))
            scores = self._summed(scores, timeline.are_joined(around))
            return scores.numpy()[np.searchsorted(around, steps)]

        return Candidates(ids, corpus.mean_over_steps(ids, score) if len(ids) else ids.astype("f4"))

    @property
    def _queries(self) -> Tensor:
        """(D, F + 1) the filters' weights, and whatever was added to `vector`."""
        return torch.cat([self._filters, (self.vector - self._steady)[None]]).T

    def _summed(self, scores: Tensor, joined: np.ndarray) -> Tensor:
        return (
            filtered(scores[:, :-1].double(), joined, self._length).sum(1) + scores[:, -1]
        ).float()
