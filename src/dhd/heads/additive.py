"""Heads whose pair score is `log p(condition) + log p(object)`, each a softmax of query . key."""

from typing import NamedTuple

import torch
from torch import Tensor

from dhd.heads.base import Factors
from dhd.heads.built_in import BuiltInHead
from dhd.heads.layers import key_vectors, log_probabilities, with_normalizer


class Keys(NamedTuple):
    """A classifier's weight vector for each of N words."""

    vectors: Tensor
    """(N, n)"""
    base: int
    """As `Words.base`."""


class AdditiveHead(BuiltInHead):
    """Subclasses give `queries`, and an `encode_words` that returns two `Keys`."""

    def queries(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) -> (B, n) for the condition keys, and (B, n) for the object keys."""
        raise NotImplementedError

    def factors(self, features: Tensor, words: tuple[Keys, Keys]) -> Factors:
        return _factors(self._logits(features, words))

    def clip_vectors(self, features: Tensor, words: tuple[Keys, Keys]) -> Tensor:
        return _vectors(self._logits(features, words))

    def vectors_and_factors(
        self, features: Tensor, words: tuple[Keys, Keys]
    ) -> tuple[Tensor, Factors]:
        sides = self._logits(features, words)
        return _vectors(sides), _factors(sides)

    def _logits(
        self, features: Tensor, words: tuple[Keys, Keys]
    ) -> list[tuple[Tensor, Tensor, int]]:
        """By side: the query, its logits, and the size of the vocabulary."""
        sides = zip(self.queries(features), words, strict=True)
        return [(query, query @ keys.vectors.T, keys.base) for query, keys in sides]

    def query_vectors(
        self, words: tuple[Keys, Keys], condition: Tensor | None, object: Tensor | None
    ) -> Tensor:
        return key_vectors(words[0].vectors, words[1].vectors, condition, object)


def _vectors(sides: list[tuple[Tensor, Tensor, int]]) -> Tensor:
    return torch.cat([with_normalizer(*side) for side in sides], 1)


def _factors(sides: list[tuple[Tensor, Tensor, int]]) -> Factors:
    return Factors(*(log_probabilities(logits.float(), base)[:, None] for _, logits, base in sides))
