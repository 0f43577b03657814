"""A detector of actions in a timeline, which knows "nothing happens" and lets actions overlap.

It is linear in the centred steps around each step. Shapes: n steps, D features, F filters, and
C conditions, O objects, P seen pairs and U that the manifest lists besides.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

FILTERS, CHANGE = 4, 2
REACH = 3
"""How far the filters look to each side, in lengths of a typical label."""
_QUIET, _QUIET_PAIRS = 0.1, 16
_CHANGE_SCALE = 0.7  # a difference of two means has more variance than either


def filtered(values: Tensor, joined: NDArray[np.bool_], length: int) -> Tensor:
    """(n, F, ...) -> the same, each smoothed in time by its filter.

    The filters give what is near, what is within an action's `length`, how that changes, and the
    setting. `joined` (n - 1,) is False where a step does not follow on from the one before.
    """
    edges = np.flatnonzero(np.concatenate([[True], ~joined, [True]]))
    low, high = (np.repeat(ends, np.diff(edges)) for ends in (edges[:-1], edges[1:]))
    places, near, wide = np.arange(len(values)), round(length / 8), max(1, round(length / 2))

    def mean(x: Tensor, before: int, after: int) -> Tensor:
        first = np.clip(places + before, low, high - 1)
        last = np.clip(places + after + 1, first + 1, high)
        totals = torch.cat([torch.zeros_like(x[:1]), x.cumsum(0)])
        sizes = torch.from_numpy(last - first).view(-1, *[1] * (x.ndim - 1))
        return (totals[last] - totals[first]) / sizes

    a, b, c, d = values.unbind(1)
    parts = (
        mean(mean(a, -near, near), -near, near),
        mean(mean(b, -wide, wide), -wide, wide),
        _CHANGE_SCALE * (mean(c, 1, wide) - mean(c, -wide, -1)),
        mean(d, -REACH * length, REACH * length),
    )
    return torch.stack(parts, 1)


def as_filters(vectors: Tensor) -> Tensor:
    """(n, D) -> (n, F, D) that look for them at a step and around it."""
    return torch.stack([vectors, vectors, 0 * vectors, 0 * vectors], 1)


def reach(weights: Tensor, length: int) -> int:
    """How many steps to each side these (F, D) weights depend on."""
    return REACH * length if weights[-1].any() else length + 1


def change_over(first: Tensor, last: Tensor, length: int) -> Tensor:
    """About what the filter of change gives a window, from the means around its two ends."""
    return _CHANGE_SCALE * (max(1, round(length / 2)) + 1) / length * (last - first)


def loudness(standard: Tensor) -> Tensor:
    """(n, P) -> (n, 1) about the root mean square of the seen pairs' standard scores.

    A step at which many pairs respond tells less of each. Among few pairs it stays near 1.
    """
    floor = _QUIET * standard.shape[1] + _QUIET_PAIRS
    return ((standard.square().sum(1, keepdim=True) + floor) / (standard.shape[1] + floor)).sqrt()


def steady_part(weights: Tensor) -> Tensor:
    """(F, D) -> (D,) the one vector that gives the same scores where nothing changes."""
    near, wide, _, setting = weights
    return near + wide + setting


@dataclass(frozen=True, eq=False)
class Detector:
    """A pair's score is the sum of its words' and, if training saw it, its own. All on the CPU."""

    seconds: Tensor
    """() the length of a typical label."""
    centre: Tensor
    """(D,) what the unit features of the training timeline share."""
    mean: Tensor
    """(F, D) of its filtered steps."""
    learned: Tensor
    """(C + O + P, F, D) what the labels taught, in standard deviations of the footage."""
    text: Tensor
    """(C + O + P + U, D) what the embeddings say, likewise. Zero on an unaligned cache."""
    pairs: Tensor
    """(P + U, 2) each as its two words' places among the C + O."""
    spreads: Tensor
    """(P,) the standard deviations of the seen pairs' scores."""
    calibration: Tensor
    """(P + 1, 2) the slope and offset that make a score a logit. The last is for unseen pairs."""
    threshold: Tensor
    """() the logit from which a pair is taken to happen."""
    head_weight: Tensor
    """() how much the run's head counts in a search, as validation found best."""

    @cached_property
    def _pair_ids(self) -> dict[tuple[int, int], int]:
        return {(c, o): number for number, (c, o) in enumerate(self.pairs.tolist())}

    @property
    def _words(self) -> int:
        return len(self.text) - len(self.pairs)

    def is_seen(self, pair: tuple[int, int]) -> bool:
        return self._pair_ids.get(pair, len(self.pairs)) < len(self.seen_pairs)

    @property
    def seen_pairs(self) -> Tensor:
        return self.pairs[: len(self.spreads)]

    def weights(self, words: list[int], *, with_text: bool) -> Tensor:
        """(F, D) for one word or a pair."""
        rows = list(words)
        if len(words) == 2 and (pair := self._pair_ids.get((words[0], words[1]))) is not None:
            rows.append(self._words + pair)
        if with_text:
            return self._all_weights[rows].sum(0)
        return self.learned[[row for row in rows if row < len(self.learned)]].sum(0)

    def scores(self, vectors: Tensor, joined: NDArray[np.bool_], length: int) -> Tensor:
        """(n, D) centred steps -> (n, C + O + P + U)"""
        copies = vectors[:, None].expand(-1, FILTERS, -1)
        features = (filtered(copies, joined, length) - self.mean).flatten(1)
        scores = features @ self._all_weights.flatten(1).T
        seen = scores[:, self.seen_pairs].sum(2) + scores[:, self._words : len(self.learned)]
        return scores / loudness(seen / self.spreads)

    def logits(self, scores: Tensor, pairs: Tensor) -> Tensor:
        """Those `scores`, and (Q, 2) pairs -> (n, Q)"""
        ids = torch.tensor([self._pair_ids.get((c, o), -1) for c, o in pairs.tolist()]).long()
        own = scores[:, self._words + ids] * (ids >= 0)
        slope, offset = self.calibration[ids.clamp_max(len(self.seen_pairs))].T
        return (scores[:, pairs[:, 0]] + scores[:, pairs[:, 1]] + own) * slope + offset

    @cached_property
    def _all_weights(self) -> Tensor:
        weights = as_filters(self.text)
        weights[: len(self.learned)] += self.learned
        return weights
