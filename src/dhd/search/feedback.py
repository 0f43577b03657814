"""What marks do to a search: they move its ranking, and are left out of it.

The ranking is a Gaussian process over whitened vectors whose prior is the query's own score. Its
mean is linear, so the marks amount to one more vector. The constants were chosen on Charades.
"""

import numpy as np
import torch
from torch import Tensor

from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.combine import plus
from dhd.search.corpus import Windows
from dhd.search.marks import Mark
from dhd.search.scorers.base import Scorer

_SLOPE = 0.12  # how much likelier a hit is to be right, for each standard deviation of its score
_MOST_PRIOR = 0.6  # for the typical mark, however far it stands out
_WRONG_OFFSET = 30
_NOISE, _OFFSET, _FREE_OFFSET = 3, 0.3, 30  # variances, in that of a typical mark's vector
_MOST_LEARNT, _STEPS_READ, _WINDOWS_TRIED = 2048, 16, 5
_SAME_EVENT, _FADING = 6, 4  # standard deviations at a right mark's edge, and typical lengths


class Feedback:
    """`scorer` has learnt from the marks. `scores` are each one's had it not been marked."""

    def __init__(self, scorer: Scorer, marks: list[Mark]) -> None:
        self.marks, self.scorer, self._corpus = marks, scorer, scorer.corpus
        self.taken = np.array(sorted((m.first, m.last) for m in marks), np.int64).reshape(-1, 2)
        self.scores, self.is_right = np.empty(0, np.float32), np.empty(0, bool)
        marks, ids = self._candidates(marks[-_MOST_LEARNT:])
        before = scorer.scores_at(self._corpus, ids.ravel()).reshape(ids.shape).max(1)
        if (is_scored := np.isfinite(before)).any():
            marks = [mark for mark, kept in zip(marks, is_scored, strict=True) if kept]
            self._learn(marks, ids[is_scored], scorer.standardized(before[is_scored]))

    def _learn(self, marks: list[Mark], ids: Ids, standard: Scores) -> None:
        self.is_right = np.array([mark.is_right for mark in marks])
        slope = _MOST_PRIOR / max(float(np.median(standard)), _MOST_PRIOR / _SLOPE)
        surprise = torch.from_numpy(self.is_right - (slope * standard).clip(0, 0.9)).float()
        vectors = self._vectors(marks)
        whitened = vectors @ self.scorer.context.whitening
        whitened /= (whitened * vectors).sum(1).mean().clamp_min(1e-9)
        kernel = whitened @ vectors.T
        # Marks of one kind can only be set against the footage at large.
        offset = (
            _FREE_OFFSET
            if 0 < self.is_right.mean() < 1
            else _OFFSET
            if self.is_right.any()
            else _WRONG_OFFSET
        )
        inverse = torch.linalg.inv(kernel + offset + _NOISE * torch.eye(len(marks)))
        weights = inverse @ surprise / slope
        own_part = (kernel * inverse).sum(1) * weights / inverse.diagonal() * self.scorer.usual[1]
        self.scorer = plus(self.scorer, weights @ whitened)
        self.scorer.corpus = self._corpus  # a moment's length stays as it was
        after = self.scorer.scores_at(self._corpus, ids.ravel()).reshape(ids.shape).max(1)
        self.scores = after - own_part.numpy()

    def unmarked(self, found: Candidates) -> Candidates:
        if not self.marks:
            return found
        if isinstance(self._corpus, Windows):
            is_kept = self._gaps(found.ids, self.taken) >= 0
        else:
            keys = self._corpus.cache.keys
            is_kept = ~np.isin(keys[found.ids], keys[[mark.row for mark in self.marks]])
        return Candidates(found.ids[is_kept], found.scores[is_kept])

    def repeats(self, ids: Ids) -> Scores:
        """What to take off the scores of windows that probably show a marked event again."""
        right = sorted((mark.first, mark.last) for mark in self.marks if mark.is_right)
        if not right or not isinstance(self._corpus, Windows):
            return np.zeros(len(ids), np.float32)
        distance = self._gaps(ids, np.array(right)) / (_FADING * self._corpus.length)
        return (_SAME_EVENT * self.scorer.usual[1] * np.exp(-distance)).astype(np.float32)

    def _gaps(self, ids: Ids, spans: Ids) -> Scores:
        """The steps from each window to the nearest of its video's sorted spans. Overlap is < 0."""
        assert isinstance(self._corpus, Windows)
        starts, last = self._corpus.timeline.starts, ids + self._corpus.sizes(ids)
        videos, count = self._corpus.timeline.video_at(ids), np.searchsorted(spans[:, 0], last)
        before = np.append(-1, np.maximum.accumulate(spans[:, 1]))[count]
        after = np.append(spans[:, 0], starts[-1])[count]
        return np.minimum(
            np.where(before > starts[videos], ids - before, np.inf),
            np.where(after < starts[videos + 1], after - last, np.inf),
        )

    def _candidates(self, marks: list[Mark]) -> tuple[list[Mark], Ids]:
        """The marks that are stored, and for each a row of the ids that could have found it."""
        corpus = self._corpus
        if not isinstance(corpus, Windows):
            return marks, np.array([mark.row for mark in marks], np.int64).reshape(-1, 1)
        first, last = np.array([(m.first, m.last) for m in marks], np.int64).reshape(-1, 2).T
        videos, sizes = corpus.timeline.video_at(first), corpus.sizes(first)
        ids = np.linspace(first - sizes // 2, last - (sizes + 1) // 2, _WINDOWS_TRIED).round()
        starts = corpus.timeline.starts
        ids = ids.astype(np.int64).clip(starts[videos], starts[videos + 1] - sizes)
        is_stored = corpus.timeline.hold(ids[0], np.maximum(ids[-1] + sizes, last))
        return [m for m, kept in zip(marks, is_stored, strict=True) if kept], ids.T[is_stored]

    def _vectors(self, marks: list[Mark]) -> Tensor:
        vectors = self.scorer.context.vectors
        if not isinstance(self._corpus, Windows):
            return vectors.at(np.array([mark.row for mark in marks]))
        places = (np.arange(_STEPS_READ) + 0.5) / _STEPS_READ
        steps = np.array([m.first + places * (m.last - m.first) for m in marks], np.int64)
        distinct, which = np.unique(steps.ravel(), return_inverse=True)
        return vectors.at(distinct)[which].unflatten(0, steps.shape).mean(1)
