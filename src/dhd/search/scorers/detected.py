"""Known words, scored by the detector of a run that trained on a timeline."""

from typing import Any

import torch

from dhd.search.context import Context
from dhd.search.request import SearchRequest
from dhd.search.scorers.cosine import Cosine


class Detected(Cosine):
    """What the labels taught of the query's words, in standard deviations of the footage."""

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
        self.filters = words.share * detector.weights(ids, with_text=not words.has_sentence)
        self.filter_length = timeline.steps_in(float(detector.seconds))
        self.vector = torch.zeros_like(detector.centre)
        self.has_seen_it = words.is_labelled
        self.weight = self.usual[1] if self.filters.any() else 0
        if words.is_labelled:
            self.cut_seconds = float(detector.seconds)
        if self.weight:
            words.announce()

    def reading(self) -> dict[str, Any]:
        return self._words.explained()
