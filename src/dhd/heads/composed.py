"""Pair embeddings that are composed from two words' vectors, and heads that score by them."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dhd.heads.base import GRID_ELEMENTS
from dhd.heads.built_in import BuiltInHead
from dhd.heads.layers import select_rows

_MOST_KEPT_ELEMENTS = 1 << 28  # 1 GB: a million pairs of width 256


@dataclass(eq=False)
class ComposedPairs:
    """Every pair's unit embedding, held as its (C, n) and (O, n) summands."""

    conditions: Tensor
    objects: Tensor
    base: tuple[int, int]

    def embeddings(self, condition: Tensor | None, object: Tensor | None) -> Tensor:
        """(P, n) unit vectors. A side that is None takes the mean of its words."""
        a, b = map(_rows_or_mean, (self.conditions, self.objects), (condition, object), self.base)
        return normalize(self._compose(a, b), dim=1)

    def _compose(self, a: Tensor, b: Tensor) -> Tensor:
        return a + b

    def products(self, clips: Tensor) -> Tensor:
        """(B, C, O) products of (B, n) vectors with every embedding, without forming those."""
        by_condition, by_object = clips @ self.conditions.T, clips @ self.objects.T
        return (by_condition[:, :, None] + by_object[:, None]).mul_(self._inverse_lengths)

    @cached_property
    def _inverse_lengths(self) -> Tensor:
        a, b = self.conditions, self.objects
        squares = torch.addmm(a.square().sum(1)[:, None] + b.square().sum(1), a, b.T, alpha=2)
        return squares.clamp_min_(1e-12).rsqrt_()


def _rows_or_mean(table: Tensor, ids: Tensor | None, base: int) -> Tensor:
    return table[:base].mean(0) if ids is None else select_rows(table, ids)


@dataclass(eq=False)
class NetworkPairs(ComposedPairs):
    """Pair embeddings that a `network` makes of the two words' rows, which it must broadcast."""

    network: Callable[[Tensor, Tensor], Tensor]
    _kept: dict[int, Tensor] = field(default_factory=dict)

    def _compose(self, a: Tensor, b: Tensor) -> Tensor:
        return self.network(a, b)

    def products(self, clips: Tensor) -> Tensor:
        """(B, C, O), a block of pairs at a time. The first blocks are kept for the next clips."""
        objects = len(self.objects)
        count, step = len(self.conditions) * objects, GRID_ELEMENTS // self.objects.shape[1]
        parts = []
        for first in range(0, count, step):
            if (block := self._kept.get(first)) is None:
                pairs = torch.arange(first, min(first + step, count), device=clips.device)
                block = self.embeddings(pairs // objects, pairs % objects)
                if (first + len(block)) * block.shape[1] <= _MOST_KEPT_ELEMENTS:
                    self._kept[first] = block
            parts.append(clips @ block.T)
        return torch.cat(parts, 1).unflatten(1, (-1, objects))


class ComposedHead(BuiltInHead):
    """The score is a clip's vector times the pair's embedding.

    Subclasses give `clip_vectors`, and an `encode_words` that returns `ComposedPairs`. One whose
    words are of another type also gives `query_vectors` and `scores`.
    """

    has_pair_embeddings = True

    def clip_vectors(self, features: Tensor, words: Any) -> Tensor:
        raise NotImplementedError

    def query_vectors(self, words: Any, condition: Tensor | None, object: Tensor | None) -> Tensor:
        return words.embeddings(condition, object)

    def scores(self, features: Tensor, words: Any) -> Tensor:
        return words.products(self.clip_vectors(features, words))

    def pair_scores(
        self, features: Tensor, words: Any, condition: Tensor, object: Tensor
    ) -> Tensor:
        return self.clip_vectors(features, words) @ self.query_vectors(words, condition, object).T


class PairsAndWords(NamedTuple):
    """The keys of three classifiers: of pairs, of (C, n) conditions and of (O, n) objects."""

    pairs: ComposedPairs
    conditions: Tensor
    objects: Tensor


class ThreeBranchHead(BuiltInHead):
    """The score is a clip's vector times the pair's embedding, plus a product of its words' scores.

    Subclasses give `read`, `pair_vectors`, `word_scores`, and an `encode_words` that returns
    `PairsAndWords`. A search index holds the pair branch alone.
    """

    def read(self, features: Tensor) -> Tensor:
        """The clips as all three branches take them."""
        raise NotImplementedError

    def pair_vectors(self, clips: Tensor) -> Tensor:
        raise NotImplementedError

    def word_scores(self, clips: Tensor, words: PairsAndWords) -> tuple[Tensor, Tensor]:
        """(B, C) and (B, O), weighted so that their product is what the pair's score gains."""
        raise NotImplementedError

    def clip_vectors(self, features: Tensor, words: PairsAndWords) -> Tensor:
        return self.pair_vectors(self.read(features))

    def query_vectors(
        self, words: PairsAndWords, condition: Tensor | None, object: Tensor | None
    ) -> Tensor:
        return words.pairs.embeddings(condition, object)

    def scores(self, features: Tensor, words: PairsAndWords) -> Tensor:
        clips = self.read(features)
        by_condition, by_object = self.word_scores(clips, words)
        by_pair = words.pairs.products(self.pair_vectors(clips))
        return by_pair.addcmul_(by_condition[:, :, None], by_object[:, None])

    def pair_scores(
        self, features: Tensor, words: PairsAndWords, condition: Tensor, object: Tensor
    ) -> Tensor:
        clips = self.read(features)
        by_condition, by_object = self.word_scores(clips, words)
        by_pair = self.pair_vectors(clips) @ words.pairs.embeddings(condition, object).T
        return by_pair + by_condition[:, condition] * by_object[:, object]
