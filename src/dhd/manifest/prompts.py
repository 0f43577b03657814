"""Labels as sentences. A text tower learnt from captions, which say "a person opening a door"."""

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from dhd.base.dictionary import inflector, lemmatizer
from dhd.manifest.vocabulary import Vocabulary

ANY_FOOTAGE = (
    "a person doing something",
    "a person in a room",
    "someone holding an object",
    "a person moving",
    "a hand picking something up",
    "people outdoors",
    "an object on a table",
    "a scene from a video",
)
"""What these sentences share is taken off a query."""
_FOR_VERBS = {
    "condition": ("a person {}", "a person {} something"),
    "object": ("a person using a {}", "a person with a {}", "a person holding a {}"),
    "pair": ("a person {} a {}",),
}
_FOR_ATTRIBUTES = {"condition": ("a {} object",), "object": ("a {}",), "pair": ("a {} {}",)}
_SHARE_OF_VERBS = 0.7


class Prompter:
    """Writes sentences about a vocabulary's words, as verbs if most of its conditions are."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        votes = [_gerund(word) is not None for word in vocabulary.conditions if not _is_both(word)]
        self._has_verbs = sum(votes) >= _SHARE_OF_VERBS * len(votes)
        self._templates = _FOR_VERBS if self._has_verbs else _FOR_ATTRIBUTES

    def pair(self, condition: str, object: str) -> str:
        return self._templates["pair"][0].format(self._inflected(condition), object)

    def sentences(self, kind: str, words: Sequence[str]) -> list[str]:
        words = [self._inflected(word) for word in words] if kind == "condition" else words
        return [form.format(word) for form in self._templates[kind] for word in words]

    def embed_words(
        self, kind: str, words: Sequence[str], embed: Callable[[list[str]], NDArray[np.float32]]
    ) -> NDArray[np.float32]:
        """(words, E) the mean embedding of each word's sentences."""
        embedded = embed(self.sentences(kind, words))
        return embedded.reshape(len(self._templates[kind]), len(words), -1).mean(0)

    def _inflected(self, condition: str) -> str:
        return (self._has_verbs and _gerund(condition)) or condition


def _is_both(label: str) -> bool:
    """Whether it is a verb and an adjective, as "open" and "green" are, and so tells nothing."""
    return _gerund(label) is not None and "ADJ" in lemmatizer().getAllLemmas(label)


def _gerund(label: str) -> str | None:
    """ "turning on" for "turn on" or "turn-on", and None for a label that starts with no verb."""
    first, *rest = label.replace("_", " ").replace("-", " ").split() or [label]
    if first.endswith("s"):  # "opens"; but "sliced" stays an attribute
        first = lemmatizer().getAllLemmas(first, "VERB").get("VERB", (first,))[0]
    if forms := inflector().getAllInflections(first, "VERB").get("VBG"):
        return " ".join([forms[0], *rest])
    return label if first.endswith("ing") else None
