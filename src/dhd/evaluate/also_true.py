"""The manifest's `also_true` column: the other pairs that a clip shows."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.manifest.rows import Rows, normalize_label
from dhd.manifest.vocabulary import Vocabulary

_Words = tuple[str, ...]
_SEPARATORS = re.compile(r"[;|,\r\n\t]")
_NOTHING = {(), ("none",), ("nan",), ("null",), ("na",), ("n", "a")}
_ARTICLES = ("a", "an", "the")


def also_true(rows: Rows, chosen: NDArray[np.int64], vocabulary: Vocabulary) -> NDArray[np.int64]:
    """(n, 2) a place in `chosen`, and a pair that its row lists: `condition * objects + object`."""
    column = next((name for name in rows.extra if "".join(_words(name)) == "alsotrue"), None)
    read, found = cache(_CellReader(vocabulary).read), []
    # A pair with a label of rows outside the splits is no mistake, but it is never a query.
    every = vocabulary.extended(filter(None, rows.condition), filter(None, rows.object))
    read_any, unknown = cache(_CellReader(every).read), dict[str, int]()
    for place, row in enumerate(chosen.tolist() if column else ()):
        pairs, others = read(rows.extra[column or ""][row])
        found += [(place, pair) for pair in pairs]
        for text in read_any(rows.extra[column or ""][row])[1] if others else ():
            unknown.setdefault(text, rows.lines[row])
    if unknown:
        (text, line), *rest = unknown.items()
        raise DhdError(
            f"{rows.source}, row {line}: {text!r} in {column} is not a condition and an object "
            f"of the vocabulary{f' (likewise {some([text for text, _ in rest])})' if rest else ''}."
            " Delete it, or write each pair as its labels, the condition first: open door; hold cup"
        )
    return np.array(found, np.int64).reshape(-1, 2)


class _CellReader:
    """Either label may have several words, so the vocabulary tells where the object starts."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._count = len(vocabulary.objects)
        self._conditions, self._objects = map(_ids, (vocabulary.conditions, vocabulary.objects))

    def read(self, cell: str) -> tuple[list[int], list[str]]:
        """The cell's pairs, and its entries that are none."""
        entries = [text.strip() for text in _SEPARATORS.split(cell) if _words(text)]
        pairs, unknown = [], []
        while entries:
            # A comma may also stand within a pair, as in "(open, door)", or within a label.
            for length in (1, 2, 3):
                if found := self._pairs(_words(" ".join(entries[:length]))):
                    pairs += found
                    del entries[:length]
                    break
            else:
                text = entries.pop(0)
                unknown += [] if _words(text) in _NOTHING else [text]
        return pairs, unknown

    def _pairs(self, words: _Words) -> list[int]:
        return [
            condition * self._count + object
            for cut in range(1, len(words))
            for condition in self._conditions.get(words[:cut], ())
            for object in self._objects.get(words[cut:], [])
            or self._objects.get(words[cut + (words[cut] in _ARTICLES) :], [])
        ]


def _ids(labels: Sequence[str]) -> dict[_Words, list[int]]:
    ids = defaultdict(list)
    for i, label in enumerate(labels):
        ids[_words(label)].append(i)
    return dict(ids)


def _words(text: str) -> _Words:
    """Without case, and without the quotes, brackets and underscores that people put around."""
    return tuple(re.findall(r"[^\s_\-:/.,'\"()\[\]{}\u2018-\u201f]+", normalize_label(text)))
