"""Votes of the training clips that are far nearer to a clip than the rest are.

Another photo of the same product, or another take of the same scene, says more than any smooth
classifier can. Shapes: B clips, D features, N training clips kept, C conditions, O objects.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dhd.heads.plus.summary import whitening_of

_VOTERS = 16
_SHARPNESS, _MARGIN = 2.0, 1.0  # in standard deviations of a clip's cosines with all N
_WHITENING_FLOOR = 0.05  # in mean variances: it is the faint directions that tell near from same
_COSINES_AT_ONCE = 1 << 22


class Neighbours(nn.Module):
    """(B, D) -> (B, C) and (B, O) logits, which are near 0 where no training clip stands out."""

    whitening: Tensor
    clips: Tensor
    labels: Tensor

    def __init__(self, size: int, dim: int, conditions: int, objects: int) -> None:
        super().__init__()
        self._words = conditions, objects
        self.register_buffer("whitening", torch.eye(dim))
        self.register_buffer("clips", torch.zeros(size, dim, dtype=torch.half))
        self.register_buffer("labels", torch.zeros(2, size, dtype=torch.long))

    def fit(self, clips: Tensor, labels: Tensor) -> None:
        """Keep N of the centred `clips`, with their columns of the two rows of `labels`."""
        kept = torch.randperm(len(clips))[: len(self.clips)]
        clips = clips[kept].float()
        self.whitening.copy_(whitening_of(clips, _WHITENING_FLOOR))
        self.clips.copy_(normalize(clips @ self.whitening, dim=1))
        self.labels.copy_(labels[:, kept])

    def forward(self, clips: Tensor) -> list[Tensor]:
        known, votes, voters = self.clips.float().T, [], []
        queries = normalize(clips @ self.whitening, dim=1)
        for part in queries.split(_COSINES_AT_ONCE // len(self.clips)):
            cosines = part @ known
            best, places = cosines.topk(min(_VOTERS, len(self.clips)))
            lead = (best - best[:, -1:]) / cosines.std(1, keepdim=True).clamp_min(1e-6)
            votes.append((_SHARPNESS * (lead - _MARGIN)).clamp_max(80).exp())
            voters.append(places)
        vote, logits = torch.cat(votes), []
        for labels, count in zip(self.labels[:, torch.cat(voters)], self._words, strict=True):
            # Summed here, since scatter_add has no fixed order on a GPU.
            totals = ((labels[:, :, None] == labels[:, None]) * vote[:, None]).sum(2)
            by_word = vote.new_zeros(len(vote), count).scatter_(1, labels, totals)
            logits.append(by_word.log1p() / _SHARPNESS)
        return logits
