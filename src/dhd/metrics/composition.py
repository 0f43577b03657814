"""The field's metrics for anyone's model, in memory that does not grow with the pairs."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.heads.base import GRID_ELEMENTS
from dhd.metrics.bias_sweep import Metrics, Protocol, compute_metrics
from dhd.metrics.outcomes import Outcomes
from dhd.metrics.world import World


class CompositionMetrics:
    """Seen and unseen accuracy, their best harmonic mean and their AUC, for any model's scores.

    It keeps a few numbers a sample, so memory does not grow with the pairs. Every array may be
    a NumPy array, a torch tensor on any device, or nested lists.

    Args:
        seen: A boolean (conditions, objects) mask of the training pairs.
        candidates: A mask of the pairs that compete beside the seen ones, for a closed world.
            None is the open world, in which all do.
        top_k: A sample is right if its pair is among this many.

    Examples:
        >>> metrics = CompositionMetrics([[True, False], [False, True]])
        >>> metrics.update([[[2.0, 0.0], [0.0, 1.0]], [[1.0, 0.5], [0.0, 0.0]]], [0, 0], [0, 1])
        >>> metrics.compute(protocol="exact").auc
        100.0
    """

    def __init__(self, seen: Any, candidates: Any = None, top_k: int = 1) -> None:
        seen_mask = _mask(seen, "seen")
        mask = None if candidates is None else _mask(candidates, "candidates")
        if mask is not None and mask.shape != seen_mask.shape:
            raise DhdError(
                f"candidates has shape {tuple(mask.shape)}, but seen has {tuple(seen_mask.shape)}."
            )
        self._world = World(seen_mask, mask, top_k)
        self._parts: list[Outcomes] = []

    def update(self, scores: Any, condition: Any, object: Any) -> None:
        """Add a batch of samples.

        Args:
            scores: (batch, conditions, objects) of order 1, such as logits or log-probabilities.
            condition: (batch,) the index of each sample's true condition.
            object: (batch,) the index of its true object.
        """
        scores = _tensor(scores, "scores")
        conditions, objects = self._world.shape
        if scores.shape[1:] != (conditions, objects):
            raise DhdError(
                f"scores must have shape (batch, {conditions}, {objects}), "
                f"not {tuple(scores.shape)}."
            )
        if not len(scores):
            return
        true_pair = _labels(condition, "condition", len(scores), conditions) * objects
        true_pair += _labels(object, "object", len(scores), objects)
        if (world := self._world).seen.mask.device != scores.device:
            seen, candidates = (p.mask.to(scores.device) for p in (world.seen, world.candidates))
            self._world = World(seen, candidates, world.top_k)
        step = max(1, GRID_ELEMENTS // (conditions * objects))
        parts = []
        for part, pairs in zip(scores.split(step), true_pair.split(step), strict=True):
            part = part if part.dtype == torch.float64 else part.float()
            if not part.amax() < torch.inf:
                raise DhdError("scores holds NaN or +inf. Check the model that made them.")
            parts.append(self._world.outcomes(part, pairs.to(part.device)))
        self._parts += parts

    def compute(self, protocol: Protocol = "standard") -> Metrics:
        """Sweep a bias on the unseen pairs, over all samples so far.

        Args:
            protocol: "standard" samples about 20 biases, as papers do. "exact" tries every bias.

        Returns:
            `seen`, `unseen`, `hm`, `auc`, `condition_accuracy` and `object_accuracy` in percent,
                `seen_samples`, `unseen_samples`, and the `curve` of (unseen, seen) accuracy. An
                undefined figure is None.
        """
        if not self._parts:
            raise DhdError("There are no samples yet. Call update() before compute().")
        return compute_metrics(Outcomes.joined(self._parts), self._world.shape[1], protocol)

    def reset(self) -> None:
        """Forget all samples."""
        self._parts = []


def _tensor(values: Any, name: str) -> Tensor:
    if isinstance(values, Tensor):
        return values.detach()
    try:
        return torch.from_numpy(np.require(values, requirements=["C", "W"]))
    except (TypeError, ValueError) as error:
        raise DhdError(
            f"{name} must be an array of numbers or booleans. Give words by their indexes, "
            "and pairs as a (conditions, objects) mask."
        ) from error


def _mask(values: Any, name: str) -> Tensor:
    mask = _tensor(values, name).cpu()
    if mask.ndim != 2 or not mask.numel() or not ((mask == 0) | (mask == 1)).all():
        raise DhdError(f"{name} must be a boolean array of shape (conditions, objects).")
    return mask.bool().clone()


def _labels(values: Any, name: str, batch: int, count: int) -> Tensor:
    labels = _tensor(values, name).cpu()
    if labels.shape != (batch,) or labels.is_floating_point():
        raise DhdError(f"{name} must hold {batch} integers, one for each row of scores.")
    labels = labels.long()
    if labels.min() < 0 or labels.max() >= count:
        raise DhdError(f"{name} must hold indexes from 0 to {count - 1}.")
    return labels
