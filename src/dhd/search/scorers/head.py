"""A pair or one word, scored by a trained head."""

from collections.abc import Hashable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.heads.base import Factors
from dhd.search.candidates import Candidates
from dhd.search.corpus import Corpus
from dhd.search.index.base import Index
from dhd.search.index.lookup import SHORTLIST, Lookup
from dhd.search.index.word_lists import estimate_scores, log_mean
from dhd.search.request import SearchRequest
from dhd.search.scorers.base import Context, Scorer
from dhd.search.words.checks import clean_pair, clean_phrase
from dhd.search.words.encoded import KINDS, EncodedVocabulary

_ROUNDING = 5e-4  # of float16


class Words(Scorer):
    """The head's score for a pair or, for one word, the log of its mean over all partners."""

    options, needs_run = ("text", "condition", "object"), True

    def __init__(self, context: Context, request: SearchRequest) -> None:
        super().__init__(context, request)
        self._trained, self._ignored = context.words, ""
        condition, object = clean_pair(request.condition, request.object)
        if request.text is not None:
            if condition is not None and object is not None:
                raise DhdError("Give a phrase or both --condition and --object, not all three.")
            phrase = clean_phrase(request.text)
            condition, object, self._ignored = self._trained.phrases.read(phrase, condition, object)
        self._words = condition, object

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
        """The `condition` and the `object`, with known words near new ones, and `ignored`."""
        trained, cache = self._trained, self.context.cache
        reading: dict[str, Any] = {"ignored": self._ignored}
        unknown = trained.unknown_words(*self._words)
        for side, (kind, word) in enumerate(zip(KINDS, self._words, strict=True)):
            reading[kind] = word and {"word": word, "new": bool(unknown[side])}
            if word and unknown[side]:
                device = self.context.device
                embedding = torch.from_numpy(cache.embed_text(kind, [word], str(device))[0])
                reading[kind]["nearest"] = trained.nearest(side, embedding.to(device))
                reading[kind]["spelling"] = trained.spelling(side, word)
        return reading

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
