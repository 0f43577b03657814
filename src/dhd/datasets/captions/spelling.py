"""Spelling correction that takes its evidence from a dictionary and from the captions."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import pairwise
from string import ascii_lowercase

from dhd.datasets.captions import grammar, lexicon
from dhd.datasets.captions.sentences import Sentence

_Bigram = tuple[str, str]

_KEYS = {
    letter: (row, column + row / 2)
    for row, letters in enumerate(("qwertyuiop", "asdfghjkl", "zxcvbnm"))
    for column, letter in enumerate(letters)
}
# How likely each kind of typo is, relative to the others.
_SWAP = _DOUBLING = 1.0
_OMISSION = 0.3
_NEARBY_KEY = _OTHER_VOWEL = 0.15
_ANY_KEY = 0.01

_COMMON, _VERY_COMMON = 200_000, 4_000_000  # in the dictionary's counts
_FAR_MORE = 10  # times more captions have the right spelling than any one misspelling


def find_corrections(sentences: Sequence[Sentence], keep: Collection[str] = ()) -> dict[str, str]:
    """Misspelt words and their corrections. A word that a dictionary lists is never changed."""
    counts = Counter(word for words in sentences for word in set(words))
    suspects = {word for word in counts if word not in keep and is_unknown(word)}
    bigrams = Counter(bigram for words in sentences for bigram in pairwise(("", *words, "")))
    contexts = defaultdict(list)
    for words in sentences:
        for before, word, after in zip(("", *words), words, (*words[1:], ""), strict=False):
            if word in suspects:
                contexts[word].append((before, after))
    best = {w: _best_correction(w, contexts[w][:20], counts, bigrams) for w in sorted(suspects)}
    return {word: correction for word, correction in best.items() if correction}


def is_unknown(word: str) -> bool:
    """Could it be a misspelt English word?"""
    is_plain = 3 <= len(word) <= 24 and word.isascii() and word.isalpha()
    return is_plain and not lexicon.is_listed(word) and not lexicon.is_regular_form(word)


def is_sure_correction(word: str, correction: str) -> bool:
    """Swapped letters, or a double one typed once. Other edits often lead to a rare real word."""
    doubled = (word[: i + 1] + word[i:] for i in range(len(word)))
    return sorted(word) == sorted(correction) or correction in doubled


def _best_correction(
    word: str, contexts: list[_Bigram], counts: Counter[str], bigrams: Counter[_Bigram]
) -> str | None:
    dictionary = lexicon.frequencies()
    as_verb = 2 * sum(_is_verb_place(*context) for context in contexts) > len(contexts)
    as_noun = all(b in grammar.ARTICLES and lexicon.is_function_word(a) for b, a in contexts)
    derived = lexicon.is_derived(word)
    scores: dict[str, float] = {}
    for other, likelihood in _one_edit_away(word):
        if other not in dictionary and (counts[other] < _FAR_MORE or other == word):
            continue
        if as_verb and not lexicon.could_be_verb(other):
            continue
        beside = sum(bigrams[before, other] + bigrams[other, after] for before, after in contexts)
        # The word may be real and rare. It takes more to overrule one that recurs, or that is
        # made of real words, unless the typo is one of the likeliest ("skilet" is no ski + let).
        if (derived and likelihood < _DOUBLING) or counts[word] > 2:
            outnumbers = counts[other] >= _FAR_MORE * counts[word]
            convincing = outnumbers and beside and likelihood > _ANY_KEY
        elif counts[other] >= counts[word] and beside:
            convincing = likelihood > _ANY_KEY or as_verb or (len(word) > 4 and counts[other] > 2)
        elif as_verb:
            convincing = likelihood > _ANY_KEY and lexicon.is_verb(other)
        elif as_noun and lexicon.is_participle(other) and not lexicon.is_noun(other):
            convincing = False  # "with a chasen" is not "with a chosen"
        else:
            convincing = _is_plain_typo(word, other, likelihood)
        if convincing:
            is_verb = as_verb and lexicon.is_verb(other)
            usage = lexicon.frequency_as_verb(other) if is_verb else dictionary.get(other, _COMMON)
            score = (
                math.log(likelihood)
                + math.log(usage) / 2
                + math.log1p(counts[other]) / 2
                + math.log1p(beside / len(contexts)) / 2
                + 5 * is_verb
            )
            scores[other] = max(score, scores.get(other, -math.inf))
    return max(scores, key=scores.__getitem__, default=None)


def _is_plain_typo(word: str, other: str, likelihood: float) -> bool:
    """Judge by the dictionary alone. Short words and endings have many real neighbours."""
    in_the_ending = other.startswith(word[:-1]) and likelihood != _DOUBLING and other != word + "s"
    shortest = 5 if likelihood >= _OMISSION else 6 if likelihood >= _NEARBY_KEY else 7
    if likelihood <= _ANY_KEY or len(word) < shortest or in_the_ending:
        return False
    telling = len(word) >= 7 or (len(word) == 6 and likelihood == _DOUBLING)
    needed = _COMMON if telling or sorted(word) == sorted(other) else _VERY_COMMON
    return lexicon.is_inflected(other) and lexicon.frequencies().get(other, 0) >= needed


def _is_verb_place(before: str, after: str) -> bool:
    return before in grammar.SUBJECTS or (not before and not lexicon.is_third_person(after))


def _one_edit_away(word: str) -> Iterator[tuple[str, float]]:
    """What the typist may have meant, with the likelihood of the typo."""
    for index in range(len(word) + 1):
        head, tail = word[:index], word[index:]
        for letter in ascii_lowercase:
            # A first letter is seldom dropped, and "beta" is no misspelt "abeta".
            omission = _OMISSION if index else _ANY_KEY
            yield head + letter + tail, _DOUBLING if head.endswith(letter) else omission
        if not tail:
            break
        typed, neighbours = tail[0], head[-1:] + tail[1:2]
        is_nearby = any(_adjacent(typed, other) for other in neighbours)
        stray = _NEARBY_KEY if is_nearby else _ANY_KEY * 5
        yield head + tail[1:], _DOUBLING if typed in neighbours else stray
        if len(tail) > 1:
            yield head + tail[1] + typed + tail[2:], _SWAP
        if head and tail[1:2] == typed:  # the wrong letter doubled: "lossens"
            yield head + head[-1] + tail[1:], _DOUBLING
        for letter in ascii_lowercase.replace(typed, ""):
            likelihood = _NEARBY_KEY if _adjacent(typed, letter) else _ANY_KEY
            are_vowels = {typed, letter} <= set("aeiou")
            yield head + letter + tail[1:], _OTHER_VOWEL if are_vowels else likelihood


def _adjacent(one: str, other: str) -> bool:
    return math.dist(_KEYS[one], _KEYS[other]) < 1.2
