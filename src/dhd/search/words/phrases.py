"""Parsing an English phrase, such as "opening the door", as a condition and an object."""

from collections.abc import Callable
from functools import cached_property
from itertools import islice, product
from typing import NamedTuple

from dhd.base.errors import DhdError
from dhd.manifest.vocabulary import Vocabulary
from dhd.search.words.english import (
    ADVERBS,
    AMOUNTS,
    DETERMINERS,
    ENDING,
    FILLERS,
    MEDIA_NOUNS,
    PARTICLES,
    PASSIVE,
    PEOPLE,
    PLACEHOLDERS,
    PREPOSITIONS,
    UNINFLECTED,
    base_forms,
    is_inflected,
    opening_length,
    split_words,
)

WHOLE_SENTENCE = "shows"
"""The condition of a label whose object is all of a sentence, which is not just a pair."""
_MAX_WORDS = 40
_BEFORE_NOUNS = (DETERMINERS | PREPOSITIONS) - {"to", "for", "by"}  # "a knife for cutting"


class _Match(NamedTuple):
    label: str | None = None
    positions: tuple[int, ...] = ()
    """Where in the phrase the label's words stand."""
    changes: int = 0
    """How far they are from the label's in inflection, and whether they are out of order."""


class Reading(NamedTuple):
    """What a query names."""

    condition: str | None = None
    object: str | None = None
    ignored: str = ""
    """The words that say something else."""

    def __str__(self) -> str:
        named = zip(("condition", "object"), self, strict=False)
        return " and ".join(f"the {kind} {word!r}" for kind, word in named if word)


class _Labels:
    """The conditions or the objects. Two words match if they share one of their `forms`."""

    def __init__(self, labels: tuple[str, ...], forms: Callable[[str], frozenset[str]]) -> None:
        self._forms = forms
        self._by_form: dict[str, dict[str, list[str]]] = {}
        """By each form of their first word, the labels with their words."""
        for label in labels:
            words = split_words(label)
            if words := [word for word in words if word not in PLACEHOLDERS] or words:
                for form in forms(words[0]):
                    self._by_form.setdefault(form, {})[label] = words

    def matches(self, words: list[str]) -> list[_Match]:
        forms = [self._forms(word) for word in words]
        matches = []
        for start, first_forms in enumerate(forms):
            labels = (self._by_form.get(form, {}).items() for form in first_forms)
            for label, wanted in sorted(item for items in labels for item in items):
                positions = [start]
                for word in wanted[1:]:
                    onwards = [*range(positions[-1], len(words)), *range(positions[-1])]
                    free = (i for i in onwards if i not in positions)
                    positions += islice((i for i in free if forms[i] & self._forms(word)), 1)
                if len(positions) == len(wanted):
                    # "lying" is nearer to its base "lie" than to that one's past, "lay".
                    found = zip(positions, wanted, strict=True)
                    changes = sum((word != words[i]) + (word not in forms[i]) for i, word in found)
                    changes += positions != sorted(positions)
                    matches.append(_Match(label, tuple(positions), changes))
        return list(dict.fromkeys(matches))


