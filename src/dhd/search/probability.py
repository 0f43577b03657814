"""From a score to the chance that a hit is right.

It is logistic in the standardised score. The curve starts as one fitted on Charades, and marks and
labels move it.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.search.candidates import Scores
from dhd.search.corpus import Windows
from dhd.search.feedback import Feedback
from dhd.search.scorers.base import level_and_spread
from dhd.search.scorers.cosine import Cosine

_PIVOT = 3  # the standard score of a typical hit
_PRIOR = np.array([-1.2, 0.65])  # the logit there, and its slope
_PRIOR_SPREAD = np.array([1.2, 0.4])
_LEAST_SLOPE = 0.6  # marks come from the top, and say little of how fast the curve falls
_PRESENT, _PRESENT_WIDTH = 0.045, 0.01  # plain cosines with a sentence
_MOST_ANSWERS = 128
_FINDABLE = 0.02  # the curve is not fitted below this, where it would count thousands


class Probability:
    """Rises with the score. `sentence` is the query's vector, if its thing may be absent."""

    def __init__(self, feedback: Feedback, sentence: Tensor | None) -> None:
        scorer = feedback.scorer
        scores, is_right, weights = (
            [feedback.scores],
            [feedback.is_right],
            [1.0] * len(feedback.scores),
        )
        if not isinstance(scorer.corpus, Windows):
            right, wrong = scorer.known_answers()
            for verdict, rows in ((True, right), (False, wrong)):
                some = rows[:: max(1, len(rows) // _MOST_ANSWERS)]
                scores.append(scorer.scores_at(scorer.corpus, some))
                is_right.append(np.full(len(some), verdict))
                weights += [len(rows) / max(1, len(some))] * len(some)
        self._sample = scorer.sample
        if isinstance(scorer, Cosine):  # whose own sample is of steps
            self._sample = (scorer.context.sample_of(scorer.corpus) @ scorer.steady).numpy()
        self._level, self._spread = level_and_spread(self._sample)
        standard = (np.concatenate(scores) - self._level) / self._spread
        self._curve = _fit(standard - _PIVOT, np.concatenate(is_right), np.array(weights))
        self._plain: tuple[float, float] | None = None
        if sentence is not None and not feedback.is_right.any():
            # Something is always the best, and only the uncentred cosine tells whether it is good.
            vectors = scorer.context.vectors
            level, spread = level_and_spread(
                (scorer.context.sample_of(scorer.corpus) @ sentence).numpy()
            )
            radius = float((1 - vectors.centre @ vectors.centre).clamp_min(0).sqrt())
            self._plain = float(vectors.centre @ sentence) + radius * level, radius * spread

    def __call__(self, scores: Scores) -> NDArray[np.float64]:
        standard = (scores.astype(np.float64) - self._level) / self._spread
        chances = _sigmoid(self._curve[0] + self._curve[1] * (standard - _PIVOT))
        if self._plain is None:
            return chances
        cosines = self._plain[0] + self._plain[1] * standard
        return chances * _sigmoid((cosines - _PRESENT) / _PRESENT_WIDTH)

    def expected_below(self, score: float, places: float) -> float:
        """How many of so many separate places are right, though they score less than this."""
        chances = self(self._sample[self._sample < score])
        return places * float(chances[chances >= _FINDABLE].sum()) / max(1, len(self._sample))


def _fit(
    x: Scores, is_right: NDArray[np.bool_], weights: NDArray[np.float64]
) -> NDArray[np.float64]:
    """The most probable offset and slope, by Newton's method with short steps."""
    inputs, curve = np.stack([np.ones_like(x), x], 1).astype(np.float64), _PRIOR.copy()
    for _ in range(50 if len(x) else 0):
        chances = _sigmoid(inputs @ curve)
        gradient = inputs.T @ (weights * (is_right - chances)) - (curve - _PRIOR) / _PRIOR_SPREAD**2
        hessian = inputs.T * (weights * chances * (1 - chances)) @ inputs + np.diag(
            _PRIOR_SPREAD**-2
        )
        step = np.linalg.solve(hessian, gradient)
        if curve[1] + step[1] < _LEAST_SLOPE:
            step = np.array([gradient[0] / hessian[0, 0], _LEAST_SLOPE - curve[1]])
        curve += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return curve


def _sigmoid(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    return torch.from_numpy(np.asarray(logits)).sigmoid().numpy()
