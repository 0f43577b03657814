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
from dhd.search.scorers.base import Scorer, level_and_spread
from dhd.search.scorers.cosine import Cosine

Floats = NDArray[np.float64]

_LOGIT, _SLOPE = -1.2, 0.65  # at a standard score of 3, which is a typical hit's
_SLOPE_PER_SCORE = 0.2  # marks that stand far out mean a curve that falls fast below them
_PRIOR_SPREAD = np.array([1.2, 0.4])
_PRESENT, _PRESENT_WIDTH = 0.045, 0.01  # plain cosines with a sentence
_TELLING, _TELLING_WIDTH = 1.6, 0.5  # their spread over the footage, to any direction's
_USUAL_IS_WRONG = 10  # as many wrong marks at the footage's usual score
_MOST_ANSWERS = 128
_FINDABLE = 0.02  # the curve is not fitted below this, where it would count thousands


class Probability:
    """Rises with the score. `sentences` are the vectors of things that may be absent."""

    def __init__(self, feedback: Feedback, sentences: list[Tensor]) -> None:
        scorer = feedback.scorer
        self.sample, (self._level, self._spread) = scorer.sample, scorer.usual
        if isinstance(scorer, Cosine):  # whose own sample is of steps
            self.sample = (scorer.context.sample_of(scorer.corpus) @ scorer.steady).numpy()
            self._level, self._spread = level_and_spread(self.sample)
        # Something is always the best, and only the uncentred cosine tells whether it is good.
        unproven = [] if feedback.is_right.any() else sentences
        self._plain = [_plain_cosines(scorer, sentence) for sentence in unproven]
        # A sentence in which the footage differs much is more often right.
        telling = min((ratio for *_, ratio in self._plain), default=_TELLING)
        logit = _LOGIT + float(np.clip((telling - _TELLING) / _TELLING_WIDTH, -0.9, 0.7))

        marked = self._standard(feedback.scores)
        self._pivot = float(marked.mean()) if len(marked) else 3
        slope = max(_SLOPE, _SLOPE_PER_SCORE * self._pivot)
        prior = np.array([logit + _SLOPE * (self._pivot - 3), slope])
        scores, is_right, weights = _answers(feedback)
        if len(marked):  # right marks alone must not make all of the footage probable
            scores, is_right = np.append(scores, self._level), np.append(is_right, False)
            weights = np.append(weights, _USUAL_IS_WRONG)
        self._curve = _fit(self._standard(scores) - self._pivot, is_right, weights, prior)

    def __call__(self, scores: Scores) -> Floats:
        standard = self._standard(scores)
        chances = _sigmoid(self._curve[0] + self._curve[1] * (standard - self._pivot))
        for level, spread, _ in self._plain:
            chances *= _sigmoid((level + spread * standard - _PRESENT) / _PRESENT_WIDTH)
        return chances

    def share_below(self, score: float, sample: Scores) -> float:
        """What share of a sample is right, though it scores less than this."""
        chances = self(sample[sample < score])
        return float(chances[chances >= _FINDABLE].sum()) / max(1, len(sample))

    def _standard(self, scores: Scores) -> Floats:
        return (scores.astype(np.float64) - self._level) / self._spread


def _plain_cosines(scorer: Scorer, sentence: Tensor) -> tuple[float, float, float]:
    """The level and the spread of the sentence's cosine with features that are not centred, and
    that spread against the usual one of a direction."""
    centre, sample = scorer.context.vectors.centre, scorer.context.sample_of(scorer.corpus)
    level, spread = level_and_spread((sample @ sentence).numpy())
    radius = float((1 - centre @ centre).clamp_min(0).sqrt())
    variance = sample.flatten() @ sample.flatten() / sample.numel() - sample.mean(0).square().mean()
    usual = float(variance.clamp_min(1e-12).sqrt())
    return float(centre @ sentence) + radius * level, radius * spread, spread / usual


def _answers(feedback: Feedback) -> tuple[Scores, NDArray[np.bool_], Floats]:
    """The marks and, among clips, some labelled rows: scores, verdicts, and how many each is."""
    scorer, parts = feedback.scorer, [(feedback.scores, feedback.is_right, feedback.weights)]
    if not isinstance(scorer.corpus, Windows):
        for verdict, rows in zip((True, False), scorer.known_answers(), strict=True):
            some = rows[:: max(1, len(rows) // _MOST_ANSWERS)]
            weights = np.full(len(some), len(rows) / max(1, len(some)))
            scores = scorer.scores_at(scorer.corpus, some)
            parts.append((scores, np.full(len(some), verdict), weights))
    scores, is_right, weights = map(np.concatenate, zip(*parts, strict=True))
    return scores, is_right, weights


def _fit(x: Floats, is_right: NDArray[np.bool_], weights: Floats, prior: Floats) -> Floats:
    """The most probable offset and slope, by Newton's method with short steps.

    The slope is at least the prior's: marks come from the top, and say little of how it falls.
    """
    inputs, curve, precision = np.stack([np.ones_like(x), x], 1), prior.copy(), _PRIOR_SPREAD**-2
    for _ in range(50 if len(x) else 0):
        chances = _sigmoid(inputs @ curve)
        gradient = inputs.T @ (weights * (is_right - chances)) - (curve - prior) * precision
        hessian = inputs.T * (weights * chances * (1 - chances)) @ inputs + np.diag(precision)
        step = np.linalg.solve(hessian, gradient)
        if curve[1] + step[1] < prior[1]:
            step = np.array([gradient[0] / hessian[0, 0], prior[1] - curve[1]])
        curve += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-4:
            break
    return curve


def _sigmoid(logits: Floats) -> Floats:
    return torch.from_numpy(np.asarray(logits)).sigmoid().numpy()
