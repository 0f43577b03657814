"""A pair or one word, scored by a trained head."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dhd.heads.base import Factors
from dhd.search.candidates import Candidates, Ids
from dhd.search.context import Context
from dhd.search.corpus import Corpus
from dhd.search.index.base import Index
from dhd.search.index.lookup import SHORTLIST, Lookup
from dhd.search.index.word_lists import estimate_scores, log_mean
from dhd.search.request import SearchRequest
from dhd.search.scorers.base import Scorer
from dhd.search.scorers.detected import Detected
from dhd.search.words.encoded import EncodedVocabulary

_ROUNDING = 5e-4  # of float16
_MOST_WEIGHT = 3  # beside a sentence
_HALF_TRUST = 4  # the labels of its rarer word at which a pair gets half of that


class Words(Scorer):
    """The head's score for a pair or, for one word, the log of its mean over all partners."""

    options = ("text", "condition", "object")

    @classmethod
    def applies(cls, context: Context, request: SearchRequest) -> bool:
        if context.run is None:
            return False
        words, detector = context.query_words(request), context.detector
        if words.has_new and not words.has_sentence:
            return True  # nothing else can read a new word
        return any(words.known) and (detector is None or bool(detector.head_weight))

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        self._trained, self._query = context.words, context.query_words(request)
        words = self._query
        self._words = (words.known if words.has_sentence else words.named)[:2]
        self.has_seen_it = words.is_labelled
        if context.detector is not None and context.detector.head_weight:
            self.weight = float(context.detector.head_weight)
        elif words.has_sentence:
            labels = self._trained.fewest_labels(*self._words)
            self.weight = _MOST_WEIGHT * labels / (labels + _HALF_TRUST)
        self.weight *= words.share
        if self.weight and not Detected.applies(context, request):
            words.announce()

    @property
    def query(self) -> Hashable:
        return self._words

    @cached_property
    def _encoded(self) -> Tensor | EncodedVocabulary:
        return self._trained.encode_query(*self._words, self.context.cache)

    def scores(self, features: Tensor) -> Tensor:
        if isinstance(vocab := self._encoded, Tensor):
            return self._trained.clip_vectors(features) @ vocab
        head, ids = self._trained.head, vocab.ids(*self._words)
        if None in ids and (factors := head.factors(features, vocab.encoded)) is not None:
            sides = zip(factors, ids, strict=True)
            a, b = (log_mean(side) if i is None else side[..., i : i + 1] for side, i in sides)
            return Factors(a, b).grid()[:, 0, 0]
        pairs = torch.cartesian_prod(*vocab.word_ids(*ids)).T
        return log_mean(head.pair_scores(features, vocab.encoded, *pairs))[:, 0]

    def reading(self) -> dict[str, Any]:
        return self._query.explained()

    def known_answers(self) -> tuple[Ids, Ids]:
        """The val rows or, if none of those shows the words, the train rows."""
        rows = self.context.cache.rows
        is_right = np.ones(len(rows), bool)
        for column, word in zip((rows.condition, rows.object), self._words, strict=True):
            is_right &= word is None or np.equal(column, word)
        is_usable = self.context.cache.present & np.not_equal(rows.object, "")
        for split in ("val", "train"):
            if (is_right & (is_own := is_usable & np.equal(rows.split, split))).any():
                return np.flatnonzero(is_own & is_right), np.flatnonzero(is_own & ~is_right)
        return super().known_answers()

    @property
    def index(self) -> Index:
        return self.context.run_index

    def shortlist(self, lookup: Lookup, corpus: Corpus, top: int) -> Candidates | None:
        count, vocab = corpus.enough_for(top), self._encoded
        if lookup.is_short(count):
            return None
        if isinstance(vocab, Tensor):
            return lookup.nearest("words", vocab, count)
        if lookup.stored.has("condition_words"):
            return self._from_word_lists(lookup, vocab, count)
        if not lookup.stored.has("words"):
            return None
        vector = vocab.query_vector(*self._words)
        return self.scan(corpus, lookup.nearest("words", vector, count + SHORTLIST).ids)

    def _from_word_lists(
        self, lookup: Lookup, vocab: EncodedVocabulary, count: int
    ) -> Candidates | None:
        """Scores the clips with the best bounds and, if another could still win, some more."""
        entries, bounds = estimate_scores(lookup.stored, *vocab.ids(*self._words))
        is_chosen = lookup.ids[entries] >= 0
        best = Candidates(entries[is_chosen], bounds.numpy()[is_chosen]).best(count + SHORTLIST)
        ids, limits, first = lookup.ids[best.ids], best.scores, count + SHORTLIST // 8
        found, is_short = self.scan(lookup.corpus, ids[:first]), len(ids) <= first
        if not is_short:
            next_bound = limits[first] + _ROUNDING * abs(limits[first])
            if found.best(count).scores[-1] >= next_bound:
                return found
        if lookup.stored.has("words"):
            # Products tell apart what the bounds cannot: unlisted words, and near-certain clips.
            count += SHORTLIST if is_short else SHORTLIST // 4
            near = lookup.nearest("words", vocab.query_vector(*self._words), count).ids
            more = np.setdiff1d(np.append(near, ids[first:count]), ids[:first])
        elif is_short:
            return None
        else:
            more = ids[first:]
        return found.concat(self.scan(lookup.corpus, more))
