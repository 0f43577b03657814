"""FAISS shortlists of words, for heads whose grid over a large vocabulary is too slow to build."""

from functools import cached_property
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from dhd.metrics.outcomes import Best
from dhd.metrics.ranking import best_of_list
from dhd.predict.pairs import PairRanker, concat

if TYPE_CHECKING:
    from dhd.search.index.faiss_index import FlatIndex

MIN_PAIRS = 2_000_000
"""A smaller grid is quicker to build than a shortlist."""
_KNOWN_WORDS = 24
_ADDED_WORDS = 64


class Shortlister:
    """Pairs of trained words are ranked exactly; pairs with an added word, from a shortlist."""

    def __init__(self, extended: PairRanker, trained: PairRanker) -> None:
        self._extended, self._trained = extended, trained

    def best(self, features: Tensor, vectors: Tensor, k: int) -> Best:
        """`vectors` are the head's `clip_vectors` of `features`."""
        (known_conditions, new_conditions), (known_objects, new_objects) = (
            (known.nearest(vectors, _KNOWN_WORDS + k), new.nearest(vectors, _ADDED_WORDS + k))
            for known, new in self._indexes
        )
        base, objects = self._extended.vocab.base, self._extended.seen.shape[1]
        new_conditions, new_objects = new_conditions + base[0], new_objects + base[1]
        blocks = [
            (torch.cat([known_conditions, new_conditions], 1), new_objects),
            (new_conditions, known_objects),
        ]
        scores, pairs = self._trained.best(features, k)
        found = [Best(scores, pairs // base[1] * objects + pairs % base[1])]
        for rows, columns in blocks:
            if rows.numel() and columns.numel():
                clips = zip(features.split(1), rows, columns, strict=True)
                found.append(concat([self._extended.best_among(*clip, k) for clip in clips], 0))
        return best_of_list(*concat(found, 1), k)

    @cached_property
    def _indexes(self) -> "list[tuple[FlatIndex, FlatIndex]]":
        """Of conditions and of objects, an index of the trained words and one of the added."""
        from dhd.search.index.faiss_index import FlatIndex

        vocab = self._extended.vocab
        return [
            (FlatIndex(vectors[:base]), FlatIndex(vectors[base:]))
            for vectors, base in zip(vocab.word_vectors(), vocab.base, strict=True)
        ]
