"""From a detector's scores to logits, and the logit from which a pair is taken to happen."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import max_pool1d

from dhd.search.scorers.base import level_and_spread

_HALF_TRUST = 8  # the labels at which a pair's own mean counts as much as that of all pairs
_LEAST_SEPARATION, _LEAST_NOISE = 0.5, 0.05
_NEARLY_BEST = 0.9
_UNSEEN_SHARE, _UNSEEN_SPREADS, _FEWEST_IDLE = 0.65, 4, 32


def seen_curves(held_out: Tensor, pairs: Tensor, shares: Tensor) -> tuple[Tensor, Tensor]:
    """(P,) slopes and offsets for standard scores, from those of held-out labels of `pairs`.

    A pair's steps, which are `shares` of all, and the others are taken for two Gaussians with one
    variance.
    """
    totals = torch.zeros(len(shares)).index_add_(0, pairs, held_out)
    counts = pairs.bincount(minlength=len(shares))
    means = (totals + _HALF_TRUST * held_out.mean()) / (counts + _HALF_TRUST)
    gaps = means.clamp_min_(_LEAST_SEPARATION) / (1 - shares)
    slopes = gaps / (1 - shares * (1 - shares) * gaps**2).clamp_min(_LEAST_NOISE)
    return slopes, shares.logit() - slopes * (means - gaps / 2)


def best_threshold(right: Tensor, anywhere: Tensor, share: Tensor) -> Tensor:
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


def unseen_level(of_labels: Tensor, anywhere: Tensor, is_taken: Tensor) -> Tensor:
    """The score from which an unseen pair is found, which no label tells.

    It is well towards what their words alone give the labels, and far above what the best two
    words get `anywhere` that no seen pair `is_taken` to happen.
    """
    level = _UNSEEN_SHARE * of_labels.median()
    is_idle = max_pool1d(is_taken[None].float(), 5, 1, 2)[0] == 0
    if is_idle.sum() < _FEWEST_IDLE:
        return torch.maximum(level, anywhere.quantile(0.9))
    usual, spread = level_and_spread(np.asarray(anywhere[is_idle]))
    return level.clamp_min(usual + _UNSEEN_SPREADS * spread)
