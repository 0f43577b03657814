"""Answering requests: choose a scorer and a corpus, rank, and turn the best into hits."""

from collections.abc import Callable

import numpy as np
import torch

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.base.recent import Recent
from dhd.cache.reader import FeatureCache
from dhd.runs.trained import TrainedRun
from dhd.search.candidates import Candidates, Ids
from dhd.search.corpus import Corpus, Windows
from dhd.search.filters import Selection
from dhd.search.index.store import DamagedIndexError
from dhd.search.request import SearchRequest, check_length
from dhd.search.results import Hit, IndexSummary, Place
from dhd.search.scorers import all_scorers
from dhd.search.scorers.base import Context, Scorer

_MOST_POINTS = 2000


class Engine:
    """Searches one state of one cache, with a run or without. Keep it between searches."""

    def __init__(self, cache: FeatureCache, device: torch.device, run: TrainedRun | None = None):
        """`cache` is as the run opens it."""
        self.context = Context(cache, run, device)
        self.cache, self.clips, self.run = cache, self.context.clips, run
        self._corpora: Recent[Corpus] = Recent(2)

    def search(self, request: SearchRequest) -> list[Hit]:
        chosen = self.clips.select(request.where)
        return self.find(self.scorer(request), chosen, int(request.top), request.exact)

    @torch.inference_mode()
    def scorer(self, request: SearchRequest) -> Scorer:
        self._check_length(request.length)
        if not (given := query_options(request)):
            raise DhdError("The query is empty. Give words, or an example with --like.")
        able = [scorer for scorer in all_scorers() if set(given) <= set(scorer.options)]
        for scorer in able:
            if scorer.needs_run == (self.run is not None):
                return scorer(self.context, request)
        flags = " and ".join(f"--{name.replace('_', '-')}" for name in given if name != "text")
        if not able:
            raise DhdError("Search by words or by --like, not both. --where narrows either.")
        if self.run is not None:
            raise DhdError(f"{flags} is for a cache, and not for a run. Give the cache.")
        raise DhdError(
            f"{flags} needs a trained run, but {self.cache.path} is a cache. "
            "Leave it out, or give a run."
        )

    @torch.inference_mode()
    def find(self, scorer: Scorer, chosen: Selection, top: int, exact: bool) -> list[Hit]:
        corpus = self._corpus(lambda: scorer.request.length or scorer.seconds, scorer.is_stepwise)
        found = None if exact else _from_index(scorer, corpus, chosen, top)
        found = scorer.scan(corpus, corpus.ids(chosen)) if found is None else found
        return corpus.hits(found.best(corpus.enough_for(top)), scorer.score_steps, chosen, top)

    @torch.inference_mode()
    def scores_along(self, scorer: Scorer, rows: Ids) -> list[tuple[Place, float]]:
        """The scores of the clips `rows` of one video or, in a timeline, of the windows that
        `find` ranks. Of a long video's, the best in each stretch."""
        corpus = self._corpus(lambda: scorer.request.length or scorer.seconds, scorer.is_stepwise)
        if self.cache.timeline is not None:
            rows = corpus.ids(self.clips.select().only(self.cache.videos[rows[0]]))
        scores = dict(zip(*(part.tolist() for part in scorer.scan(corpus, rows)), strict=True))
        stretches = np.array_split(rows, min(len(rows), _MOST_POINTS)) if len(rows) else []
        best = [max(ids.tolist(), key=scores.__getitem__) for ids in stretches]
        places = corpus.places(np.array(best, np.int64))
        return list(zip(places, map(scores.__getitem__, best), strict=True))

    @torch.inference_mode()
    def update_index(self, *, rebuild: bool, length: float | None = None) -> IndexSummary:
        self._check_length(length)
        if self.run is None:
            return self.context.cache_index.update(Corpus(self.clips), rebuild)
        corpus = self._corpus(lambda: length or self.context.seconds, is_stepwise=False)
        return self.context.run_index.update(corpus, rebuild)

    def _corpus(self, seconds: Callable[[], float], is_stepwise: bool) -> Corpus:
        """Only a timeline asks for `seconds`, which may need the run's own cache."""
        if (timeline := self.cache.timeline) is None:
            return self._corpora.get(None, lambda: Corpus(self.clips))
        length = timeline.steps_in(seconds())
        stride = 1 if is_stepwise else length // 2
        return self._corpora.get((length, stride), lambda: Windows(self.clips, length, stride))

    def _check_length(self, length: float | None) -> None:
        check_length(length)
        if length is not None and self.cache.timeline is None:
            raise DhdError(
                f"--length is for moments in a timeline, but {self.cache.path} holds clips. Leave "
                "it out, or make a cache with --timeline."
            )


def query_options(request: SearchRequest) -> list[str]:
    """The request's given fields that say what to look for."""
    names = dict.fromkeys(name for scorer in all_scorers() for name in scorer.options)
    return [name for name in names if getattr(request, name) is not None]


def _from_index(scorer: Scorer, corpus: Corpus, chosen: Selection, top: int) -> Candidates | None:
    """The index's shortlist, and whatever it lacks. None if it cannot tell."""
    if scorer.index is None or (lookup := scorer.index.lookup(corpus, chosen)) is None:
        return None
    try:
        found = scorer.shortlist(lookup, corpus, top)
    except DamagedIndexError as error:
        log.warning("%s Scanning everything instead.", error)
        return None
    if found is None or not len(lookup.unindexed):
        return found
    new = np.setdiff1d(corpus.around(lookup.corpus, lookup.unindexed), found.ids)
    return found.concat(scorer.scan(corpus, new))
