"""C2C (Li et al., 2024), the plain variant: `p(v) p(o | v) + p(o) p(v | o)`, from cosines."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, pad

from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task
from dhd.heads.built_in import BuiltInHead
from dhd.heads.layers import (
    ClipDropout,
    Dropout,
    SeenPairs,
    Standardize,
    key_vectors,
    mlp,
    select_rows,
    word_encoders,
)
from dhd.heads.temporal import CausalConvolution


@dataclass(frozen=True, eq=False)
class Branch:
    """The word vectors of one branch: N words decoded first, then M words given those."""

    first: Tensor
    """(N, n) unit word vectors."""
    given: Tensor
    """(N, n) each first word's share of the linear map of `[feature, word]`."""
    second: Tensor
    """(M, n) unit word vectors."""

    @cached_property
    def given_products(self) -> Tensor:
        """(N, M)"""
        return self.given @ self.second.T


Branches = tuple[Branch, Branch]
"""Verb first, and object first."""


class Terms(NamedTuple):
    """A branch's score is `offset[b, i] + gain[b, i] * (product[b, j] + given_products[i, j])`.

    That is `p(i) p(j | i)`, for first word i and second word j. `product` is (B, M), and the
    others are (B, N).
    """

    cosine: Tensor
    offset: Tensor
    gain: Tensor
    product: Tensor

    @classmethod
    def of(cls, words: Branch, first_feature: Tensor, second_feature: Tensor) -> "Terms":
        cosine = normalize(first_feature, dim=1) @ words.first.T
        squares = second_feature.square().sum(1, keepdim=True) + words.given.square().sum(1)
        squares = squares + 2 * second_feature @ words.given.T  # |feature + given|^2
        half_p = (cosine + 1) / 4  # p = (cos + 1) / 2, for both steps
        gain = half_p * squares.clamp_min(1e-12).rsqrt()
        return cls(cosine, half_p, gain, second_feature @ words.second.T)

    def grid(self, words: Branch) -> Tensor:
        """(B, N, M)"""
        products = self.product[:, None] + words.given_products
        return products.mul_(self.gain[:, :, None]).add_(self.offset[:, :, None])

    def pairs(self, words: Branch, first: Tensor, second: Tensor) -> Tensor:
        """(B, P) for two (P,) index tensors."""
        given = select_rows(words.given, first) * select_rows(words.second, second)
        products = select_rows(self.product.T, second) + given.sum(1, keepdim=True)
        return (select_rows(self.offset.T, first) + select_rows(self.gain.T, first) * products).T


class VerbEncoder(nn.Module):
    """(B, T, D) -> (B, n): a temporal convolution of the frames' change, plus a map of their mean.

    Frozen features change little within a clip, so a convolution of the frames themselves would
    see mostly appearance.
    """

    def __init__(self, task: Task, options: "C2C.Options") -> None:
        super().__init__()
        width, kernel, dropout = options.width, options.kernel, options.dropout
        self.motion_gain = options.motion_gain
        self.still = nn.Linear(task.dim, width)
        self.convolution = (
            CausalConvolution(task.dim, width, kernel, task.frames) if task.frames > 1 else None
        )
        self.activation = nn.Sequential(nn.LayerNorm(width), nn.ReLU())
        self.out = nn.Sequential(Dropout(dropout), nn.Linear(width, width))

    def forward(self, frames: Tensor) -> Tensor:
        pooled = frames.mean(1)
        hidden = self.still(pooled)[None]
        if self.convolution is not None:
            change = frames.transpose(0, 1) - pooled
            hidden = hidden + self.convolution(change * self.motion_gain)
        return self.out(self.activation(hidden).mean(0))


class C2C(BuiltInHead):
    """A verb-first and an object-first branch, whose pair probabilities are added."""

    @dataclass(frozen=True)
    class Options:
        width: int = setting(256, least=1, most=8192)
        kernel: int = setting(8, least=1, most=1024)
        motion_gain: float = setting(8.0, least=0)
        dropout: float = setting(0.3, least=0, below=1)
        input_dropout: float = setting(0.4, least=0, below=1)
        scale: float = setting(20.0, above=0)
        primitive_weight: float = setting(1.0, least=0)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n = options.width
        self.standardize = Standardize(task.dim)
        self.input_dropout = ClipDropout(options.input_dropout)
        self.verb, self.second_verb = (VerbEncoder(task, options) for _ in range(2))
        self.object, self.second_object = (mlp(task.dim, n, n, options.dropout) for _ in range(2))
        self.verb_words, self.object_words = word_encoders(task, n)
        # The feature's half of each linear map is the last layer of its encoder.
        self.verb_hint, self.object_hint = (nn.Linear(n, n, bias=False) for _ in range(2))
        self.seen_pairs = SeenPairs(task.seen)

    def encode_words(self, lexicon: Lexicon) -> Branches:
        verbs, objects = self.verb_words(lexicon.conditions), self.object_words(lexicon.objects)
        unit_verbs, unit_objects = normalize(verbs, dim=1), normalize(objects, dim=1)
        return (
            Branch(unit_verbs, self.verb_hint(verbs), unit_objects),
            Branch(unit_objects, self.object_hint(objects), unit_verbs),
        )

    def scores(self, features: Tensor, words: Branches) -> Tensor:
        verb_first, object_first = self._terms(features, words)
        both = verb_first.grid(words[0]).add_(object_first.grid(words[1]).mT)
        return both.mul_(self.options.scale)

    def pair_scores(
        self, features: Tensor, words: Branches, condition: Tensor, object: Tensor
    ) -> Tensor:
        return self._pairs(self._terms(features, words), words, condition, object)

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        words, seen, scale = self.encode_words(self.lexicon), self.seen_pairs, self.options.scale
        terms = self._terms(features, words)
        logits = self._pairs(terms, words, seen.condition, seen.object)
        primitives = cross_entropy(scale / 2 * terms[0].cosine, condition)
        primitives = primitives + cross_entropy(scale / 2 * terms[1].cosine, object)
        pairs = seen.cross_entropy(logits, condition, object)
        return pairs + self.options.primitive_weight * primitives

    def clip_vectors(self, features: Tensor, words: Branches) -> Tensor:
        """(B, 2 n + 2) whose product with `query_vectors` sums the first steps' cosines."""
        frames = self.standardize(features)
        sides = (self.verb(frames), self.object(frames.mean(1)))
        return torch.cat([pad(normalize(side, dim=1), (0, 1)) for side in sides], 1)

    def query_vectors(
        self, words: Branches, condition: Tensor | None, object: Tensor | None
    ) -> Tensor:
        return key_vectors(words[0].first, words[1].first, condition, object)

    def _terms(self, features: Tensor, words: Branches) -> tuple[Terms, Terms]:
        frames = self.input_dropout(self.standardize(features))
        pooled = frames.mean(1)
        return (
            Terms.of(words[0], self.verb(frames), self.second_object(pooled)),
            Terms.of(words[1], self.object(pooled), self.second_verb(frames)),
        )

    def _pairs(
        self, terms: tuple[Terms, Terms], words: Branches, condition: Tensor, object: Tensor
    ) -> Tensor:
        verb_first = terms[0].pairs(words[0], condition, object)
        return self.options.scale * (verb_first + terms[1].pairs(words[1], object, condition))
