"""Fitting a timeline's detector in closed form: each label's mean against all of the footage.

That is linear discriminant analysis with one covariance, so it works from one pair up, and an
action that nobody labelled only shifts the background a little. The constants were chosen on
held-out training videos of Charades.
"""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from dhd.cache.reader import FeatureCache
from dhd.heads.detector import FILTERS, REACH, Detector, as_filters
from dhd.search.candidates import Ids
from dhd.search.centred import CentredVectors
from dhd.search.filters import ClipTable
from dhd.search.scorers.base import level_and_spread
from dhd.train.filtered_footage import Footage, Spans

_RIDGE = 0.6  # in variances of one feature of a step
_PRIOR_ELSEWHERE = 0.3
_WORD_WEIGHT, _PAIR_TEXT, _CONDITION_TEXT = 0.5, 0.7, 0.3  # where a pair's own labels count 1
_HALF_TRUST = 8  # the labels at which a word or a pair gets half of its weight
_WRONG_SHARE, _MOST_WRONG = 0.002, 4096  # a wrong mark counts as this much of the footage
_UNSEEN_SHARE, _UNSEEN_LEVEL, _FEWEST_IDLE = 0.65, 4, 32
_NEARLY_BEST = 0.9
_FOLDS, _CALIBRATION_LABELS = 4, 4096
_LEAST_SEPARATION, _LEAST_NOISE = 0.5, 0.05


