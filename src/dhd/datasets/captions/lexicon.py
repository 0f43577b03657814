"""Dictionary look-ups: spelling, word frequency, parts of speech and lemmas."""

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from importlib.resources import files

import lemminflect
from spellchecker import SpellChecker

from dhd.datasets.captions import grammar

_PREFIXES = ("un", "re", "de", "pre", "dis", "mis", "over", "under")
_FUNCTION_WORDS = (
    grammar.DETERMINERS | grammar.PRONOUNS | grammar.CONJUNCTIONS | grammar.PREPOSITIONS
) - {"using"}
_memoized = lru_cache(maxsize=200_000)
_lemmas = _memoized(lemminflect.getAllLemmas)
"""A word's lemmas, by part of speech."""


@cache
def frequencies() -> dict[str, int]:
    """Words by how often they occur in print.

    SymSpell's list has the counts and British spellings; pyspellchecker's has more rare words.
    """
    listed = files("symspellpy").joinpath("frequency_dictionary_en_82_765.txt")
    lines = map(str.split, listed.read_text(encoding="utf-8-sig").splitlines())
    rare = dict.fromkeys(SpellChecker().word_frequency.keys(), 5_000)
    return rare | {word: int(count) for word, count in lines}


def frequency_as_verb(word: str) -> int:
    """The frequency of its -ing form, since "sites" is common in print only as a noun."""
    gerunds = lemminflect.getAllInflections(verb_lemma(word), "VERB").get("VBG", ())
    return max((frequencies().get(gerund, 1) for gerund in gerunds), default=1)


def is_listed(word: str) -> bool:
    return word in frequencies() or bool(_lemmas(word))


def is_inflected(word: str) -> bool:
    """Does the dictionary of inflections have it? That one has few names and no fragments."""
    return bool(_lemmas(word))


def is_derived(word: str) -> bool:
    """Is it built from listed words, as "deseeds", "fretboard" and "zester" are?"""

    def is_stem(part: str) -> bool:
        return len(part) > 2 and part not in _FUNCTION_WORDS and bool(_lemmas(part))

    rests = (word.removeprefix(prefix) for prefix in _PREFIXES if word.startswith(prefix))
    if any(len(rest) > 3 and is_stem(rest) for rest in rests):
        return True
    tool = word.removesuffix("s")
    if tool.endswith("er") and len(tool) > 5 and (is_verb(tool[:-2]) or is_stem(tool[:-1])):
        return True
    return any(is_stem(word[:cut]) and is_stem(word[cut:]) for cut in range(3, len(word) - 2))


def _stems(word: str) -> Iterator[str]:
    """What a regular inflection could have come from, the likelier first."""
    if word.endswith(("ies", "ied")):
        yield from (word[:-3] + "y", word[:-2], word[:-1])
    elif word.endswith(("ches", "shes", "sses", "xes", "zzes", "oes")):
        yield from (word[:-2], word[:-1])
    elif word.endswith("s") and not word.endswith(("ss", "us", "is")):
        yield word[:-1]
    elif word.endswith(("ing", "ed")) and len(word) > 4:
        stem = word.removesuffix("ing").removesuffix("ed")
        if stem[-1] == stem[-2] and stem[-1] not in "sl":
            yield stem[:-1]
        yield from (stem, stem + "e")


def is_regular_form(word: str) -> bool:
    """Is it the plural or third person of a listed word whose own forms are not listed?"""
    stem = next(_stems(word), "")
    return word.endswith("s") and len(stem) > 3 and is_listed(stem) and not _lemmas(stem)


def _guessed_lemma(word: str) -> str:
    stems = list(_stems(word))
    return next((stem for stem in stems if is_listed(stem)), stems[0] if stems else word)


