"""What marks do to a search: they move its ranking, and are left out of it.

The ranking is a Gaussian process over whitened vectors whose prior is the query's own score. Its
mean is linear, so the marks amount to one more vector, and in a timeline one for change.
The constants were chosen on Charades.
"""

import numpy as np
import torch
from torch import Tensor

from dhd.heads.detector import change_over
from dhd.search.candidates import Candidates, Ids, Scores
from dhd.search.combine import plus
from dhd.search.corpus import Windows
from dhd.search.marks import Mark
from dhd.search.scorers.base import Scorer

_SLOPE = 0.12  # how much likelier a hit is to be right, for each standard deviation of its score
_MOST_PRIOR = 0.6  # for the typical mark, however far it stands out
_NOISE, _CHANGE, _OFFSET, _FREE_OFFSET = 3, 0.25, 0.3, 30  # variances, in that of a mark's mean
_MOST_LEARNT, _STEPS_READ, _WINDOWS_TRIED = 1024, 8, 5
_NEAR_RIGHT, _NEAR_WRONG = 6, 0.5  # standard deviations off the score at a mark's edge
_FADING = 4  # typical lengths


def _thinned(marks: list[Mark]) -> list[Mark]:
    kinds = ([mark for mark in marks if mark.is_right == verdict] for verdict in (True, False))
    return [mark for kind in kinds for mark in kind[:: max(1, -(-len(kind) // _MOST_LEARNT))]]


class Feedback:
    """`scorer` has learnt from the marks. `scores` are each one's had it not been marked."""

    def __init__(self, scorer: Scorer, marks: list[Mark]) -> None:
        self._learnt: list[Mark] = []
        self.marks, self.scorer, self._corpus = marks, scorer, scorer.corpus
        self.taken = np.array(sorted((m.first, m.last) for m in marks), np.int64).reshape(-1, 2)
        self.scores, self.is_right = np.empty(0, np.float32), np.empty(0, bool)
        self.weights = np.empty(0)
        """How many marks each stands for."""
        marks, ids = self._candidates(_thinned(marks))
        before = scorer.scores_at(self._corpus, ids.ravel()).reshape(ids.shape).max(1)
        if (is_scored := np.isfinite(before)).any():
            marks = [mark for mark, kept in zip(marks, is_scored, strict=True) if kept]
            self._learn(marks, ids[is_scored], scorer.standardized(before[is_scored]))

    def _learn(self, marks: list[Mark], ids: Ids, standard: Scores) -> None:
        self.is_right = np.array([mark.is_right for mark in marks])
        self._learnt, verdicts = marks, [mark.is_right for mark in self.marks]
        learnt, given = (np.bincount(own, minlength=2) for own in (self.is_right, verdicts))
        self.weights = (given / learnt.clip(1))[self.is_right.astype(int)]
        slope = _MOST_PRIOR / max(float(np.median(standard)), _MOST_PRIOR / _SLOPE)
        surprise = torch.from_numpy(self.is_right - (slope * standard).clip(0, 0.9)).float()
        kernel, whitened = torch.zeros(len(marks), len(marks)), []
        for vectors, variance in zip(self._vectors(marks), (1, _CHANGE), strict=False):
            own = vectors @ self.scorer.context.whitening
            whitened.append(own * variance / (own * vectors).sum(1).mean().clamp_min(1e-9))
            kernel += whitened[-1] @ vectors.T
        # Marks of one kind can only be set against the footage at large.
        offset = _FREE_OFFSET if 0 < self.is_right.mean() < 1 else _OFFSET
        inverse = torch.linalg.inv(kernel + offset + _NOISE * torch.eye(len(marks)))
        weights = inverse @ surprise / slope
        own_part = (kernel * inverse).sum(1) * weights / inverse.diagonal() * self.scorer.usual[1]
        mean, *change = (weights @ vectors for vectors in whitened)
        self.scorer = plus(self.scorer, mean, change[0] if change else None, self._corpus.length)
        self.scorer.corpus = self._corpus  # a moment's length stays as it was
        after = self.scorer.scores_at(self._corpus, ids.ravel()).reshape(ids.shape).max(1)
        self.scores = after - own_part.numpy()

    def take_scores(self, other: "Feedback", marks: set[Mark]) -> None:
        """Take these marks to stand as far out as they do for another scorer."""
        level, spread = self.scorer.usual
        theirs = dict(zip(other._learnt, other.scorer.standardized(other.scores), strict=True))
        for place, mark in enumerate(self._learnt):
            if mark in marks and mark in theirs:
                self.scores[place] = level + spread * theirs[mark]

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
        taken_off = np.zeros(len(ids), np.float32)
        for verdict, most in ((True, _NEAR_RIGHT), (False, _NEAR_WRONG)):
            spans = sorted((m.first, m.last) for m in self.marks if m.is_right == verdict)
            if spans and isinstance(self._corpus, Windows):
                distance = self._gaps(ids, np.array(spans)) / (_FADING * self._corpus.length)
                np.maximum(
                    taken_off, most * self.scorer.usual[1] * np.exp(-distance), out=taken_off
                )
        return taken_off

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

    def _vectors(self, marks: list[Mark]) -> list[Tensor]:
        """(n, dim) the marks' means and, in a timeline, how each changes from start to end."""
        vectors, corpus = self.scorer.context.vectors, self._corpus
        if not isinstance(corpus, Windows):
            return [vectors.at(np.array([mark.row for mark in marks]))]
        first, last = np.array([(mark.first, mark.last) for mark in marks]).T[..., None]
        low, high = np.array([corpus.timeline.stored_around(m.first) for m in marks]).T[..., None]
        places = (np.arange(_STEPS_READ) + 0.5) / _STEPS_READ
        around = (places - 0.5) * corpus.length
        steps = np.stack([first + places * (last - first), first + around, last + around])
        distinct, which = np.unique(steps.clip(low, high - 1).astype(np.int64), return_inverse=True)
        mean, start, end = vectors.at(distinct)[which.ravel()].unflatten(0, steps.shape).mean(2)
        return [mean, change_over(start, end, corpus.length)]