def fit_detector(
    cache: FeatureCache,
    labels: Spans,
    words: Ids,
    wrong: Spans,
    is_held_out: np.ndarray,
    text: Tensor,
    listed: Tensor,
    conditions: int,
) -> Detector:
    """`words` is (N, 2), each label's pair. `is_held_out` is by step.

    `listed` has the seen pairs, sorted, and then any others. `text` has
    the centred embeddings of the words and of those pairs, or zeros.
    """
    timeline, vectors = cache.timeline, CentredVectors(ClipTable(cache, quiet=True))
    assert timeline is not None
    length = max(1, round(float(np.median(labels.last - labels.first))))
    footage = Footage(timeline, vectors, (timeline.positions >= 0) & ~is_held_out, length)
    pairs, pair_of = np.unique(words, axis=0, return_inverse=True)
    count = len(wrong.first)
    _, mistakes = footage.sums(
        wrong, torch.zeros(count).long(), 1, np.arange(count) >= count - _MOST_WRONG
    )
    model = _Model(footage, mistakes, listed, len(pairs), text, conditions)

    # Neighbouring labels look alike, so a fold is whole videos, or else long stretches.
    videos = timeline.video_at(labels.first)
    groups = videos if len(set(videos)) >= _FOLDS else labels.first // (2 * REACH * length)
    folds = np.unique(groups, return_inverse=True)[1] % _FOLDS
    slots = torch.from_numpy(folds * len(pairs) + pair_of.ravel())
    is_kept = np.arange(len(slots)) % -(-len(slots) // _CALIBRATION_LABELS) == 0
    sums, kept = footage.sums(labels, slots, _FOLDS * len(pairs), is_kept)
    sums, counts = sums.unflatten(0, (_FOLDS, -1)), slots.bincount(minlength=len(sums))
    counts = counts.view(_FOLDS, -1).float()

    kept_pairs, held_out = torch.from_numpy(pair_of.ravel()[is_kept]), torch.zeros(len(kept))
    for fold in range(_FOLDS):
        others = model.learn(sums.sum(0) - sums[fold], counts.sum(0) - counts[fold])
        own = torch.from_numpy(folds[is_kept] == fold)
        weights = model.pair_weights(others)
        held_out[own] = (
            kept[own] * (weights / model.spread(weights)[:, None])[kept_pairs[own]]
        ).sum(1)
    learned = model.learn(sums.sum(0), counts.sum(0))
    steps = np.bincount(pair_of.ravel(), labels.last - labels.first)
    shares = torch.from_numpy(steps / footage.is_usable.sum()).float()
    calibration, threshold = model.calibrate(
        learned, sums.sum(0) / counts.sum(0)[:, None], held_out, kept_pairs, shares
    )
    return Detector(
        seconds=torch.tensor(length / timeline.fps),
        centre=vectors.centre,
        learned=footage.unprojected(learned),
        text=footage.unprojected(model.text)[:, 0],
        pairs=listed,
        calibration=calibration,
        threshold=threshold,
        head_weight=torch.tensor(0.0),
    )


class _Model:
    """Weights, as flat vectors for the conditions, the objects and the seen pairs."""

    def __init__(
        self,
        footage: Footage,
        wrong: Tensor,
        listed: Tensor,
        seen: int,
        text: Tensor,
        conditions: int,
    ) -> None:
        self.pairs, self._words = listed[:seen], len(text) - len(listed)
        self._covariance, self._mean = footage.covariance, footage.mean
        self._windows, self._conditions = footage.windows, conditions
        self._has_text, text = bool(text.any()), text @ footage.basis
        # The weights are expected to lie mostly where the labels' own embeddings differ.
        prior, trained = torch.eye(dim := text.shape[1]), text[: self._words + seen]
        if self._has_text:
            prior = _PRIOR_ELSEWHERE * prior + trained.T @ trained * dim / max(
                len(trained), dim / 2
            )
        ridge = _RIDGE / dim * torch.block_diag(*[torch.linalg.inv(prior)] * FILTERS)
        ridge += wrong.T @ wrong * min(_WRONG_SHARE, 1 / max(1, len(wrong)))
        self._factor = torch.linalg.cholesky(footage.covariance + ridge)

        text = as_filters(text).flatten(1)
        words, pairs = (text / self.spread(text)[:, None]).split([self._words, len(listed)])
        is_condition = torch.arange(self._words) < conditions
        pairs = _PAIR_TEXT * (pairs + _CONDITION_TEXT * words[listed[:, 1]])
        words = words * torch.where(is_condition, _CONDITION_TEXT, _PAIR_TEXT)[:, None]
        self.text = torch.cat([words, pairs - words[listed].sum(1)])  # a pair's is in their place

        # A word that came with few partners has learnt them too, which misleads on other pairs.
        shared = self.pairs.flatten().bincount(minlength=self._words) - is_condition.float()
        self._word_weights = _WORD_WEIGHT * shared.clamp_min(0) / (shared + 1).clamp_min(1)
        if not self._has_text:
            self._word_weights.fill_(_WORD_WEIGHT)

    def spread(self, weights: Tensor) -> Tensor:
        """The standard deviation of each row's score over the footage."""
        return ((weights @ self._covariance) * weights).sum(1).clamp_min(1e-12).sqrt()

    def learn(self, sums: Tensor, counts: Tensor) -> Tensor:
        """From each pair's sum of labels, and their number."""
        words, twice = self.pairs.T.flatten(), torch.arange(len(sums)).repeat(2)
        by_word = torch.zeros(self._words, sums.shape[1]).index_add_(0, words, sums[twice])
        labels = torch.cat([torch.zeros(self._words).index_add_(0, words, counts[twice]), counts])
        weights = torch.cholesky_solve(torch.cat([by_word, sums]).T, self._factor).T
        own = 1 + 2 * _WORD_WEIGHT - self._word_weights[self.pairs].sum(1)
        trust = labels / (labels + _HALF_TRUST * self._has_text).clamp_min(1)
        return (
            weights * (torch.cat([self._word_weights, own]) * trust / self.spread(weights))[:, None]
        )

    def pair_weights(self, learned: Tensor) -> Tensor:
        """Of each seen pair, with its words'."""
        rows = learned + self.text[: len(learned)]
        return rows[self.pairs].sum(1) + rows[self._words :]

    def calibrate(
        self, learned: Tensor, label_means: Tensor, held_out: Tensor, pairs: Tensor, shares: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The detector's `calibration` and `threshold`, from held-out labels' standard scores.

        A pair's steps, of which it has `shares`, and the others are taken for two Gaussians with
        one variance.
        """
        weights, shares = self.pair_weights(learned), shares.clamp(1e-6, 0.5)
        totals = torch.zeros(len(weights)).index_add_(0, pairs, held_out)
        counts = pairs.bincount(minlength=len(weights))
        means = (totals + _HALF_TRUST * held_out.mean()) / (counts + _HALF_TRUST)
        gaps = means.clamp_min_(_LEAST_SEPARATION) / (1 - shares)
        slopes = gaps / (1 - shares * (1 - shares) * gaps**2).clamp_min(_LEAST_NOISE)
        offsets = shares.logit() - slopes * (means - gaps / 2)
        right = held_out * slopes[pairs] + offsets[pairs]
        slopes = slopes / self.spread(weights)
        anywhere = self._windows @ weights.T * slopes + offsets
        threshold = _best_threshold(right, anywhere, shares.mean())

        level = self._unseen_level(learned, (anywhere >= threshold).any(1), label_means)
        seen = torch.stack([slopes, offsets - slopes * (weights @ self._mean)], 1)
        unseen = torch.stack([slopes.median(), threshold - slopes.median() * level])
        return torch.cat([seen, unseen[None]]), threshold

    def _unseen_level(self, learned: Tensor, is_taken: Tensor, label_means: Tensor) -> Tensor:
        """The score from which an unseen pair is found, which no label tells.

        It is well towards what the seen pairs' words alone give their labels, and far above the
        best pairs' in the windows where none `is_taken`.
        """
        words = (learned + self.text[: len(learned)])[: self._words]
        level = (
            _UNSEEN_SHARE * ((label_means + self._mean) * words[self.pairs].sum(1)).sum(1).median()
        )
        is_idle = max_pool1d(is_taken[None].float(), 5, 1, 2)[0] == 0
        if is_idle.sum() < _FEWEST_IDLE:
            return level
        scores = (self._windows[is_idle] + self._mean) @ words.T
        best = sum(side.amax(1) for side in scores.tensor_split([self._conditions], 1))
        usual, spread = level_and_spread(np.asarray(best))
        return level.clamp_min(usual + _UNSEEN_LEVEL * spread)


def _best_threshold(right: Tensor, anywhere: Tensor, share: Tensor) -> Tensor:
    """The logit with the best recall of held-out labels, squared, for the peaks that pass.

    That ranks as precision times recall does, however many events went unlabelled (Lee and Liu,
    ICML 2003). `anywhere` is (n, P), for windows that overlap by half.
    """
    peaks = anywhere.T[max_pool1d(anywhere.T, 5, 1, 2) == anywhere.T]
    lowest = torch.minimum(right.min(), peaks.median())
    tried = torch.linspace(float(lowest), float(right.max()), 400)
    found, passing = (len(x) - torch.searchsorted(x.sort()[0], tried) for x in (right, peaks))
    labelled = share * anywhere.numel() / 2  # about how many of the peaks are the labels' own
    recall = found / len(right)
    merit = recall**2 / torch.maximum(passing, recall * labelled).clamp_min(1e-12)
    return tried[merit >= _NEARLY_BEST * merit.max()].median()