@_memoized
def verb_lemma(word: str) -> str:
    if word in grammar.PAST_FORMS:
        return grammar.PAST_FORMS[word]
    if lemmas := _lemmas(word).get("VERB"):
        return word if word in lemmas else lemmas[0]
    for prefix in (word[: word.rfind("-") + 1], *_PREFIXES):
        if prefix and word.startswith(prefix) and "VERB" in _lemmas(word[len(prefix) :]):
            return prefix + verb_lemma(word[len(prefix) :])
    return _guessed_lemma(word)


@_memoized
def noun_lemma(word: str) -> str:
    lemmas = _lemmas(word).get("NOUN", ())
    if word in grammar.PLURAL_ONLY or (word in lemmas and not word.endswith("s")):
        return word
    if word.endswith("ves") and (in_f := [lemma for lemma in lemmas if lemma.endswith("f")]):
        return in_f[0]
    if lemmas:
        # The dictionary also lists other spellings, and "chillies" is not to become "chile".
        regular = [lemma for lemma in lemmas if lemma in (*_stems(word), word.removesuffix("es"))]
        return max(regular, key=lambda lemma: frequencies().get(lemma, 0), default=lemmas[0])
    return _guessed_lemma(word) if word.endswith("s") else word


def is_function_word(word: str) -> bool:
    return word in _FUNCTION_WORDS or not any(map(str.isalpha, word)) or word == "'s"


def is_adverb(word: str) -> bool:
    if word.endswith("ly") and word not in grammar.NOUNS_IN_LY:
        return _lemmas(word).keys() <= {"ADV"}
    return word in grammar.ADVERBS


def is_verb(word: str) -> bool:
    """Does the dictionary list it as a verb, perhaps among other things?"""
    return "VERB" in _lemmas(word) and not is_function_word(word)


def could_be_verb(word: str) -> bool:
    """English makes verbs of nouns freely ("juliennes the carrot"), so only a few cannot be."""
    return not is_function_word(word) and not is_adverb(word) and len(word) > 1


def is_noun(word: str) -> bool:
    """Is it a noun, or at least nothing else that the dictionary knows?"""
    return "NOUN" in _lemmas(word) or not _lemmas(word)


def is_base_verb(word: str) -> bool:
    return is_verb(word) and verb_lemma(word) == word


def is_third_person(word: str) -> bool:
    return word.endswith("s") and is_verb(word) and verb_lemma(word) != word


def is_infinitive(word: str, after: str) -> bool:
    """After "to", is it a verb, as in "to open the", rather than a place?"""
    return is_base_verb(word) and (after in grammar.DETERMINERS or after in grammar.PARTICLES)


def is_amount(word: str, after_of: str) -> bool:
    """In "`word` of `after_of`", does `word` only measure out what follows?"""
    lemma = noun_lemma(word)
    if lemma in grammar.AMOUNTS or word.endswith(("ful", "fuls")):
        return not is_function_word(after_of) or after_of in grammar.DETERMINERS
    return lemma in grammar.SHAPES and not is_function_word(after_of)


def ends_subject(words: Sequence[str]) -> bool:
    """Is the first word a subject's last, though it could be a verb? "arm pushes the"."""
    noun, verb, article = (*words, "", "", "")[:3]
    is_base = verb_lemma(noun) == noun and is_noun(noun) and not is_function_word(noun)
    return is_base and is_third_person(verb) and article in grammar.ARTICLES


def is_participle(word: str) -> bool:
    if word in grammar.PAST_FORMS:  # "ground beef" and "wound dressing" are names
        return False
    return is_verb(word) and verb_lemma(word) != word and not word.endswith(("s", "ing"))


def is_gerund(word: str) -> bool:
    return word.endswith("ing") and is_verb(word) and verb_lemma(word) != word


def is_descriptive(word: str) -> bool:
    """True of "red" and "sliced", but not of "kitchen" or "chopping", which are part of a name."""
    if word in grammar.DESCRIBING or is_function_word(word) or is_adverb(word):
        return True
    if word.endswith("ed") and (is_participle(word) or "-" in word):
        return True
    return not is_noun(word) and ("ADJ" in _lemmas(word) or is_participle(word))
