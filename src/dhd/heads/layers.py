"""Building blocks that several heads share."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from dhd.heads.base import Task, Words


class Standardize(nn.Module):
    """Zero mean and unit variance for each input feature, by training statistics."""

    mean: Tensor
    scale: Tensor

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(dim))
        self.register_buffer("scale", torch.ones(dim))

    def calibrate(self, features: Tensor) -> None:
        deviation, mean = torch.std_mean(features.flatten(0, 1), dim=0, correction=0)
        self.mean.copy_(mean)
        # The floor keeps a feature that is silent in training from exploding later.
        self.scale.copy_(1 / deviation.clamp_min(0.01 * deviation.mean() + 1e-8))

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.mean) * self.scale


class TextScaler(nn.Module):
    """Centres text embeddings on the training vocabulary, at unit variance per component.

    Prompts share most of their embedding; centring leaves what tells the words apart.
    """

    mean: Tensor
    scale: Tensor

    def __init__(self, trained: Tensor) -> None:
        super().__init__()
        mean = trained.mean(0) if len(trained) > 1 else torch.zeros_like(trained[0])
        self.register_buffer("mean", mean)
        self.register_buffer("scale", (trained - mean).square().mean().clamp_min(1e-12).rsqrt())

    def forward(self, embeddings: Tensor) -> Tensor:
        return (embeddings - self.mean) * self.scale


class WordTable(nn.Module):
    """A trainable vector for each word. A new word gets a mean of those with a similar text."""

    directions: Tensor
    _SHARPNESS = 10.0

    def __init__(self, trained: Tensor, initial: Tensor) -> None:
        super().__init__()
        self.vectors = nn.Parameter(initial.clone())
        self.scaler = TextScaler(trained)
        directions = functional.normalize(self.scaler(trained), dim=1)
        self.register_buffer("directions", directions, persistent=False)

    def forward(self, words: Words) -> Tensor:
        if self.training:  # always on the training vocabulary
            return self.vectors
        return self.look_up(words, self.vectors)

    def look_up(self, words: Words, vectors: Tensor) -> Tensor:
        """(N, n) a row for each of `words`, from (trained words, n) `vectors`."""
        table = vectors[words.trained_ids]
        for new in (words.trained_ids < 0).nonzero()[:, 0].split(4096):
            directions = functional.normalize(self.scaler(words.embeddings[new]), dim=1)
            blend = (self._SHARPNESS * directions @ self.directions.T).softmax(1)
            table[new] = (blend @ vectors).to(table.dtype)
        return table


class TunedWords(nn.Module):
    """Scaled text embeddings plus a trainable offset for each word: `Words` -> (N, E)."""

    def __init__(self, trained: Tensor) -> None:
        super().__init__()
        self.offsets = WordTable(trained, torch.zeros_like(trained))

    def forward(self, words: Words) -> Tensor:
        return self.offsets.scaler(words.embeddings) + self.offsets(words)


def word_encoders(task: Task, width: int, *, bias: bool = True) -> list[nn.Sequential]:
    """For the conditions and for the objects: `Words` -> (N, width)."""
    return [
        nn.Sequential(TunedWords(text), nn.Linear(task.text_dim, width, bias=bias))
        for text in (task.condition_embeddings, task.object_embeddings)
    ]


def mlp(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    return nn.Sequential(
        nn.Linear(inputs, hidden), nn.ReLU(), Dropout(dropout), nn.Linear(hidden, outputs)
    )


def normed_mlp(inputs: int, hidden: int, outputs: int, dropout: float) -> nn.Sequential:
    """`mlp`, with a layer norm before the activation."""
    first, *rest = mlp(inputs, hidden, outputs, dropout)
    return nn.Sequential(first, nn.LayerNorm(hidden), *rest)


class Dropout(nn.Module):
    """nn.Dropout, whose Bernoulli sampler is several times slower on the CPU than `rand`."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def mask(self, like: Tensor) -> Tensor:
        return torch.rand_like(like, dtype=torch.float32).ge_(self.rate).div_(1 - self.rate)

    def forward(self, x: Tensor) -> Tensor:
        if not self.training or not self.rate:
            return x
        return functional.dropout(x, self.rate) if x.is_cuda else x * self.mask(x).to(x.dtype)


class ClipDropout(Dropout):
    """Drops the same features from every frame: a mask per frame would look like motion."""

    def forward(self, x: Tensor) -> Tensor:
        return x * self.mask(x[:, :1]) if self.training and self.rate else x


