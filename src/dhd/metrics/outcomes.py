"""Per-sample statistics from which every metric follows at every bias."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor


class Best(NamedTuple):
    """Each sample's best pairs of one group, best first; -inf where the group ran out."""

    scores: Tensor
    """(B, k)"""
    pairs: Tensor
    """(B, k) `condition * objects + object`, or -1."""


@dataclass(frozen=True, eq=False)
class Outcomes:
    """One entry a sample. Pairs are numbered `condition * objects + object`."""

    true_pair: NDArray[np.int64]
    is_seen: NDArray[np.bool_]
    threshold: NDArray[np.float64]
    """A seen sample is right at biases below this, an unseen one at biases above it."""
    gap: NDArray[np.float64]
    """The k-th best seen score minus the true score: where the standard sweep samples."""
    best_seen: NDArray[np.int64]
    best_unseen: NDArray[np.int64]
    seen_lead: NDArray[np.float64]
    """The best seen score minus the best unseen score."""

    def __len__(self) -> int:
        return len(self.true_pair)

    def __getitem__(self, samples: NDArray[Any]) -> "Outcomes":
        return Outcomes(*(getattr(self, field.name)[samples] for field in fields(self)))

    @classmethod
    def joined(cls, parts: Sequence["Outcomes"]) -> "Outcomes":
        return cls(*(np.concatenate([getattr(p, f.name) for p in parts]) for f in fields(cls)))

    def right(self, bias: float) -> NDArray[np.bool_]:
        """Whether the true pair is in the top k, with `bias` added to unseen pairs."""
        return np.where(self.is_seen, bias < self.threshold, bias > self.threshold)

    def predicted(self, bias: float) -> NDArray[np.int64]:
        """The best pair, with `bias` added to unseen pairs."""
        return np.where(bias > self.seen_lead, self.best_unseen, self.best_seen)

    def primitives_right(self, objects: int) -> NDArray[np.bool_]:
        """(2, samples) whether the best pair, with no bias, has the true condition and object."""
        best = self.predicted(0.0)
        return (best >= 0) & np.equal(np.divmod(best, objects), np.divmod(self.true_pair, objects))


def reduce_to_outcomes(
    true_pair: Tensor, true_score: Tensor, is_seen: Tensor, seen: Best, unseen: Best
) -> Outcomes:
    """`seen` and `unseen` hold k + 1 pairs each, so that k remain without the true pair."""
    k = seen.scores.shape[1] - 1
    # On the CPU, since MPS has no float64. These are only a few numbers a sample.
    true_pair, true_score, is_seen = true_pair.cpu(), true_score.cpu().double(), is_seen.cpu()
    seen, unseen = (Best(best.scores.cpu().double(), best.pairs.cpu()) for best in (seen, unseen))
    in_seen = is_seen[:, None]
    own_scores = torch.where(in_seen, seen.scores, unseen.scores)
    own_pairs = torch.where(in_seen, seen.pairs, unseen.pairs)
    # No bias reorders a group. A tie counts against the sample: constant scores earn nothing.
    ahead = ((own_scores >= true_score[:, None]) & (own_pairs != true_pair[:, None])).sum(1)
    rivals = torch.where(in_seen, unseen.scores, seen.scores)
    rival = rivals.gather(1, (k - 1 - ahead).clamp_min(0)[:, None])[:, 0]
    lead = torch.where((ahead < k) & true_score.isfinite(), true_score - rival, -torch.inf)
    columns = (
        true_pair,
        is_seen,
        torch.where(is_seen, lead, -lead),
        seen.scores[:, k - 1] - true_score,
        seen.pairs[:, 0],
        unseen.pairs[:, 0],
        seen.scores[:, 0] - unseen.scores[:, 0],
    )
    return Outcomes(*(column.numpy().copy() for column in columns))
