"""English function words and lemmas, for parsing a search phrase."""

import re
from functools import lru_cache

from dhd.base.dictionary import lemmatizer


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


PLACEHOLDERS = _set("a an the something somewhere")
"""Words of a label that a phrase need not have."""
DETERMINERS = _set("a an the some any his her their its my your our")
_PLAIN_PREPOSITIONS = _set("with using in on at to for from by into onto")
PARTICLES = _set("away down in off on out over up")
PREPOSITIONS = (
    _PLAIN_PREPOSITIONS
    | PARTICLES
    | _set(
        """above across against along around behind below beside between inside near next through
        toward towards under underneath"""
    )
)
PASSIVE = _set("is are was were be been being get gets")
AMOUNTS = _set("couple pair pairs piece pieces")
MEDIA_NOUNS = _set("clip clips video videos image images photo photos picture pictures footage")
FILLERS = (
    PLACEHOLDERS
    | DETERMINERS
    | _PLAIN_PREPOSITIONS
    | _set(
        """this that these those one two three i you he she it we they me them someone somebody
        anyone where when who which what does do did is are was were be been being gets get has
        have of and s"""
    )
)
UNINFLECTED = (FILLERS | {"could"}) - {"get", "gets", "using"}
"""Taken as they stand, or "where does" would name the condition "do"."""
ADVERBS = _set(
    """not never again then also very slowly quickly rapidly carefully gently firmly lightly
    briefly repeatedly"""
)
"""Never part of a new word. They are listed because "apply" and "jelly" end alike."""
PEOPLE = _set("person people man men woman women child children boy girl c")
"""Ego4D's and Ego-Exo4D's captions call the camera wearer C."""
ENDING = re.compile("(e?s|ed|ing)$")
_REQUEST = re.compile(
    r"(?:(?:(?:can|could) you|i (?:want|need)(?: to see)?|(?:search|look)(?:ing)? for|a hand|please"
    rf"|find|show|showing|all|{'|'.join(sorted(FILLERS | MEDIA_NOUNS | PEOPLE))}) )*"
)


def split_words(text: str) -> list[str]:
    return re.findall(r"[^\s!-/:-@\[-`{-~\u2018-\u201f]+", text)  # split at punctuation


def opening_length(words: list[str]) -> int:
    """How many words only ask, or say who acts, as in "show me clips where a man ..."."""
    opening = _REQUEST.match(" ".join(words) + " ")
    return opening[0].count(" ") if opening else 0


@lru_cache(maxsize=4096)
def base_forms(word: str) -> frozenset[str]:
    """The word, and whatever it could be an inflection of."""
    if word in UNINFLECTED:
        return frozenset({word})
    listed = lemmatizer().getAllLemmas(word)
    kinds = (listed[kind] for kind in ("VERB", "NOUN") if kind in listed)
    forms = {word}.union(*(lemmas for lemmas in kinds if lemmas[0] != word))  # else mere spellings
    stem = ENDING.sub("", word)
    if forms == {word} and "VERB" not in listed and stem != word:
        # Its guess suits "vlogging" and "airfried", but gives "julienn" and "smoothy".
        guesses = (*lemmatizer().getAllLemmasOOV(word, "VERB")["VERB"], stem, stem + "e")
        forms |= {guess for guess in guesses if len(guess) > 2 and set(guess) & set("aeiouy")}
    return frozenset(forms)


def is_inflected(word: str) -> bool:
    """The dictionary has "red" and "left" as verbs, which they seldom are before a noun."""
    return word not in ("red", "left") and len(base_forms(word)) > 1
