"""A run's training vocabulary, encoded once, and its extension by new words."""

from collections.abc import Sequence
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.base.recent import Recent
from dhd.cache.reader import FeatureCache
from dhd.manifest.vocabulary import Vocabulary
from dhd.runs.trained import TrainedRun
from dhd.search.words.checks import check_size
from dhd.search.words.encoded import KINDS, EncodedVocabulary
from dhd.search.words.phrases import PhraseParser

_MAX_WARNINGS = 5


class TrainedWords:
    """The encoded training vocabulary. Encodes new words on demand, and warns about them."""

    def __init__(self, run: TrainedRun) -> None:
        self.run, self.head = run, run.head
        self.vocab = EncodedVocabulary(run, run.vocabulary, run.vocabulary.shape)
        self._queries: Recent[Tensor | EncodedVocabulary] = Recent(16)
        self._ids = (run.vocabulary.condition_ids, run.vocabulary.object_ids)

    @cached_property
    def has_vectors(self) -> bool:
        return self.head.clip_vectors(self._blank_clip(), self.vocab.encoded) is not None

    @cached_property
    def has_factors(self) -> bool:
        return self.head.factors(self._blank_clip(), self.vocab.encoded) is not None

    @cached_property
    def phrases(self) -> PhraseParser:
        return PhraseParser(self.run.vocabulary)

    def clip_vectors(self, features: Tensor) -> Tensor:
        vectors = self.head.clip_vectors(features, self.vocab.encoded)
        assert vectors is not None
        return vectors

    def encode_query(
        self, condition: str | None, object: str | None, cache: FeatureCache
    ) -> Tensor | EncodedVocabulary:
        """A (V,) vector whose product with `clip_vectors` is the score, or else the words."""
        return self._queries.get(
            (condition, object), lambda: self._encode_query(condition, object, cache)
        )

    def _encode_query(
        self, condition: str | None, object: str | None, cache: FeatureCache
    ) -> Tensor | EncodedVocabulary:
        conditions, objects = self.unknown_words(condition, object)
        if self.has_vectors:
            # A new word's probabilities are small, so a score that adds probabilities, as DHD's
            # does, would rank clips by the known word alone.
            if conditions or objects:
                return self.query_vector(condition, object, cache)
            is_single = condition is None or object is None
            if self.head.has_pair_embeddings or (is_single and not self.has_factors):
                return self.vocab.query_vector(condition, object)
        return self.extended(conditions, objects, cache)

    def unknown_words(
        self, condition: str | None, object: str | None
    ) -> tuple[tuple[str, ...], ...]:
        """(conditions, objects), each holding the given word if training never saw it."""
        sides = zip((condition, object), self._ids, strict=True)
        return tuple(() if word is None or word in ids else (word,) for word, ids in sides)

    def has_seen(self, condition: str | None, object: str | None) -> bool:
        """Whether training saw the known pair, or word."""
        ids = (slice(None) if i is None else i for i in self.vocab.ids(condition, object))
        return bool(self.head.seen[tuple(ids)].any())

    def fewest_labels(self, condition: str | None, object: str | None) -> float:
        """About how many train rows show the rarer of the known words."""
        seen, sides = self.head.seen, enumerate(self.vocab.ids(condition, object))
        pairs = min(int(seen.select(side, i).sum()) for side, i in sides if i is not None)
        return pairs * len(self.run.train_keys) / self._seen_pairs

    @cached_property
    def _seen_pairs(self) -> int:
        return int(self.head.seen.sum())

    def extended(
        self, conditions: Sequence[str], objects: Sequence[str], cache: FeatureCache | None
    ) -> EncodedVocabulary:
        """The training vocabulary, followed by those of the given words that are new."""
        base = self.vocab.base
        vocabulary = self.run.vocabulary.extended(conditions, objects)
        if vocabulary.shape == base:
            return self.vocab
        check_size(vocabulary.shape, base)
        return self._encode_and_warn(vocabulary, base, cache)

    def query_vector(
        self, condition: str | None, object: str | None, cache: FeatureCache
    ) -> Tensor:
        """(V,) the query vector of a pair or a primitive with a new word."""
        if self._encodes_words_alone and not self.head.has_pair_embeddings:
            # Encoding the whole vocabulary again would take longer than the search.
            sides = zip((condition, object), self._ids, self.vocab.sides, strict=True)
            few = Vocabulary(*((w if w and w in ids else words[0],) for w, ids, words in sides))
            vocab = self._encode_and_warn(
                few.extended(*self.unknown_words(condition, object)), (1, 1), cache
            )
        else:
            conditions, objects = self.unknown_words(condition, object)
            vocab = self.extended(conditions, objects, cache)
        return vocab.query_vector(condition, object)

    @cached_property
    def _encodes_words_alone(self) -> bool:
        """Whether a word's query vector is the same in any vocabulary."""
        condition, object = (words[-1] for words in self.vocab.sides)
        alone = EncodedVocabulary(self.run, Vocabulary((condition,), (object,)), (1, 1))
        return all(
            torch.allclose(alone.query_vector(*q), self.vocab.query_vector(*q), 1e-3, 1e-4)
            for q in ((condition, None), (None, object))
        )

    def _encode_and_warn(
        self, vocabulary: Vocabulary, base: tuple[int, int], cache: FeatureCache | None
    ) -> EncodedVocabulary:
        added = (vocabulary.conditions[base[0] :], vocabulary.objects[base[1] :])
        try:
            vocab = EncodedVocabulary(self.run, vocabulary, base, cache)
        except DhdError as error:
            news = "".join(
                f"The {KINDS[side]} {word!r} is new to this run.{self._hint(side, word)} "
                for side in (0, 1)
                for word in added[side][:1]
            )
            raise DhdError(f"{news}{error}") from error
        for side, words in enumerate((vocab.lexicon.conditions, vocab.lexicon.objects)):
            if len(added[side]) > _MAX_WARNINGS:
                log.info("%s %ss are new to this run.", f"{len(added[side]):,}", KINDS[side])
            elif added[side]:
                for word, embedding in zip(
                    added[side], words.embeddings[words.base :], strict=True
                ):
                    log.warning(
                        "The %s %r is new to this run. The nearest known ones are %s.%s",
                        *(
                            KINDS[side],
                            word,
                            some(self.nearest(side, embedding)),
                            self._hint(side, word),
                        ),
                    )
        return vocab

    def nearest(self, side: int, embedding: Tensor) -> list[str]:
        mean, directions = self._centred_embeddings[side]
        nearest = (directions @ (embedding - mean)).topk(min(3, len(directions))).indices
        return [self.vocab.sides[side][i] for i in nearest.tolist()]

    def spelling(self, side: int, word: str) -> str | None:
        """The known word that `word` may be a typo of."""
        spellings = self._spellings[side]
        return next((spellings[s] for s in _deletions(word) if s in spellings), None)

    def _hint(self, side: int, word: str) -> str:
        if word in self._ids[1 - side]:
            return f" It knows it as {('an object', 'a condition')[side]}."
        close = self.spelling(side, word)
        return "" if close is None else f" Did you mean {close!r}?"

    @cached_property
    def _centred_embeddings(self) -> list[tuple[Tensor, Tensor]]:
        """Prompts share most of their embedding, so nearness is judged around the mean."""
        sides = (self.head.condition_embeddings, self.head.object_embeddings)
        return [(side.mean(0), normalize(side - side.mean(0), dim=1)) for side in sides]

    @cached_property
    def _spellings(self) -> list[dict[str, str]]:
        """Words by their one-letter deletions. A word and its typo share a deletion."""
        return [{s: w for w in words for s in _deletions(w)} for words in self.vocab.sides]

    def _blank_clip(self) -> Tensor:
        identity = self.run.identity
        return torch.zeros(1, identity.frames, identity.width, device=self.run.device)


def _deletions(word: str) -> list[str]:
    return [word, *(word[:i] + word[i + 1 :] for i in range(len(word) if len(word) > 3 else 0))]
