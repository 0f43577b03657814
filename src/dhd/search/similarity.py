"""How alike two clips are to a trained head."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dhd.heads.layers import mean_and_slope
from dhd.search.words.trained import TrainedWords

_DIM = 256


@dataclass(frozen=True, eq=False)
class Similarity:
    """Embeds clips so that an inner product is the correlation of their word scores.

    A plain cosine of `clip_vectors` would mostly measure the normalisers that heads append. For a
    head without them, it is the cosine of each feature's mean and slope.
    """

    trained: TrainedWords
    mapping: Tensor | None
    """(V, d)"""

    @classmethod
    def of(cls, trained: TrainedWords) -> "Similarity":
        if not trained.has_vectors:
            return cls(trained, None)
        words = torch.cat([side - side.mean(0) for side in trained.vocab.word_vectors()])
        if len(words) <= min(_DIM, words.shape[1]):
            return cls(trained, words.T.contiguous())
        moments = (words.T @ words).cpu().double()  # in this order: MPS has no float64
        variances, directions = torch.linalg.eigh(moments)
        kept = (directions * variances.clamp_min(0).sqrt())[:, -_DIM:]
        return cls(trained, kept.float().contiguous().to(trained.run.device))

    def embed(self, features: Tensor, vectors: Tensor | None = None) -> Tensor:
        """(B, d). `vectors` saves computing `clip_vectors` again."""
        if self.mapping is None:
            return normalize(mean_and_slope(features), dim=1)
        vectors = self.trained.clip_vectors(features) if vectors is None else vectors
        return normalize(vectors @ self.mapping, dim=1)