class PhraseParser:
    """Finds known words under any inflection, in any order. What is left may be a new word."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._sides = (vocabulary.conditions, vocabulary.objects)
        self._as_typed = [_Labels(side, lambda word: frozenset({word})) for side in self._sides]

    @cached_property
    def _inflected(self) -> list[_Labels]:
        """Loads a dictionary, which a phrase of known words as they stand can do without."""
        return [_Labels(side, base_forms) for side in self._sides]

    def read(self, text: str, condition: str | None = None, object: str | None = None) -> Reading:
        """`text` is normalised. A primitive that is given already is not looked for."""
        phrase = _Phrase(text)
        given = (condition, object)
        needed = {i for i, word in enumerate(phrase.words) if word not in UNINFLECTED}
        parses = phrase.parses(self._as_typed, given, needed)
        if any(ENDING.search(phrase.words[i]) for i in needed):  # "he slices", of object "slices"
            parses = [parse for parse in parses if phrase.is_literal(*parse)]
        parses = parses or phrase.parses(self._inflected, given, set())
        first, second = max(parses, key=lambda parse: phrase.sort_key(*parse))
        rest = [i for i in phrase.content if i not in first.positions + second.positions]
        condition, object = condition or first.label, object or second.label

        new = [i for i in rest if phrase.words[i] not in ADVERBS]
        verb = [] if condition else phrase.new_condition(new, second, object is not None)
        new = [i for i in new if i not in verb]
        start = min(verb or first.positions, default=-1)
        noun = [] if object else phrase.new_object(new, start)
        if not (first.positions or second.positions or verb or noun or rest):
            example = " ".join(side[0] for side in self._sides if side) or "open door"
            raise DhdError(
                f"The phrase {text!r} names no condition or object. Write one such as {example!r}."
            )
        if not (condition or object or verb or noun):
            noun = rest
        condition, object = condition or phrase.at(verb) or None, object or phrase.at(noun) or None
        return Reading(condition, object, phrase.at([i for i in rest if i not in verb + noun]))


class _Phrase:
    """The words of a query, and what their order says about them."""

    def __init__(self, text: str) -> None:
        self.text, self.words = text, split_words(text)
        if len(self.words) > _MAX_WORDS:
            raise DhdError(f"The phrase has over {_MAX_WORDS} words. Name one action or thing.")
        opening = opening_length(self.words)
        if opening == len(self.words) and not PEOPLE.isdisjoint(self.words[-1:]):
            opening -= 1  # "a man" is all that is asked for
        self.content = [i for i in range(opening, len(self.words)) if self._is_content(i)]
        """The positions of the words that could name a condition or an object."""

    def at(self, positions: list[int]) -> str:
        return " ".join(self.words[i] for i in positions)

    def parses(
        self, sides: list[_Labels], given: tuple[str | None, ...], needed: set[int]
    ) -> list[tuple[_Match, ...]]:
        """The conditions and objects that the words allow, and that fill the `needed` positions."""
        options = [
            [_Match(), *(labels.matches(self.words) if word is None else [])]
            for labels, word in zip(sides, given, strict=True)
        ]
        filling = ((c, o) for c, o in product(*options) if needed <= {*c.positions, *o.positions})
        return [parse for parse in filling if self._allows(*parse)]

    def _allows(self, condition: _Match, object: _Match) -> bool:
        if not set(condition.positions).isdisjoint(object.positions):
            return False
        if not object.positions or self.is_literal(condition, object):
            return True
        first, last = min(object.positions), max(object.positions)
        between = (self.words[i] for i in range(first, last) if i not in object.positions)
        if any(word in PREPOSITIONS or word == "and" for word in between):
            return False  # "food from the box" is no "food box"
        others = [i for i in self.content if i not in condition.positions + object.positions]
        others = [i for i in others if self.words[i] not in ADVERBS]
        verb = condition.positions or self._verb(others)[:1]
        if not verb:
            return True
        if min(verb) > last:
            # The known word is no verb in "soap on hands", and no object in "a knife cuts a mango".
            after = max(verb) + 1
            is_bare = last not in self.content and after in others  # "a man peels mangoes"
            has_article = after + 1 in others and self.words[after] in DETERMINERS
            has_own_object = has_article or (is_bare and self.words[after] not in PREPOSITIONS)
            return not (has_own_object or self._follows(min(verb), _BEFORE_NOUNS))
        if (condition.label or "").count("something") > 1:
            return True  # either thing of "dropping something into something" may be its object
        # The object is the mango in "cut a mango with a knife" and "a mango is cut with a knife".
        is_passive = self._is_passive(min(verb))
        named = [i for i in others if i < first and (i > min(verb) or is_passive) and i not in verb]
        named = [i for i in named if self.words[i] not in PREPOSITIONS]
        return not named or PREPOSITIONS.isdisjoint(self.words[named[0] : first])

    def sort_key(self, condition: _Match, object: _Match) -> tuple[float, ...]:
        """The likeliest parse has the largest key."""
        positions = (*condition.positions, *object.positions)
        is_verb = any(not self._follows(i, DETERMINERS) for i in condition.positions[:1])
        both = bool(condition.positions and object.positions)
        # A lone known word after other words is their object; before them, their condition.
        leads = is_verb and (
            both
            or condition.positions[0] <= min(self.content, default=_MAX_WORDS)
            or self._follows(condition.positions[-1] + 2, DETERMINERS)
        )
        return (
            self.text in (condition.label, object.label),
            self.is_literal(condition, object),
            sum(i in self.content for i in positions),
            -(_gaps(object.positions) > 0),
            # "the cut" is a thing, but in "the red door" the article belongs to the object.
            is_verb or both or not condition.positions,
            len(positions),
            both and condition.positions[0] < object.positions[0],
            leads,
            bool(object.positions),
            self._ends_its_run(object, condition),  # a "dish towel" is a towel
            -min(object.positions, default=0),
            -condition.changes - object.changes,
            -_gaps(condition.positions),
        )

    def new_condition(self, free: list[int], object: _Match, has_object: bool) -> list[int]:
        """Which of the `free` positions, whose words the run does not know, are the condition."""
        if not has_object:
            run = self._verb(free)
            if len(free) == 1:
                return run if self.at(run).endswith("ing") else []
            return self._with_particle(run[:1] if run[-1:] == free[-1:] else run)
        first = min(object.positions, default=len(self.words))
        before = [i for i in free if i < first]
        if run := self._verb(before):
            return self._with_particle(run)
        if before and (before[-1] == first - 1 or not object.positions):  # "a bright red door"
            return list(range(_run_start(before[-1], before), before[-1] + 1))
        return self._verb([i for i in free if i > first])

    def new_object(self, free: list[int], verb: int) -> list[int]:
        free = [i for i in free if self.words[i] not in PREPOSITIONS]
        return _first_run([i for i in free if i > verb or self._is_passive(verb)] or free)

    def _verb(self, free: list[int]) -> list[int]:
        """The first run of these positions that stands where a verb could."""
        for i in free:
            start = _run_start(i, free)
            is_noun = self._follows(start, _BEFORE_NOUNS) or self.words[start] in PREPOSITIONS
            # "The chef lifts" has a verb, and "the bowling pins" has none.
            goes_on = self.words[i].endswith("ing") or i + 1 < len(self.words)
            if not is_noun or (i > start and goes_on and is_inflected(self.words[i])):
                return _first_run([position for position in free if position >= i])
        return []

    def _with_particle(self, verb: list[int]) -> list[int]:
        after = verb[-1] + 1 if verb else len(self.words)
        return verb if PARTICLES.isdisjoint(self.words[after : after + 1]) else [*verb, after]

    def _is_content(self, position: int) -> bool:
        word = self.words[position]
        if word in MEDIA_NOUNS:  # "door videos", but "take a photo"
            return self._follows(position, DETERMINERS)
        is_amount = word in AMOUNTS and self.words[position + 1 : position + 2] == ["of"]
        return word not in FILLERS and not is_amount

    def _is_passive(self, verb: int) -> bool:
        return self._follows(verb, PASSIVE) and not self.words[verb].endswith("ing")

    def is_literal(self, condition: _Match, object: _Match) -> bool:
        return self.text in (object.label, f"{condition.label} {object.label}")

    def _ends_its_run(self, object: _Match, condition: _Match) -> bool:
        after = max(object.positions, default=len(self.words)) + 1
        is_other = after in self.content and after not in condition.positions
        return not is_other or self.words[after] in PREPOSITIONS or self.words[after] in ADVERBS

    def _follows(self, position: int, words: frozenset[str]) -> bool:
        return 0 < position <= len(self.words) and self.words[position - 1] in words


def _run_start(position: int, positions: list[int]) -> int:
    while position - 1 in positions:
        position -= 1
    return position


def _gaps(positions: tuple[int, ...]) -> int:
    return max(positions) - min(positions) + 1 - len(positions) if positions else 0


def _first_run(positions: list[int]) -> list[int]:
    return [i for count, i in enumerate(positions) if i == positions[0] + count]
