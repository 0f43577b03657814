"""A clip's look as `mean[condition] + mean[object] + Gaussian noise`, fitted in closed form.

A mean needs few clips, and what one word explains is no evidence for the other.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize

_TEXT_SHARE = 0.5  # of a mean's prior variance, which ties words with a similar text
_PAIR_VARIANCE, _CLIP_VARIANCE = 0.3, 5.0  # relative to that of a word's mean
_SHRINKAGE = 0.15  # of the noise's covariance, in mean variances
_TEMPERATURE = 5.0  # the noise is not Gaussian, so the likelihood is too sure
_UNSEEN_PENALTY = 0.6
_REACH = 15.0  # of the pairs' terms, which keeps their exponentials within float32


class Prototypes(nn.Module):
    """(B, D) -> (B, C) and (B, O) log-likelihoods of each word, summed over its partners."""

    weight: Tensor
    bias: Tensor
    affinity: Tensor

    def __init__(self, dim: int, conditions: int, objects: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(conditions + objects, dim))
        self.register_buffer("bias", torch.zeros(conditions + objects))
        self.register_buffer("affinity", torch.ones(conditions, objects))

    def fit(
        self, clips: Tensor, labels: tuple[Tensor, Tensor], texts: tuple[Tensor, Tensor]
    ) -> None:
        """From (N, D) clips, their (N,) conditions and objects, and the words' embeddings."""
        conditions, objects = self.affinity.shape
        pairs, pair_of, counts = (labels[0] * objects + labels[1]).unique(
            return_inverse=True, return_counts=True
        )
        sums = self.weight.new_zeros(len(pairs), clips.shape[1])
        moments = torch.zeros(clips.shape[1], clips.shape[1], dtype=torch.float64)
        for part, ids in zip(clips.split(4096), pair_of.split(4096), strict=True):
            sums.index_put_((ids,), part.float(), accumulate=True)
            moments += (part.float().T @ part.float()).cpu().double()
        # The rest is small, and needs float64, which MPS lacks.
        pairs, counts, sums = pairs.cpu(), counts.cpu(), sums.cpu().double()
        words = (pairs // objects, conditions + pairs % objects)
        pair_means = sums / counts[:, None]
        means = _word_means(pair_means, counts, words, texts)
        noise = _covariance(
            moments - sums.T @ pair_means, len(clips) - len(pairs), moments.trace() / len(clips)
        )

        # -|x - a - b|^2 / 2 = (x.a - |a|^2 / 2) + (x.b - |b|^2 / 2) - a.b + a constant
        weight = torch.linalg.solve(noise, means.T).T
        overlap = weight[:conditions] @ means[conditions:].T
        temperature = max(_TEMPERATURE, float(overlap.abs().max()) / _REACH)
        penalty = torch.full_like(overlap, _UNSEEN_PENALTY).flatten().index_fill_(0, pairs, 0)
        self.weight.copy_(weight / temperature)
        self.bias.copy_(-(weight * means).sum(1) / 2 / temperature)
        self.affinity.copy_((-overlap / temperature - penalty.view_as(overlap)).exp())

    def forward(self, clips: Tensor) -> tuple[Tensor, Tensor]:
        a, b = torch.addmm(self.bias, clips, self.weight.T).split(list(self.affinity.shape), 1)
        a, b = a - a.amax(1, keepdim=True), b - b.amax(1, keepdim=True)
        by_condition, by_object = (x.clamp_min(-4 * _REACH).exp() for x in (a, b))
        a, b = a + (by_object @ self.affinity.T).log(), b + (by_condition @ self.affinity).log()
        return a - a.mean(1, keepdim=True), b - b.mean(1, keepdim=True)


def _word_means(
    pair_means: Tensor, counts: Tensor, words: tuple[Tensor, Tensor], texts: tuple[Tensor, Tensor]
) -> Tensor:
    """(C + O, D) the posterior means of the words, given the pairs' means."""
    directions = (normalize(text - text.mean(0), dim=1).cpu().double() for text in texts)
    alike = torch.block_diag(*(d @ d.T for d in directions))
    identity = torch.eye(len(alike), dtype=alike.dtype)
    prior = identity.lerp(alike, _TEXT_SHARE)
    precision = 1 / (_PAIR_VARIANCE + _CLIP_VARIANCE / counts.double())
    together = torch.zeros_like(prior)
    evidence = pair_means.new_zeros(len(prior), pair_means.shape[1])
    for word in words:
        evidence.index_add_(0, word, precision[:, None] * pair_means)
        for other in words:
            together.index_put_((word, other), precision, accumulate=True)
    return torch.linalg.solve(identity + prior @ together, prior @ evidence)


def _covariance(scatter: Tensor, freedom: int, total_variance: Tensor) -> Tensor:
    """(D, D) from the scatter within pairs. The fewer clips, the nearer it stays to a sphere."""
    dim = len(scatter)
    sphere = torch.eye(dim, dtype=scatter.dtype) / dim
    guessed = dim / 4  # as if so many clips had shown all variance to be noise
    covariance = (scatter + guessed * total_variance.clamp_min(1e-6) * sphere) / (freedom + guessed)
    return covariance + _SHRINKAGE * covariance.trace() * sphere
