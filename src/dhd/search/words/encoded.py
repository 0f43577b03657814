"""A run's vocabulary with a user's added words, encoded once for many queries."""

from contextlib import suppress

import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.manifest.vocabulary import Vocabulary
from dhd.runs.trained import TrainedRun

KINDS = ("condition", "object")


class EncodedVocabulary:
    """A vocabulary with the head's encoding of its words.

    `base` counts the trained conditions and objects. Later words were added by the user, and do
    not change the scores of the trained ones.
    """

    def __init__(
        self,
        run: TrainedRun,
        vocabulary: Vocabulary,
        base: tuple[int, int],
        cache: FeatureCache | None = None,
    ) -> None:
        self._head, self.vocabulary, self.base = run.head, vocabulary, base
        self.prior = run.prior
        self.sides = (vocabulary.conditions, vocabulary.objects)
        self.has_added = vocabulary.shape != base
        if self.has_added and cache is None:
            with suppress(DhdError):  # without its cache a run still has the text encoder
                cache = run.open_cache()
        self.lexicon = run.lexicon(vocabulary, base=base, cache=cache)
        self.encoded = run.head.encode_words(self.lexicon)

    def ids(self, condition: str | None, object: str | None) -> tuple[int | None, int | None]:
        return (
            None if condition is None else self.vocabulary.condition_ids[condition],
            None if object is None else self.vocabulary.object_ids[object],
        )

    def word_ids(self, condition: int | None, object: int | None) -> tuple[Tensor, Tensor]:
        """Condition ids and object ids: the given one or, for None, all of them."""
        device = self._head.seen.device
        conditions, objects = (
            torch.arange(*((count,) if word is None else (word, word + 1)), device=device)
            for word, count in zip((condition, object), self.vocabulary.shape, strict=True)
        )
        return conditions, objects

    def query_vector(self, condition: str | None, object: str | None) -> Tensor:
        """(V,) the query, for inner products with the head's `clip_vectors`."""
        device = self._head.seen.device
        ids = (
            None if i is None else torch.tensor([i], device=device)
            for i in self.ids(condition, object)
        )
        return self._head.query_vectors(self.encoded, *ids)[0]

    def word_vectors(self) -> tuple[Tensor, Tensor]:
        """The query vectors of every condition alone, and of every object alone."""
        conditions, objects = self.word_ids(None, None)
        return (
            self._head.query_vectors(self.encoded, conditions, None),
            self._head.query_vectors(self.encoded, None, objects),
        )
