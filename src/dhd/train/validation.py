"""What the val split decides once the weights are kept: the head's mix, the prior and the bias."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from dhd.base.progress import log
from dhd.heads.base import Head
from dhd.heads.pair_prior import learn_prior
from dhd.metrics.bias_sweep import best_bias, compute_metrics
from dhd.metrics.world import World, compute_outcomes
from dhd.runs.config import Training
from dhd.train.loader import BatchLoader

_SAMPLES_FOR_A_FEW_WEIGHTS = 4096
_PRIOR_WEIGHTS = (0.0, 0.25, 0.5, 0.75, 1.0, 1.5, 2.0, 3.0)
_MOST_PAIRS_FOR_PRIOR, _MOST_WORDS_FOR_PRIOR = 5_000_000, 10_000


@torch.no_grad()
def calibrate_on_validation(
    head: Head, loader: BatchLoader, training: Training
) -> tuple[dict[str, Any], Tensor | None]:
    """The run's result (validation's metrics and best bias in each world), and its prior."""
    result: dict[str, Any] = {"bias": {"closed": 0.0, "open": 0.0}, "validation": None}
    if not len(loader.data.val):
        return result, None
    listed, prior = torch.from_numpy(loader.data.masks["val"]).to(head.seen.device), None
    head.eval().fit_to_validation(*loader.validation(_SAMPLES_FOR_A_FEW_WEIGHTS), listed)
    if training.pair_prior:
        result["prior_weight"], prior = _choose_prior(head, loader)
    result["validation"] = {}
    worlds = {"closed": World(head.seen, listed), "open": World(head.seen, None, prior=prior)}
    for name, world in worlds.items():
        (outcomes,) = compute_outcomes(head, head.lexicon, [world], *loader.validation())
        result["bias"][name] = best_bias(outcomes)
        result["validation"][name] = compute_metrics(outcomes, world.shape[1], "standard").to_json()
    return result, prior


def _choose_prior(head: Head, loader: BatchLoader) -> tuple[float, Tensor | None]:
    """The weight with the best open-world AUC, and the prior times that."""
    seen = head.seen
    if seen.numel() > _MOST_PAIRS_FOR_PRIOR or max(seen.shape) > _MOST_WORDS_FOR_PRIOR:
        log.info("The vocabulary is too large for a prior over pairs.")
        return 0.0, None
    counts = torch.from_numpy(loader.data.train.pairs).bincount(minlength=seen.numel())
    prior = learn_prior(counts.view_as(seen).maximum(seen.cpu()), head.lexicon).to(seen.device)
    worlds = [World(seen, None, prior=weight * prior) for weight in _PRIOR_WEIGHTS]
    batches, pairs = loader.validation(_SAMPLES_FOR_A_FEW_WEIGHTS)
    outcomes = compute_outcomes(head, head.lexicon, worlds, batches, pairs)
    areas = np.array([compute_metrics(o, seen.shape[1], "exact").auc or 0.0 for o in outcomes])
    # Val has few unseen pairs, so a weight is also judged by its neighbours.
    smooth = np.convolve(np.pad(areas, 1, "edge"), [1, 2, 1], "valid")
    best = int(np.where(areas > areas[0], smooth, -1).argmax())
    weight = _PRIOR_WEIGHTS[best]
    log.info("The prior over pairs gets the weight %g.", weight)
    return weight, worlds[best].unseen.prior if weight else None
