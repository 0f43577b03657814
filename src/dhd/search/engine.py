"""The one way in to search and its indexes, for the command, the API and the server."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.runs.trained import TrainedRun
from dhd.search.candidates import Ids
from dhd.search.context import Context
from dhd.search.corpus import Corpus
from dhd.search.filters import Selection
from dhd.search.query import Query
from dhd.search.ranking import best_hits, probable_hits
from dhd.search.request import SearchRequest, check_length, several
from dhd.search.results import Hits, IndexSummary, Place
from dhd.search.words.checks import clean_phrase

_MOST_POINTS = 2000
_SENTENCES_AT_ONCE = 256


class Engine:
    """Searches one state of one cache, with a run or without. Keep it between searches."""

    def __init__(self, cache: FeatureCache, device: torch.device, run: TrainedRun | None = None):
        """`cache` is as the run opens it."""
        self.context = Context(cache, run, device)
        self.cache, self.clips, self.run = cache, self.context.clips, run

    def search(self, request: SearchRequest) -> Hits:
        chosen = self.clips.select(request.where)
        return self.find(self.scorer(request), chosen, int(request.top), request.exact)

    def search_many(self, texts: Iterable[str], options: Mapping[str, Any]) -> list[Hits]:
        sentences, found = several(texts), list[Hits]()
        if isinstance(marks := options.get("marks"), Iterator):  # each search reads them
            options = {**options, "marks": list(marks)}
        for first in range(0, len(sentences), _SENTENCES_AT_ONCE):
            self.embed(part := sentences[first : first + _SENTENCES_AT_ONCE])
            found += [self.search(SearchRequest(text, **options)) for text in part]
        return found

    def embed(self, texts: Sequence[str]) -> None:
        """Have the cache remember these sentences' embeddings."""
        with suppress(DhdError):  # each search says what is wrong, if it minds
            if self.cache.identity.aligned:
                self.cache.embed_text(
                    "pair", list(map(clean_phrase, texts)), str(self.context.device)
                )

    @torch.inference_mode()
    def scorer(self, request: SearchRequest) -> Query:
        self._check_length(request.length)
        return Query(self.context, request)

    @torch.inference_mode()
    def find(self, query: Query, chosen: Selection, top: int, exact: bool) -> Hits:
        if query.request.all:
            return probable_hits(query, chosen, exact)
        return best_hits(query, chosen, top, exact)

    @torch.inference_mode()
    def scores_along(self, query: Query, rows: Ids) -> list[tuple[Place, float]]:
        """The scores of the clips `rows` of one video or, in a timeline, of the windows that
        `find` ranks. Of a long video's, the best in each stretch."""
        corpus = query.scorer.corpus
        if self.cache.timeline is not None:
            rows = corpus.ids(self.clips.select().only(self.cache.videos[rows[0]]))
        scores = query.scorer.scores_at(corpus, rows) - query.feedback.repeats(rows)
        rows, scores = rows[np.isfinite(scores)], scores[np.isfinite(scores)]
        count = min(len(rows), _MOST_POINTS)
        stretches = np.array_split(np.arange(len(rows)), count) if count else []
        best = np.array([part[scores[part].argmax()] for part in stretches], np.int64)
        return list(zip(corpus.places(rows[best]), scores[best].tolist(), strict=True))

    @torch.inference_mode()
    def update_index(self, *, rebuild: bool, length: float | None = None) -> IndexSummary:
        """A run's searches may use the cache's index, its own, or both."""
        self._check_length(length)
        context, identity = self.context, self.cache.identity
        if self.run is None or (context.detector is not None and not context.detector.head_weight):
            return context.cache_index.update(Corpus(self.clips), rebuild)
        if context.detector is not None or (identity.aligned and identity.text_encoder):
            try:
                context.cache_index.update(Corpus(self.clips), rebuild)
            except DhdError as error:
                log.warning("%s", error)
        corpus = context.corpus(lambda: length or context.training_seconds, is_stepwise=False)
        return context.run_index.update(corpus, rebuild)

    def _check_length(self, length: float | None) -> None:
        check_length(length)
        if length is not None and self.cache.timeline is None:
            raise DhdError(
                f"--length is for moments in a timeline, but {self.cache.path} holds clips. Leave "
                "it out, or make a cache with --timeline."
            )
