"""Signs that a score matrix is not what its maker meant, where its shape cannot tell."""

from collections.abc import Iterator

import numpy as np

from dhd.evaluate.scored_split import ScoredSplit
from dhd.metrics.bias_sweep import GAP_MARGIN, LARGE_BIAS

_FEWEST_SAMPLES = 30


def score_warnings(scored: ScoredSplit) -> Iterator[str]:
    """Each is the rest of a sentence about the file."""
    outcomes, objects = scored.outcomes, scored.world.shape[1]
    first = next(scored.batches())
    assert not isinstance(first, tuple)
    gaps = np.abs(outcomes.gap[~outcomes.is_seen & np.isfinite(outcomes.gap)])
    if first.min() >= 0 and first.max() <= 1:
        yield (
            "seems to hold probabilities. A bias that is added to those gives another HM and AUC "
            "than for logits. To evaluate it as runs are, save their logarithms."
        )
    elif len(gaps) and not 10 * GAP_MARGIN < (gap := np.median(gaps)) < LARGE_BIAS / 10:
        yield (
            f"has scores that lie about {gap:.2g} apart, and the standard sweep assumes about 1. "
            "Rescale them, or use --protocol exact."
        )
    true, predicted = (np.divmod(p, objects) for p in (outcomes.true_pair, outcomes.predicted(0)))
    sides = zip(("conditions", "objects"), true, predicted, strict=True)
    blind = []
    for (kind, ours, theirs), right in zip(sides, outcomes.primitives_right(objects), strict=True):
        shares = np.bincount(ours, minlength=theirs.max() + 1) / len(ours)
        chance = shares[theirs].mean()  # of these answers, in any order
        is_telling = len(ours) >= _FEWEST_SAMPLES and shares.max() < 1
        if is_telling and right.mean() - chance <= 2 * np.sqrt(chance * (1 - chance) / len(ours)):
            blind.append(kind)
    if blind:
        yield (
            f"tells {' and '.join(blind)} no better than chance. If the model does, check --split, "
            "the order of the samples and of the words, that conditions come before objects, and "
            "that a higher score is better."
        )
