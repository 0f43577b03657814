"""A rule-based labeller, which uses a dictionary and English word order but no model."""

from itertools import chain, takewhile

from dhd.datasets.captions import grammar, lexicon
from dhd.datasets.captions.clauses import Words, distant_particle
from dhd.datasets.captions.labels import NO_LABEL, Label, make_label, takes_preposition
from dhd.datasets.captions.sentences import Sentence

_NEXT_CLAUSE = ("and", "but", "then", "while", "before", "after", ",", ".")


def label_by_rules(sentence: Sentence) -> Label:
    """The first verb that has an object, and that object."""
    words = Words(sentence)
    verb = _first_verb(words)
    if verb is None:
        return NO_LABEL
    before = takewhile(lambda word: not lexicon.is_function_word(word), reversed(sentence[:verb]))
    subject = list(before)[::-1]
    verb, passive = _main_verb(words, verb)
    if passive and verb not in words.negated:
        particle = words[verb + 1] if words[verb + 1] in grammar.PARTICLES else ""
        return make_label(words[verb], particle, subject) if subject else NO_LABEL
    while verb is not None:
        verb, _ = _main_verb(words, verb)
        if any(label := _label_at(words, verb)):
            return label
        verb = _next_verb(words, verb)
    return NO_LABEL


def _first_verb(words: Words) -> int | None:
    places = range(len(words.words))
    for index in places:
        verb = words.skip_adverbs(index + 1)
        if words[index] in grammar.SUBJECT_PRONOUNS and lexicon.could_be_verb(words[verb]):
            return verb
        if words[index] in grammar.PEOPLE and lexicon.is_verb(words[verb]):
            return verb + lexicon.ends_subject(words.words[verb : verb + 3])
    finite = [
        index
        for index in places[1:]
        if words[index] in grammar.BE or lexicon.is_third_person(words[index])
        if words[index - 1] not in grammar.DETERMINERS
    ]
    sure = (i for i in finite if words[i] in grammar.BE or words[i + 1] in grammar.ARTICLES)
    # "a hand peeling a potato"
    gerunds = (
        i for i in places if lexicon.is_gerund(words[i]) and words[i + 1] in grammar.ARTICLES
    )
    return next(chain(sure, finite, gerunds), None)


def _main_verb(words: Words, verb: int) -> tuple[int, bool]:
    """Move past "is", "continues" and "tries to". Also says whether the verb is passive."""
    passive = False
    while True:
        after = words.skip_adverbs(verb + 1)
        if words[verb] in grammar.AUXILIARIES and lexicon.is_verb(words[after]):
            passive = words[verb] in grammar.BE and not words[after].endswith("ing")
            verb = after
        elif lexicon.verb_lemma(words[verb]) not in grammar.PHASE_VERBS:
            return verb, passive
        elif words[after] in ("to", "on") and lexicon.is_verb(words[after + 1]):
            verb = after + 1
        elif words[after].endswith("ing") and lexicon.could_be_verb(words[after]):
            verb = after
        else:
            return verb, passive


def _next_verb(words: Words, verb: int) -> int | None:
    for index in range(verb + 1, len(words.words)):
        after = words.skip_adverbs(index + 1)
        if words[index] in grammar.SUBJECT_PRONOUNS and lexicon.is_verb(words[after]):
            return after
        if words[index] in _NEXT_CLAUSE and _is_next_verb(words, verb, after):
            return after
        if words[index] == "to" and lexicon.is_infinitive(words[after], words[after + 1]):
            return after
    return None


def _is_next_verb(words: Words, verb: int, index: int) -> bool:
    """Tell "walks in and opens it" from "looks at the cups and plates"."""
    follows = words[index + 1]
    if not lexicon.is_verb(words[index]):
        return False
    if follows in grammar.ARTICLES or follows in grammar.PARTICLES or index <= verb + 3:
        return True
    return lexicon.is_third_person(words[index]) and not lexicon.is_function_word(follows)


