"""'A, then B': one thing after another, in one video of a timeline."""

import re
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d, pad

from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.corpus import Corpus, Windows
from dhd.search.filters import Selection
from dhd.search.moments.hits import Span
from dhd.search.request import SearchRequest
from dhd.search.scorers.base import Scorer, level_and_spread

_THEN = re.compile(r"\s*[,;]\s*(?:and\s+)?then\b,?\s*|\s+and\s+then\b,?\s*", re.IGNORECASE)
_PAUSE = 4  # the longest between two parts, in their typical lengths
_STRONGER = 0.25  # what the better of two parts counts for
_MORE_HITS = 50
_LEAST_SPREAD = 0.3  # of its parts', which are 1 unless the footage is still


def split_sequence(text: str) -> list[str]:
    parts = _THEN.split(text)
    return parts if all(part.strip() for part in parts) else [text]


class Sequence(Scorer):
    """A window scores for the first part there and the best of the rest soon after.

    The weaker of the two counts for most, since one of them alone is no hit.
    """

    has_seen_it = False

    def __init__(self, request: SearchRequest, parts: list[Scorer]) -> None:
        super().__init__(parts[0].context, request)
        self.parts, self._first = parts, parts[0]
        self._rest = parts[1] if len(parts) == 2 else Sequence(request, parts[1:])
        self.is_stepwise = all(part.is_stepwise for part in parts)

    @property
    def seconds(self) -> float:
        return min(part.seconds for part in self.parts)

    def scores(self, features: Tensor) -> Tensor:
        raise NotImplementedError("a sequence is not scored from one clip")

    @cached_property
    def usual(self) -> tuple[float, float]:
        level, spread = level_and_spread(self.sample)
        return level, max(spread, _LEAST_SPREAD)

    def scan(self, corpus: Corpus, ids: Ids) -> Candidates:
        """Leaves out the windows that nothing follows."""
        assert isinstance(corpus, Windows)
        if not len(ids):
            return Candidates(ids, ids.astype(np.float32))
        own = self._first.standardized(self._first.scores_at(corpus, ids))
        later = self._following(corpus, ids)[0]
        scores = (1 - _STRONGER) * np.minimum(own, later) + _STRONGER * np.maximum(own, later)
        return Candidates(ids[np.isfinite(later)], scores[np.isfinite(later)].astype(np.float32))

    def from_index(self, corpus: Corpus, chosen: Selection, top: int) -> Candidates | None:
        """The windows near the best of any part."""
        assert isinstance(corpus, Windows)
        best = []
        for part in self.parts:
            if (found := part.from_index(corpus, chosen, top + _MORE_HITS)) is None:
                return None
            best.append(found.best(corpus.enough_for(top + _MORE_HITS)).ids)
        ids, reach = np.unique(np.concatenate(best)), (_PAUSE + 1) * corpus.length
        steps = corpus.timeline.steps_around(ids, ids + corpus.length, reach * (len(best) - 1))
        return self.scan(corpus, corpus.within(steps))

    def find_span(self, window: Span, free: Span) -> Span | None:
        corpus = self.corpus
        assert isinstance(corpus, Windows)
        (second,) = self._following(corpus, np.array(window[:1]))[1].tolist()
        if second + corpus.length > free[1]:
            return None
        first = self._first.find_span(window, (free[0], second))
        rest = self._rest.find_span((second, second + corpus.length), (window[1], free[1]))
        return first and rest and (first[0], rest[1])

    def _following(self, corpus: Windows, ids: Ids) -> tuple[Scores, Ids]:
        """For each window, the best score of the rest that starts after it, and where."""
        timeline, length = corpus.timeline, corpus.length
        steps = timeline.steps_around(ids, ids + (_PAUSE + 2) * length)
        windows = corpus.within(steps)
        # Laid out with gaps between the stretches, so that none sees into the next.
        reach = _PAUSE * length + 1
        places = np.arange(len(steps)) + (length + reach) * np.append(
            0, np.cumsum(~timeline.are_joined(steps))
        )
        scores = np.full(places[-1] + 1, -np.inf, np.float32)
        found = self._rest.standardized(self._rest.scores_at(corpus, windows))
        scores[places[np.searchsorted(steps, windows)]] = found
        padded = pad(torch.from_numpy(scores), (0, length + reach), value=-np.inf)[None]
        best, where = (x[0].numpy() for x in max_pool1d(padded, reach, 1, return_indices=True))
        own = places[np.searchsorted(steps, ids)]
        return best[own + length], ids + where[own + length] - own
