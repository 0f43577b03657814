"""A query's words as a run reads them: which it knows, and how much of the query they are."""

from typing import Any

import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.manifest.mark_file import query_name
from dhd.manifest.prompts import Prompter
from dhd.search.centred import sentence_vectors
from dhd.search.words.checks import clean_pair, clean_phrase
from dhd.search.words.encoded import KINDS
from dhd.search.words.phrases import WHOLE_SENTENCE, Reading
from dhd.search.words.trained import TrainedWords

_NEW_CONDITION = 0.3  # what is left of an object's weight beside one


class QueryWords:
    """`named` is the query's reading, and `known` the part of it that training saw."""

    def __init__(
        self,
        trained: TrainedWords,
        cache: FeatureCache,
        text: str | None,
        condition: str | None,
        object: str | None,
    ) -> None:
        self._trained, self._cache, self._text = trained, cache, text
        self.named, unread = Reading(*clean_pair(condition, object)), None
        if text is not None:
            if condition is not None and object is not None:
                raise DhdError("Give a phrase or both --condition and --object, not all three.")
            self._text = clean_phrase(text)
            try:
                self.named = trained.phrases.read(self._text, *self.named[:2])
            except DhdError as error:
                unread = error
            whole = Reading(WHOLE_SENTENCE, query_name(self._text))
            if not any(trained.unknown_words(*whole[:2])) and trained.has_seen(*whole[:2]):
                self.named, unread = whole, None
        new = trained.unknown_words(*self.named[:2])
        self.known = Reading(None if new[0] else self.named[0], None if new[1] else self.named[1])
        self.has_new, self.sentence = any(new), None
        """The vector of the whole query, where the cache can embed it."""
        if cache.identity.aligned and (text is not None or self.has_new):
            self.sentence = self._embedded(condition, object)
        if unread and not self.has_sentence:
            raise unread

    def _embedded(self, condition: str | None, object: str | None) -> Tensor | None:
        """Known words need no text encoder, so a search goes on without one."""
        condition, object = clean_pair(condition, object)
        if self._text is not None:
            sentences = [" ".join(filter(None, (condition, self._text, object)))]
        elif condition and object:
            sentences = [Prompter(self._trained.run.vocabulary).pair(condition, object)]
        else:
            kind, word = ("condition", condition) if condition else ("object", str(object))
            sentences = Prompter(self._trained.run.vocabulary).sentences(kind, [word])
        try:
            return sentence_vectors(self._cache, sentences, self._trained.run.device).mean(0)
        except DhdError as error:
            if self._cache.identity.text_encoder and not self.has_new:
                log.warning("%s The run searches by its own words alone.", error)
            return None

    @property
    def has_sentence(self) -> bool:
        return self.sentence is not None

    @property
    def share(self) -> float:
        """How much the run's part counts, for how much of the sentence it knows."""
        if not self.has_sentence:
            return 1
        named = sum(map(bool, self.named[:2]))
        share = named / max(1, named + len(self.named.ignored.split()))
        # A condition was learnt with its objects, and misleads on a new one.
        return share * (1 if not self.has_new else _NEW_CONDITION if self.known.object else 0)

    @property
    def is_labelled(self) -> bool:
        """Whether training saw the very thing."""
        return not self.has_new and self.share == 1 and self._trained.has_seen(*self.known[:2])

    def announce(self) -> None:
        if self.has_sentence:
            log.info("The run adds what it knows of %s.", str(self.known))
        elif self.named.ignored:
            log.warning("Searching for %s, and ignoring %r.", str(self.named), self.named.ignored)
        elif self._text is not None:
            log.info("Searching for %s.", str(self.named))

    def explained(self) -> dict[str, Any]:
        """The `condition` and the `object`, with known words near new ones, and `ignored`."""
        trained, device = self._trained, self._trained.run.device
        reading: dict[str, Any] = {"ignored": "" if self.has_sentence else self.named.ignored}
        for side, (kind, word) in enumerate(zip(KINDS, self.named, strict=False)):
            reading[kind] = word and {"word": word, "new": not self.known[side]}
            if word and not self.known[side]:
                embedding = torch.from_numpy(self._cache.embed_text(kind, [word], str(device))[0])
                reading[kind]["nearest"] = trained.nearest(side, embedding.to(device))
                reading[kind]["spelling"] = trained.spelling(side, word)
        return reading