def _label_at(words: Words, verb: int) -> Label:
    if verb in words.negated:
        return NO_LABEL
    lemma = lexicon.verb_lemma(words[verb])
    index, particle = verb + 1, ""
    while lexicon.is_adverb(words[index]) and words[index] not in grammar.PARTICLES:
        index += 1
    # "out of" and "up and down" say where; "picks up and drops" has a particle.
    says_where = words[index + 1] == "of" or words.is_back_and_forth(index)
    if lemma in grammar.TRAVELLING_VERBS and words[index] in ("up", "down"):
        says_where = says_where or words[index + 1] in grammar.ARTICLES
    is_idiom = words[index] == grammar.IDIOMS.get(lemma) and words[index + 1] == "of"
    if is_idiom or (words[index] in grammar.PARTICLES and not says_where):
        particle, index = words[index], index + 1
    if takes_preposition(words[verb], words[index]) or _adds_ingredient(words, lemma, index):
        particle, index = words[index], index + 1
    elif lemma in grammar.OBJECTLESS_VERBS:
        return NO_LABEL
    if particle and words[index] in grammar.PARTICLES:  # "puts back down the pan"
        particle, index = words[index], index + 1
    if words[index] in ("and", "or") and _is_next_verb(words, verb, index + 1):
        if lemma in grammar.BODY_VERBS:
            return NO_LABEL
        shared = _label_at(words, index + 1)[1]  # "washes and dries the cup"
        return make_label(words[verb], particle, shared.split()) if shared else NO_LABEL

    phrase, end = _noun_phrase(words, index)
    if lemma in grammar.GIVING_VERBS and words[end] in grammar.ARTICLES:  # "gives him the ball"
        phrase, end = _noun_phrase(words, end)
    if not phrase or (phrase[-1] in grammar.NOT_OBJECTS and lemma != "check"):
        return NO_LABEL
    if lemma == "use":  # "uses a wrench to tighten the nut" is about the nut
        purposes = (i + 1 for i in range(end, len(words.words)) if words[i] == "to")
        purpose = next((i for i in purposes if lexicon.is_infinitive(words[i], words[i + 1])), None)
        if purpose and any(label := _label_at(words, purpose)):
            return label
    particle = particle or _late_particle(words, lemma, end)
    return make_label(words[verb], particle or distant_particle(words, verb, end), phrase)


def _adds_ingredient(words: Words, lemma: str, index: int) -> bool:
    """Tell "pours in the milk" from "pours in the pan"."""
    if lemma not in grammar.ADDING_VERBS.get(words[index], ()):
        return False
    phrase, _ = _noun_phrase(words, index + 1)
    return bool(phrase) and lexicon.noun_lemma(phrase[-1]) not in grammar.CONTAINERS


def _noun_phrase(words: Words, index: int) -> tuple[list[str], int]:
    """The words of the noun phrase that starts at `index`, up to its head, and where it ends."""
    phrase: list[str] = []
    while True:
        word, after = words[index], words[index + 1]
        named = bool(phrase) and not lexicon.is_descriptive(phrase[-1])
        if word == "'s" or (word == "of" and (not phrase or lexicon.is_amount(phrase[-1], after))):
            phrase = []
        elif word in grammar.DETERMINERS or word[0].isdigit():
            if named and (word in grammar.DETERMINERS or lexicon.is_function_word(after)):
                break
            phrase = [*phrase, word] if named else []
        elif word in ("and", ",") and phrase and not named and lexicon.is_descriptive(after):
            if lexicon.is_function_word(after):
                break
        elif word in grammar.PRONOUNS:
            return phrase, index + (not phrase)
        elif lexicon.is_function_word(word) or word == "using" or word in grammar.BE:
            break
        elif lexicon.is_adverb(word):
            if phrase or lexicon.is_function_word(after):
                break
        elif named and _ends_phrase(phrase[-1], word, after):
            break
        else:
            phrase.append(word)
        index += 1
    return phrase, index


def _ends_phrase(noun: str, word: str, after: str) -> bool:
    """After a noun, is `word` something other than more of its name?"""
    last = lexicon.is_function_word(after) or lexicon.is_adverb(after)
    if word in ("back", "next", "close", "left", "right") and last:
        return True
    if lexicon.is_gerund(word):  # "the bowl containing the eggs", but "the salad dressing"
        return after in grammar.DETERMINERS or (last and not lexicon.is_noun(word))
    if lexicon.is_participle(word) and not lexicon.is_noun(word):  # "a bowl filled with water"
        return last
    if word in ("top", "bottom", "front"):
        return False
    return last and lexicon.is_descriptive(word) and not lexicon.is_gerund(noun)  # "wipes it dry"


def _late_particle(words: Words, lemma: str, index: int) -> str:
    """The particle of "picks the knife up", but not the preposition of "rolls it up the ramp"."""
    word, after = words[index], words[index + 1]
    if word == "back" and after in grammar.PARTICLES:
        return _late_particle(words, lemma, index + 1) or word
    if word in grammar.PARTICLES_OF_SOME_VERBS and after in (".", "with", "using"):
        return word
    if not grammar.is_particle(word, lemma) or words.is_back_and_forth(index):
        return ""
    begins_phrase = after in grammar.DETERMINERS or after in ("of", "it", "them")
    ends = lexicon.is_function_word(after) or lexicon.is_adverb(after) or after == "using"
    return word if ends and not begins_phrase else ""
