"""Tokenize captions into lower-case sentences, each with a subject."""

import re
import unicodedata
from itertools import takewhile

from dhd.datasets.captions import grammar, lexicon

Sentence = tuple[str, ...]

MAX_CHARACTERS = 2_000
_MARKUP = re.compile(r"#\w+|</?\w+>|\[[^\[\]]*\]|\([^()]*\)")
_NEGATION = re.compile(
    r"\b(ca|wo|do|does|did|is|are|was|were|has|have|had|could|would|should|must)n(?:'?t|not)\b",
    re.IGNORECASE,
)
_CONTRACTED = {"ca": "can", "wo": "will"}
_WORD = re.compile(r"\d+(?:[./]\d+)+|[^\W_]+(?:-[^\W_]+)*|'s\b|[,.;:!?&/]")
_CLAUSE_OPENERS = grammar.CONJUNCTIONS | {",", "."}
_OPENERS = ("and", "then", "to", "finally", "please", ",")
_SPELLED_OUT = {"&": "and", "/": "or", ";": ".", "!": ".", "?": ".", ":": ","}


def tokenize(caption: str) -> Sentence:
    """Words and stops. Ego4D's names, "C" and "man X", become ones that a parser knows."""
    text = _MARKUP.sub(" ", unicodedata.normalize("NFKC", caption).replace("\u2019", "'"))
    text = _NEGATION.sub(lambda found: f"{_CONTRACTED.get(found[1].lower(), found[1])} not", text)
    words = [_SPELLED_OUT.get(word, word) for word in _WORD.findall(text)]
    plain: list[str] = []
    for index, written in enumerate(words):
        word, before = written.lower(), plain[-1] if plain else ""
        after = words[index + 1].lower() if index + 1 < len(words) else "."
        is_letter = len(word) == 1 and word.isalpha()
        if is_letter and (subject := _lettered_subject(plain, written, words[index + 1 :][:3])):
            plain[-subject:] = ["he"]
            continue
        if is_letter and before in grammar.PEOPLE:
            no_article = after in (*grammar.ARTICLES, *grammar.AUXILIARIES, "and", "'s", ",", ".")
            is_name = word != written and after in grammar.PREPOSITIONS  # "man A in the kitchen"
            if word not in "ai" or no_article or is_name:
                if len(plain) < 2 or plain[-2] not in grammar.ARTICLES:
                    plain.insert(-1, "the")
                continue
        elif word == "'s" and before in ("he", "him"):
            plain[-1] = "his"
            continue
        elif word == "c" and before not in grammar.ARTICLES:
            word = "him" if before in grammar.PREPOSITIONS or lexicon.is_verb(before) else "he"
            word = "he" if lexicon.is_third_person(after) and before not in ("to", "of") else word
        elif word in "oxyz" and len(word) == 1 and not plain:
            word = "he"
        elif word == "up" and _is_gerund_name(plain, after):
            plain[-1] += "-up"
            continue
        if plain or word not in ",.":
            plain.append(word)
    while plain and plain[-1] in ",.":
        plain.pop()
    return tuple(plain)


def _lettered_subject(before: list[str], letter: str, following: list[str]) -> int:
    """How many words before `letter` name a clause's subject with it, as in "waiter A wipes"."""
    subject = list(takewhile(lambda word: word not in _CLAUSE_OPENERS, reversed(before)))
    names = [word for word in subject if word not in grammar.ARTICLES]
    if not names or len(names) > 3 or lexicon.is_descriptive(subject[0]):
        return 0
    if any(lexicon.is_function_word(word) or lexicon.is_third_person(word) for word in names):
        return 0
    rest = (word.lower() for word in following if not lexicon.is_adverb(word.lower()))
    verb, after = (*rest, ".", ".")[:2]
    if verb in grammar.BE:
        return 0 if lexicon.is_participle(after) else len(subject)  # "part A is removed"
    # "open a sports bag" has the same word classes as "guard a opens door".
    has_verb = any(lexicon.is_verb(word) and word not in grammar.PEOPLE for word in names)
    could_be_article = letter == "a" or (letter == "A" and not "".join(following).islower())
    if could_be_article and (has_verb or subject[0] not in grammar.PEOPLE):
        found = lexicon.is_third_person(verb) and (after in grammar.ARTICLES or not has_verb)
    else:
        has_object = lexicon.could_be_verb(verb) and after in grammar.ARTICLES
        is_finite = lexicon.is_verb(verb) and (verb.endswith(("s", "ed")) or not has_verb)
        found = has_object or is_finite
    return len(subject) if found else 0


def _is_gerund_name(before: list[str], after: str) -> bool:
    """Does "up" join its neighbours in a name, as in "take washing up liquid"?"""
    if len(before) < 2 or not lexicon.is_gerund(before[-1]) or lexicon.is_function_word(after):
        return False
    opener = lexicon.verb_lemma(before[-2])
    if opener in grammar.PARTICLES or opener in grammar.ARTICLES:
        return True
    before_verbs = (*grammar.PHASE_VERBS, *grammar.PEOPLE, "be", "still")
    return lexicon.is_verb(opener) and opener not in before_verbs


def with_subject(words: Sentence) -> Sentence:
    """A parser reads "open fridge" as a noun phrase, but "they open fridge" as a sentence."""
    start = 0
    while start < len(words) and (lexicon.is_adverb(words[start]) or words[start] in _OPENERS):
        if words[start] in grammar.NEGATORS:
            return ("they", *words[start:])
        start += 1
    rest = words[start:]
    if not rest or _has_subject(rest):
        return rest
    if lexicon.is_gerund(rest[0]):
        return ("he", "is", *rest)
    return ("he" if lexicon.verb_lemma(rest[0]) != rest[0] else "they", *rest)


def _has_subject(words: Sentence) -> bool:
    first, second, third = (*words, "", "")[:3]
    if first in grammar.PEOPLE or not lexicon.could_be_verb(first) or second in ("'s", *grammar.BE):
        return True
    if lexicon.is_gerund(first) and not {"he", "she", ","}.isdisjoint(words):
        return not grammar.SUBJECTS.isdisjoint(words)
    is_noun = third in grammar.ARTICLES or not lexicon.is_verb(first)
    if is_noun and lexicon.is_third_person(second):
        return True  # "dog chases the ball"
    if lexicon.ends_subject(words[1:4]):
        return True  # "left hand holds the cup"
    return second in grammar.PEOPLE and lexicon.is_third_person(third)
