"""Seen and unseen accuracy as a bias on the unseen pairs is swept."""

from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import check_choice
from dhd.metrics.outcomes import Outcomes

Protocol = Literal["standard", "exact"]
PROTOCOLS = ("standard", "exact")

# The constants of the evaluator behind published numbers.
LARGE_BIAS = 1000.0
GAP_MARGIN = 1e-4
SAMPLED_POINTS = 20


@dataclass(frozen=True)
class Metrics:
    """Seen and unseen accuracy, HM and AUC, in percent. None marks an undefined figure."""

    seen: float | None
    unseen: float | None
    hm: float | None
    auc: float | None
    condition_accuracy: float
    object_accuracy: float
    seen_samples: int
    unseen_samples: int
    curve: tuple[tuple[float, float], ...] = field(repr=False)
    """(unseen accuracy, seen accuracy) at each bias, in rising order of bias."""

    def to_json(self) -> dict[str, Any]:
        names = "seen unseen hm auc condition_accuracy object_accuracy seen_samples unseen_samples"
        return {name: getattr(self, name) for name in names.split()}


def compute_metrics(outcomes: Outcomes, objects: int, protocol: Protocol) -> Metrics:
    check_choice("protocol", protocol, PROTOCOLS)
    seen_samples = int(outcomes.is_seen.sum())
    unseen_samples = len(outcomes) - seen_samples
    both = bool(seen_samples and unseen_samples)
    sampled = both and protocol == "standard"
    seen, unseen = _accuracies(
        outcomes, (_sampled_biases if sampled else distinct_biases)(outcomes)
    )
    # The standard sweep starts at the first bias that gets an unseen sample right, or at 1000 if
    # none does. Where that is past every seen sample, it has not measured their accuracy.
    can_be_right = outcomes.threshold[outcomes.is_seen] > -np.inf
    has_seen = bool(seen_samples) and (seen.max() > 0 or not can_be_right.any())
    condition_share, object_share = outcomes.primitives_right(objects).mean(1).tolist()
    return Metrics(
        seen=float(seen.max()) if has_seen else None,
        unseen=float(unseen.max()) if unseen_samples else None,
        hm=float(_harmonic_mean(seen, unseen).max()) if both else None,
        auc=float(np.trapezoid(seen, unseen) / 100) if both else None,
        condition_accuracy=100 * condition_share,
        object_accuracy=100 * object_share,
        seen_samples=seen_samples,
        unseen_samples=unseen_samples,
        curve=tuple(zip(unseen.tolist(), seen.tolist(), strict=True)) if both else (),
    )


def best_bias(outcomes: Outcomes) -> float:
    """The bias with the best harmonic mean; among equals, the smallest; 0 if none is defined."""
    biases = np.append(distinct_biases(outcomes), 0.0)
    biases = biases[np.argsort(np.abs(biases))]
    return float(biases[_harmonic_mean(*_accuracies(outcomes, biases)).argmax()])


def _sampled_biases(outcomes: Outcomes) -> NDArray[np.float64]:
    gaps = np.sort(outcomes.gap[~outcomes.is_seen & outcomes.right(LARGE_BIAS)]) - GAP_MARGIN
    biases = gaps[:: max(len(gaps) // SAMPLED_POINTS, 1)]
    return np.append(biases.clip(np.finfo(float).min, LARGE_BIAS), LARGE_BIAS)


def distinct_biases(outcomes: Outcomes) -> NDArray[np.float64]:
    """One bias in each interval over which no sample changes."""
    edges = np.unique(outcomes.threshold[np.isfinite(outcomes.threshold)])
    if not len(edges):
        return np.zeros(1)
    return np.concatenate([[edges[0] - 1], (edges[1:] + edges[:-1]) / 2, [edges[-1] + 1]])


def _accuracies(
    outcomes: Outcomes, biases: NDArray[np.float64]
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    seen = np.sort(outcomes.threshold[outcomes.is_seen])
    unseen = np.sort(outcomes.threshold[~outcomes.is_seen])
    seen_right = len(seen) - np.searchsorted(seen, biases, side="right")
    unseen_right = np.searchsorted(unseen, biases, side="left")
    return 100 * seen_right / max(len(seen), 1), 100 * unseen_right / max(len(unseen), 1)


def _harmonic_mean(a: NDArray[np.float64], b: NDArray[np.float64]) -> NDArray[np.float64]:
    return 2 * a * b / np.maximum(a + b, 1e-12)