def time_slope(features: Tensor) -> Tensor:
    """(B, T, D) -> (B, D) each feature's trend over the clip."""
    ramp = torch.linspace(-1, 1, features.shape[1], device=features.device)
    return (ramp / ramp.norm()) @ features


def mean_and_slope(features: Tensor) -> Tensor:
    """(B, T, D) -> (B, 2 D), or (B, D) for images."""
    if features.shape[1] == 1:
        return features[:, 0]
    return torch.cat([features.mean(1), time_slope(features)], 1)


class MeanAndSlope(nn.Module):
    """How a model of images reads a clip: each standardised feature's mean and slope."""

    def __init__(self, task: Task, dropout: float) -> None:
        super().__init__()
        self.standardize = Standardize(task.dim)
        self.dropout = ClipDropout(dropout)
        self.size = task.dim * min(task.frames, 2)

    def calibrate(self, features: Tensor) -> None:
        self.standardize.calibrate(features.flatten(1, -2))

    def forward(self, features: Tensor) -> Tensor:
        """(B, T, D) frames -> (B, size), or (B, T, L, D) cells -> (B, L, size)."""
        # Both summaries are linear, so scaling and dropout can wait until the frames are gone.
        parts = mean_and_slope((features - self.standardize.mean).flatten(2))
        kept = self.dropout(parts.unflatten(1, (-1, features.shape[-1])) * self.standardize.scale)
        return kept.view(len(kept), -1, *features.shape[2:]).movedim(1, -2).flatten(-2)


def cosines(vectors: Tensor, keys: Tensor) -> Tensor:
    """(B, n) and (N, n) -> (B, N)"""
    return functional.normalize(vectors, dim=1) @ functional.normalize(keys, dim=1).T


def log_probabilities(logits: Tensor, base: int) -> Tensor:
    """Log-softmax of (..., N) over the first `base` words. Each later word is added alone."""
    if base == logits.shape[-1]:
        return logits.log_softmax(-1)
    shifted = logits - logits[..., :base].logsumexp(-1, keepdim=True)
    return torch.cat([shifted[..., :base], functional.logsigmoid(shifted[..., base:])], -1)


def with_normalizer(query: Tensor, logits: Tensor, base: int) -> Tensor:
    """(B, n) -> (B, n + 1): append -log Z, so that a product with `[key, 1]` is `log p`."""
    return torch.cat([query, -logits[:, :base].logsumexp(1, keepdim=True)], 1)


def key_vectors(
    condition_keys: Tensor, object_keys: Tensor, condition: Tensor | None, object: Tensor | None
) -> Tensor:
    """(P, 2 n + 2) `[condition key, 1, object key, 1]`, with zeros for a side that is None."""
    count = max(len(ids) for ids in (condition, object) if ids is not None)
    sides = [
        keys.new_zeros(count, keys.shape[1] + 1)
        if ids is None
        else functional.pad(keys[ids], (0, 1), value=1)
        for keys, ids in ((condition_keys, condition), (object_keys, object))
    ]
    return torch.cat(sides, 1)


class SeenPairs(nn.Module):
    """The training pairs as a list, for a cross-entropy over them."""

    condition: Tensor
    object: Tensor
    position: Tensor

    def __init__(self, seen: Tensor) -> None:
        super().__init__()
        condition, object = seen.nonzero().T.contiguous()
        self.register_buffer("condition", condition, persistent=False)
        self.register_buffer("object", object, persistent=False)
        position = seen.flatten().cumsum(0).view(seen.shape) - 1
        self.register_buffer("position", position, persistent=False)

    def cross_entropy(self, logits: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        """The mean loss of (B, seen pairs) logits, for (B,) labels."""
        return functional.cross_entropy(logits, self.position[condition, object])

    def additive_entropy(
        self, by_condition: Tensor, by_object: Tensor, condition: Tensor, object: Tensor
    ) -> Tensor:
        """The same, where a pair's logit is the sum of its words' in (C, B) and (O, B)."""
        logits = select_rows(by_condition, self.condition) + select_rows(by_object, self.object)
        return self.cross_entropy(logits.T, condition, object)


def select_rows(table: Tensor, ids: Tensor) -> Tensor:
    """`table[ids]`, with a gradient that sums in a fixed order on every device."""
    return functional.embedding(ids, table.flatten(1)).unflatten(-1, table.shape[1:])
