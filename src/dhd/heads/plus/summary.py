"""A clip as three vectors: each feature's mean, slope and standard deviation over time."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

from dhd.heads.base import Task
from dhd.heads.layers import time_slope

_VIDEO_WEIGHTS = (0.5, 0.5**0.5, 0.5)  # mean, slope, deviation; their squares sum to 1
_WHITENING_FLOOR = 5.0  # in mean variances: only the strongest directions are turned down


class ClipSummary(nn.Module):
    """Centred statistics over time, and the unit vectors that dhd-plus classifies."""

    is_rectified: Tensor
    centres: Tensor
    whitening: Tensor
    weights: Tensor

    def __init__(self, task: Task) -> None:
        super().__init__()
        weights = torch.tensor(_VIDEO_WEIGHTS if task.frames > 1 else (1.0,))
        self.register_buffer("weights", weights[:, None])
        self.register_buffer("is_rectified", torch.tensor(False))
        self.register_buffer("centres", torch.zeros(len(weights), task.dim))
        self.register_buffer("whitening", torch.eye(task.dim))
        self.sizes = (len(weights) * task.dim, task.dim)
        """The lengths of the two vectors that `views` gives."""

    def calibrate(self, features: Tensor) -> None:
        self.is_rectified.copy_(features.amin() >= 0)
        self.centres.zero_()
        parts = self(features)
        self.centres.copy_(parts.mean(0))
        self.centres[1:2] = 0  # so that a clip played backwards has the opposite slope
        means = parts[:, 0] - self.centres[0]
        self.whitening.copy_(whitening_of(means, _WHITENING_FLOOR))

    def forward(self, features: Tensor) -> Tensor:
        """(B, T, D) -> (B, 3, D) mean, slope and deviation, or (B, 1, D) for images."""
        parts = [compressed(features.mean(1), self.is_rectified)]
        if len(self.weights) > 1:
            frames = compressed(features, self.is_rectified)
            moves = frames - frames[:, :1]  # exactly zero for a still, whatever the rounding
            deviation = (moves - moves.mean(1, keepdim=True)).square().mean(1).sqrt()
            parts += [time_slope(moves).float(), deviation]
        return torch.stack(parts, 1) - self.centres

    def views(self, parts: Tensor, *, whitened: bool) -> tuple[Tensor, Tensor]:
        """(B, 3, D) -> (B, 3 D) for the condition and (B, D) for the object.

        Both have length 1, except the first for a still among videos.
        """
        unit = normalize(parts @ self.whitening if whitened else parts, dim=2)
        return (unit * self.weights).flatten(1), unit[:, 0]


def whitening_of(centred: Tensor, floor: float) -> Tensor:
    """(N, D) -> (D, D). `floor`, in mean variances, is added to each direction's variance."""
    variances, directions = torch.linalg.eigh((centred.T @ centred).cpu())  # MPS has no eigh
    relative = variances / variances.mean().clamp_min(1e-12)
    return directions * (relative + floor).rsqrt()


def compressed(features: Tensor, is_rectified: Tensor) -> Tensor:
    """Features from a ReLU, as a ResNet's are, have long tails. A square root evens them."""
    return torch.where(is_rectified, features.clamp_min(0).sqrt(), features)
