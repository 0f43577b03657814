"""Bootstrap intervals of the metrics. docs/comparing.md gives the method and its coverage.

A resample is a count for each sample, so the outcomes are sorted once, and every resample's sweep
is a few cumulative sums.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from dhd.metrics.bias_sweep import (
    GAP_MARGIN,
    LARGE_BIAS,
    SAMPLED_POINTS,
    Protocol,
    compute_metrics,
    distinct_biases,
)
from dhd.metrics.outcomes import Outcomes

FIGURES = ("seen", "unseen", "hm", "auc", "condition_accuracy", "object_accuracy", "accuracy")
LEVEL = 0.95
RESAMPLES = 1000

_MOST_UNITS = 4096
_COUNTS_AT_ONCE = 1 << 20

Interval = tuple[float, float]


@dataclass(frozen=True, eq=False)
class Estimate:
    """The `FIGURES` of a model, or their differences between two. NaN is undefined."""

    values: NDArray[np.float64]
    """(figures,)"""
    resampled: NDArray[np.float64]
    """(resamples, figures)"""
    groups: int
    lowest: float = 0.0

    def __sub__(self, other: "Estimate") -> "Estimate":
        """Paired, if both come from the same groups."""
        values, resampled = self.values - other.values, self.resampled - other.resampled
        return Estimate(values, resampled, self.groups, lowest=-100.0)

    @classmethod
    def over_seeds(cls, runs: Sequence["Estimate"]) -> "Estimate":
        """The runs' mean. Each resample draws the runs too, so that their spread counts."""
        values = np.array([run.values for run in runs])
        # Seeded by the figures: two rows draw apart, and one draws alike in every table.
        rng = np.random.default_rng(np.nan_to_num(100 * values).round().astype(int).ravel())
        drawn = rng.integers(len(runs), size=(len(runs), RESAMPLES))
        resampled = np.stack([run.resampled for run in runs])[drawn, np.arange(RESAMPLES)]
        return cls(values.mean(0), resampled.mean(0), runs[0].groups)

    def value(self, figure: str) -> float | None:
        value = float(self.values[FIGURES.index(figure)])
        return None if np.isnan(value) else value

    def interval(self, figure: str) -> Interval | None:
        """Percentiles, moved so that their median is the figure, and widened for few groups."""
        from scipy.special import stdtrit

        value, resampled = self.value(figure), self.resampled[:, FIGURES.index(figure)]
        resampled = resampled[~np.isnan(resampled)]
        if value is None or self.groups < 2 or len(resampled) < RESAMPLES / 2:
            return None
        tail, freedom = (1 - LEVEL) / 2, self.groups - 1
        widening = stdtrit(freedom, tail) / NormalDist().inv_cdf(tail)
        widening *= (self.groups / freedom) ** 0.5
        low, middle, high = np.quantile(resampled, [tail, 0.5, 1 - tail])
        ends = np.clip(value + widening * np.array([low - middle, high - middle]), self.lowest, 100)
        if low == 0 or high == 0:  # many resamples have no success, or no lead: do not move off 0
            return min(float(ends[0]), 0.0), max(float(ends[1]), 0.0)
        return float(ends[0]), float(ends[1])

    def intervals(self) -> dict[str, list[float] | None]:
        return {name: list(ends) if (ends := self.interval(name)) else None for name in FIGURES}

    def is_within_noise(self, figure: str) -> bool | None:
        """Whether the interval of a difference holds 0."""
        interval = self.interval(figure)
        return interval and interval[0] <= 0 <= interval[1]


def bootstrap(
    outcomes: Outcomes, groups: NDArray[np.int64], objects: int, protocol: Protocol, bias: float
) -> Estimate:
    """Resample the samples' `groups`. The same groups always give the same resamples."""
    metrics = vars(compute_metrics(outcomes, objects, protocol))
    metrics = metrics | {"accuracy": 100 * outcomes.right(bias).mean()}
    distinct, units = np.unique(groups, return_inverse=True)
    rng = np.random.default_rng(0)
    # Independent groups that are merged at random give the same spread, at less cost.
    units = rng.permutation(len(distinct))[units] % _MOST_UNITS
    sweep = WeightedSweep(outcomes, units, objects, protocol, bias)
    resampled = [sweep(counts) for counts in _counts(rng, units.max() + 1, len(outcomes))]
    values = np.array([metrics[name] for name in FIGURES], float)
    return Estimate(values, torch.cat(resampled).double().numpy(), len(distinct))


