"""A timeline as a detector sees it: each step's filtered vectors, side by side."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from dhd.base.progress import progress
from dhd.cache.timeline import Timeline
from dhd.heads.detector import FILTERS, REACH, filtered
from dhd.search.candidates import Ids
from dhd.search.centred import CentredVectors

_BACKGROUND_STEPS, _STEPS_AT_ONCE, _LABELS_AT_ONCE = 1 << 15, 1 << 12, 64
_WINDOWS = 4096
_MOST_DIM = 512  # beyond it the covariance costs more than it gives


@dataclass(frozen=True, eq=False)
class Spans:
    """Steps of a timeline from `first` up to `last`."""

    first: Ids
    last: Ids


class Footage:
    """The filtered steps, as flat vectors in the footage's main directions, less their mean."""

    def __init__(
        self, timeline: Timeline, vectors: CentredVectors, is_usable: np.ndarray, length: int
    ) -> None:
        self._timeline, self._vectors, self._length = timeline, vectors, length
        self.is_usable, self.basis = is_usable, torch.eye(len(vectors.centre))
        if len(self.basis) > _MOST_DIM:
            self.basis = torch.linalg.eigh(vectors.covariance)[1][:, -_MOST_DIM:]
        steps = np.flatnonzero(is_usable)
        videos = timeline.video_at(steps)
        offsets = steps - timeline.starts[videos]
        pieces = np.cumsum((offsets % (4 * REACH * length) == 0) | (np.diff(steps, prepend=0) > 1))
        steps = steps[(pieces - pieces[0]) % -(-len(steps) // _BACKGROUND_STEPS) == 0]
        size = FILTERS * self.basis.shape[1]
        self.mean, total, moments = torch.zeros(size), torch.zeros(size), torch.zeros(size, size)
        windows, every = [], max(1, length // 2, len(steps) // _WINDOWS)
        for part in np.array_split(steps, -(-len(steps) // _STEPS_AT_ONCE)):
            features = self._features(part)
            windows.append(features.unfold(0, min(length, len(part)), every).mean(2))
            total += features.sum(0)
            moments.addmm_(features.T, features)
        self.mean = total / len(steps)
        self.windows = torch.cat(windows) - self.mean
        """Means over a typical label's length, from anywhere."""
        self.covariance = moments / len(steps) - self.mean.outer(self.mean)

    def _features(self, steps: Ids) -> Tensor:
        vectors = self._vectors.at(steps) @ self.basis
        copies = vectors[:, None].expand(-1, FILTERS, -1)
        return (
            filtered(copies, self._timeline.are_joined(steps), self._length).flatten(1) - self.mean
        )

    def sums(
        self, spans: Spans, slots: Tensor, count: int, is_kept: np.ndarray
    ) -> tuple[Tensor, Tensor]:
        """The spans' means, summed by slot, and those of the kept spans on their own."""
        sums, kept = torch.zeros(count, len(self.mean)), torch.zeros(is_kept.sum(), len(self.mean))
        order, places = np.argsort(spans.first, kind="stable"), np.cumsum(is_kept) - 1
        with progress("Reading labelled spans", len(order)) as advance:
            for start in range(0, len(order), _LABELS_AT_ONCE):
                part = order[start : start + _LABELS_AT_ONCE]
                first, last = spans.first[part], spans.last[part]
                steps = self._timeline.steps_around(first, last, REACH * self._length)
                totals = pad(self._features(steps).cumsum(0), (0, 0, 1, 0))
                low, high = np.searchsorted(steps, [first, last])
                sizes = torch.from_numpy(high - low).clamp_min(1)
                means = (totals[high] - totals[low]) / sizes[:, None]
                sums.index_add_(0, slots[part], means)
                kept[places[part[is_kept[part]]]] = means[is_kept[part]]
                advance(len(part))
        return sums, kept

    def unprojected(self, weights: Tensor) -> Tensor:
        return weights.unflatten(1, (FILTERS, -1)) @ self.basis.T
