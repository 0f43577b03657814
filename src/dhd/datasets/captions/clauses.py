"""Clause boundaries, negation and distant particles, for which both labellers use word order."""

from functools import cached_property

from dhd.datasets.captions import grammar, lexicon
from dhd.datasets.captions.sentences import Sentence

_JOINERS = (grammar.CONJUNCTIONS | {",", ".", "instead"}) - {"or", "that"}


class Words:
    """A sentence that gives a full stop for any index out of range."""

    def __init__(self, words: Sentence) -> None:
        self.words = words

    def __getitem__(self, index: int) -> str:
        return self.words[index] if 0 <= index < len(self.words) else "."

    def skip_adverbs(self, index: int) -> int:
        while lexicon.is_adverb(self[index]) or self[index] == "then":
            index += 1
        return index

    def is_back_and_forth(self, index: int) -> bool:
        """Does a direction such as "up and down" start here?"""
        return self[index + 1] == "and" and self[index + 2] in (*grammar.PARTICLES, "forth")

    @cached_property
    def negated(self) -> set[int]:
        """The indexes from each negator to the end of its clause."""
        negated = set()
        first = None
        for index, word in enumerate(self.words):
            after = self[index + 1]
            is_negator = word in grammar.NEGATORS and after not in ("only", "just")
            if is_negator or (lexicon.verb_lemma(word), after) in grammar.NEGATING_PHRASES:
                first = index
            elif first is not None and word in _JOINERS:
                # "does not open the box and take the cup" negates both verbs.
                shares_negator = lexicon.is_base_verb(after)
                has_auxiliary = self[first - 1] in grammar.AUXILIARIES
                if not (word in ("and", ",") and shares_negator and has_auxiliary):
                    first = None
            elif first is not None and index > first + 1 and self[first - 1] in grammar.BE:
                # "a man who is not looking drops the cup"
                is_main_verb = lexicon.is_third_person(word) and after in grammar.ARTICLES
                first = None if is_main_verb else first
            if first is not None:
                negated.add(index)
        return negated


def separate_clauses(words: Sentence) -> Sentence:
    """Put the missing "and" into "opens the door walks into the room"."""
    padded = (*words, ".", ".")
    separated: list[str] = []
    verb = ""
    for index, word in enumerate(words):
        before = words[index - 1] if index else "."
        if not verb:
            finite = lexicon.is_third_person(word) and not lexicon.is_function_word(before)
            if finite or (before in grammar.SUBJECTS and lexicon.is_verb(word)):
                verb = "" if lexicon.ends_subject(padded[index : index + 3]) else word
        elif verb in grammar.BE and lexicon.is_gerund(word):
            verb = word
        elif before != verb and _begins_clause(verb, separated, *padded[index : index + 3]):
            separated.append("and")
            verb = word
        separated.append(word)
    return tuple(separated)


def _begins_clause(verb: str, head: list[str], word: str, after: str, further: str) -> bool:
    """Is `word` a second verb in the form of the first, and not the end of a compound noun?"""
    before, lemma = head[-1], lexicon.verb_lemma(word)
    is_unfinished = lexicon.is_descriptive(before) or before in grammar.PEOPLE | grammar.AUXILIARIES
    if is_unfinished and before not in ("it", "them", *grammar.PARTICLES):
        return False
    if not lexicon.is_verb(word) or verb in grammar.AUXILIARIES:
        return False
    has_object = after in ("it", "them") or (
        after in grammar.ARTICLES
        and further not in ("few", "bit", "little", "couple", "second", "time", "other", "way")
        and lexicon.verb_lemma(verb) not in grammar.GIVING_VERBS
    )
    # After a particle, the first verb's object is still to come: "picks up drinks from the bar".
    if before in grammar.PARTICLES and head[-2] == verb:
        intransitive = lexicon.verb_lemma(verb) in grammar.OBJECTLESS_VERBS | grammar.BODY_VERBS
        if not intransitive and not has_object:
            return False
    if not lexicon.is_third_person(verb) and not lexicon.is_gerund(verb):
        is_base = lexicon.verb_lemma(verb) == verb and lemma == word
        return is_base and word in grammar.SELDOM_NOUNS and after != "."
    if not lexicon.is_third_person(word):
        return False
    if has_object or lemma in grammar.SELDOM_NOUNS or not lexicon.is_noun(word):
        return True
    if lexicon.is_descriptive(after) or after in grammar.PARTICLES:
        # "a cup drinks" cannot be one plural noun.
        return head[-2] in ("a", "an") or after in grammar.VERB_PARTNERS.get(lemma, ())
    # A plural is seldom in the middle of a name: "opens the fridge grabs milk".
    return lexicon.verb_lemma(after) == after and lexicon.is_noun(after) and after != "next"


def distant_particle(words: Words, verb: int, start: int) -> str:
    """The particle of "switches the fan by the window on". The object's head ends at `start`."""
    lemma = lexicon.verb_lemma(words[verb])
    usual = [p for p, verbs in grammar.SEPARABLE_VERBS.items() if lemma in verbs]
    after_a_verb = False
    for index in range(start, len(words.words)):
        before, word, after, further = (words[index + step] for step in range(-1, 3))
        is_purpose = word == "to" and lexicon.is_infinitive(after, further)
        if word in _JOINERS or is_purpose or words.is_back_and_forth(index):
            break
        ends_clause = after in (*_JOINERS, "with", "using", "to") or lexicon.is_adverb(after)
        if word in usual and after in grammar.PREPOSITIONS:
            ends_clause = ends_clause or (word in grammar.PARTICLES and after != "of")
        is_noun = before in grammar.ARTICLES or before in ("upside", "to", "from", "in")
        # In "picks the towel that fell down", the particle is the other verb's.
        fits = word in usual or (grammar.is_particle(word, lemma) and not after_a_verb)
        if fits and ends_clause and not is_noun and not (word == "back" and after in usual):
            return word
        after_a_verb |= word in ("that", "with", *grammar.PRONOUNS, *grammar.AUXILIARIES)
        after_a_verb |= lexicon.is_gerund(word) or lexicon.is_participle(word)
    return ""
