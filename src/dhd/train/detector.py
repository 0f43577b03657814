"""Fitting a timeline's detector in closed form: each label's mean against all of the footage.

That is linear discriminant analysis with one covariance, so it works from one pair up, and an
action that nobody labelled only shifts the background a little. The constants were chosen on
held-out training videos of Charades.
"""

import numpy as np
import torch
from torch import Tensor

from dhd.cache.reader import FeatureCache
from dhd.heads.detector import FILTERS, REACH, Detector, as_filters, loudness
from dhd.search.candidates import Ids
from dhd.search.centred import CentredVectors
from dhd.search.filters import ClipTable
from dhd.train.detector_calibration import best_threshold, seen_curves, unseen_level
from dhd.train.filtered_footage import Footage, Spans

_RIDGE = 0.6  # in variances of one feature of a step
_PRIOR_ELSEWHERE = 0.3
_WORD_WEIGHT, _PAIR_TEXT, _CONDITION_TEXT = 0.5, 0.7, 0.3  # where a pair's own labels count 1
_HALF_TRUST = 8  # the labels at which a word or a pair gets half of its weight
_WRONG_SHARE, _MOST_WRONG = 0.002, 4096  # a wrong mark counts as this much of the footage
_FOLDS, _CALIBRATION_LABELS = 4, 4096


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

    `listed` has the seen pairs, sorted, and then any others. `text` has the centred embeddings of
    the words and of those pairs, or zeros.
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
        standard = model.standard(others, kept[own])
        held_out[own] = (standard / loudness(standard)).gather(1, kept_pairs[own, None])[:, 0]
    learned = model.learn(sums.sum(0), counts.sum(0))

    steps = np.bincount(pair_of.ravel(), labels.last - labels.first)
    shares = torch.from_numpy(steps / footage.is_usable.sum()).float().clamp(1e-6, 0.5)
    slopes, offsets = seen_curves(held_out, kept_pairs, shares)
    standard = model.standard(learned, footage.windows)
    anywhere = standard / loudness(standard) * slopes + offsets
    right = held_out * slopes[kept_pairs] + offsets[kept_pairs]
    threshold = best_threshold(right, anywhere, shares.mean())
    of_labels = model.word_scores(learned, kept).gather(1, model.pairs[kept_pairs]).sum(1)
    sides = model.word_scores(learned, footage.windows).tensor_split([conditions], 1)
    is_taken = (anywhere >= threshold).any(1)
    level = unseen_level(of_labels, sides[0].amax(1) + sides[1].amax(1), is_taken)

    spreads = model.spread(model.pair_weights(learned))
    slopes = torch.cat([slopes / spreads, (slopes / spreads).median()[None]])
    offsets = torch.cat([offsets, (threshold - slopes[-1] * level)[None]])
    return Detector(
        seconds=torch.tensor(length / timeline.fps),
        centre=vectors.centre,
        mean=footage.unprojected(footage.mean[None])[0],
        learned=footage.unprojected(learned),
        text=footage.unprojected(model.text)[:, 0],
        pairs=listed,
        spreads=spreads,
        calibration=torch.stack([slopes, offsets], 1),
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
        self._covariance = footage.covariance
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
        least = 1e-4 * weights.square().mean(1) + 1e-12  # for footage in which nothing varies
        return ((weights @ self._covariance) * weights).sum(1).maximum(least).sqrt()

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

    def standard(self, learned: Tensor, vectors: Tensor) -> Tensor:
        """(n, P) the seen pairs' scores, in standard deviations."""
        weights = self.pair_weights(learned)
        return vectors @ weights.T / self.spread(weights)

    def word_scores(self, learned: Tensor, vectors: Tensor) -> Tensor:
        """(n, C + O)"""
        words = learned[: self._words] + self.text[: self._words]
        return vectors @ words.T / loudness(self.standard(learned, vectors))