def _counts(rng: np.random.Generator, units: int, samples: int) -> Iterator[Tensor]:
    """(resamples, units) how often each unit is drawn, a few resamples at a time."""
    size = max(1, _COUNTS_AT_ONCE // samples)
    for drawn in torch.from_numpy(rng.integers(units, size=(RESAMPLES, units))).split(size):
        yield torch.zeros(drawn.shape).scatter_add_(1, drawn, torch.ones(drawn.shape))


class WeightedSweep:
    """`compute_metrics` for samples that count as often as their unit is drawn."""

    def __init__(
        self,
        outcomes: Outcomes,
        units: NDArray[np.int64],
        objects: int,
        protocol: Protocol,
        bias: float,
    ) -> None:
        is_seen, threshold = outcomes.is_seen, outcomes.threshold

        def in_order(chosen: NDArray[np.bool_], keys: NDArray[np.float64]) -> NDArray[np.int64]:
            return np.flatnonzero(chosen)[np.argsort(keys[chosen], kind="stable")]

        # Samples that are right at some bias, from the first to become so.
        seen = in_order(is_seen & (threshold > -np.inf), -threshold)
        unseen = in_order(~is_seen & (threshold < np.inf), threshold)
        self._gap_units = None
        biases = distinct_biases(outcomes)
        if protocol == "standard" and is_seen.any() and not is_seen.all():
            by_gap = in_order(~is_seen & outcomes.right(LARGE_BIAS), outcomes.gap)
            self._gap_units = torch.from_numpy(units[by_gap])
            biases = (outcomes.gap[by_gap] - GAP_MARGIN).clip(np.finfo(float).min, LARGE_BIAS)
            biases = np.append(biases, LARGE_BIAS)
        self._sides = [
            (torch.from_numpy(units[order]), torch.from_numpy(np.searchsorted(keys[order], at)))
            for order, keys, at in ((seen, -threshold, -biases), (unseen, threshold, biases))
        ]
        columns = (is_seen, ~is_seen, *outcomes.primitives_right(objects), outcomes.right(bias))
        self._totals = torch.from_numpy(np.stack([np.bincount(units, c) for c in columns], 1))

    def __call__(self, counts: Tensor) -> Tensor:
        """(resamples, units) -> (resamples, figures)"""
        totals = (counts.double() @ self._totals).float()
        points = self._sampled_points(counts)
        accuracies = []
        for (units, right_at), total in zip(self._sides, totals.T, strict=False):
            right = pad(_of_units(counts, units), (1, 0)).cumsum(1)
            at = right_at.expand(len(counts), -1) if points is None else right_at[points]
            accuracies.append(right.gather(1, at) * (100 / total[:, None]))
        seen, unseen = accuracies
        hm = 2 * seen * unseen / (seen + unseen).clamp_min(1e-12)
        swept = [seen.amax(1), unseen.amax(1), hm.amax(1), torch.trapezoid(seen, unseen) / 100]
        shares = 100 * totals[:, 2:] / totals[:, :2].sum(1, keepdim=True)
        return torch.cat([torch.stack(swept, 1), shares], 1)

    def _sampled_points(self, counts: Tensor) -> Tensor | None:
        """Which biases each resample's standard sweep takes. The last one fills up the rows."""
        if self._gap_units is None:
            return None
        passed = _of_units(counts, self._gap_units).cumsum(1)
        step = (pad(passed[:, -1:], (1, 0))[:, -1:] // SAMPLED_POINTS).clamp_min(1)
        return torch.searchsorted(passed, step * torch.arange(2 * SAMPLED_POINTS), right=True)


def _of_units(counts: Tensor, units: Tensor) -> Tensor:
    return counts.gather(1, units.expand(len(counts), -1))
