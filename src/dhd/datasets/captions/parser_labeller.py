"""Labellers that read a dependency parse: spaCy's or Stanza's."""

from collections.abc import Iterator, Sequence
from functools import cache
from typing import Any

import spacy
from spacy.tokens import Doc, Token

from dhd.base.errors import explained
from dhd.datasets.captions import grammar, lexicon
from dhd.datasets.captions.clauses import Words, distant_particle
from dhd.datasets.captions.labels import NO_LABEL, Label, make_label, takes_preposition
from dhd.datasets.captions.sentences import Sentence

_BATCH = 256
# spaCy's English model and Universal Dependencies, which Stanza follows, name these differently.
_OBJECTS = ("dobj", "nsubjpass", "obj", "nsubj:pass")
_PARTICLES = ("prt", "compound:prt", "advmod")
_MODIFIERS = ("compound", "amod", "nmod", "nummod", "flat")
_CLAUSES = ("conj", "xcomp", "advcl", "parataxis")


@cache
def _spacy_pipeline() -> Any:
    with explained(
        "spaCy's English model could not be loaded",
        "Run `python -m spacy download en_core_web_sm`, or install spacy-model-en_core_web_sm "
        "from conda-forge.",
    ):
        return spacy.load("en_core_web_sm", exclude=["ner", "lemmatizer"])


def spacy_labels(sentences: Sequence[Sentence]) -> Iterator[Label]:
    parser = _spacy_pipeline()
    documents = (Doc(parser.vocab, words=[*words, "."]) for words in sentences)
    return map(_label_of, parser.pipe(documents, batch_size=_BATCH))


def stanza_labels(sentences: Sequence[Sentence]) -> Iterator[Label]:
    with explained("--second stanza needs Stanza", "Install dhd's extra `stanza`."):
        import stanza
    with explained(
        "Stanza's English model could not be loaded",
        "Run stanza.download('en') where there is a network, or use --second rules.",
    ):
        parser = stanza.Pipeline(
            "en",
            processors="tokenize,pos,lemma,depparse",
            tokenize_pretokenized=True,
            download_method="reuse_resources",
            logging_level="WARN",
        )
    for first in range(0, len(sentences), _BATCH):
        batch = [[*words, "."] for words in sentences[first : first + _BATCH]]
        yield from labels_of_stanza_document(parser(batch))


def labels_of_stanza_document(document: Any) -> list[Label]:
    vocabulary, labels = spacy.Vocab(), []
    for sentence in document.sentences:
        # Stanza counts from 1, and gives a root the head 0. In spaCy, a root is its own head.
        rows = [(w.text, w.upos, (w.head or w.id) - 1, w.deprel) for w in sentence.words]
        words, pos, heads, deps = map(list, zip(*rows, strict=True))
        labels.append(_label_of(Doc(vocabulary, words=words, pos=pos, heads=heads, deps=deps)))
    return labels


def _label_of(parse: Doc) -> Label:
    """The first verb that has an object, going down from the root, and that object."""
    words = Words(tuple(token.text for token in parse))
    labels = (_first_label(words, token) for token in parse if token.head == token)
    return next(filter(any, labels), NO_LABEL)


def _children(head: Token, *relations: str) -> list[Token]:
    return [child for child in head.children if child.dep_ in relations]


def _first_label(words: Words, verb: Token) -> Label:
    own = _own_label(words, verb)
    if own != NO_LABEL and own[0] != "use":
        return own
    for clause in _children(verb, *_CLAUSES):
        # "takes spreading knife" has one verb, and "keeps spreading butter" has two.
        adjoins = grammar.PARTICLES.issuperset(words.words[verb.i + 1 : clause.i])
        if clause < verb or (adjoins and lexicon.verb_lemma(verb.text) not in grammar.PHASE_VERBS):
            continue
        is_purpose = words[clause.i - 1] == "to"
        if (own == NO_LABEL or is_purpose) and any(label := _first_label(words, clause)):
            return label
    return own


def _own_label(words: Words, verb: Token) -> Label:
    if verb.pos_ != "VERB" or verb.i in words.negated:
        return NO_LABEL
    lemma, particle = lexicon.verb_lemma(verb.text), ""
    for word in (child.text for child in _children(verb, *_PARTICLES)):
        is_particle = word in grammar.PARTICLES or word in grammar.PARTICLES_OF_SOME_VERBS
        if is_particle or takes_preposition(verb.text, word):
            particle = word
    nouns = [] if lemma in grammar.OBJECTLESS_VERBS else _children(verb, *_OBJECTS)[-1:]
    for preposition, noun in _prepositional(verb):
        if not nouns and takes_preposition(verb.text, preposition):
            particle, nouns = preposition, [noun]
    shares_objects = lemma not in grammar.OBJECTLESS_VERBS | grammar.BODY_VERBS
    for other in _children(verb, "conj"):  # "washes and dries the cup"
        if shares_objects and not nouns and other.i <= verb.i + 2 + bool(particle):
            nouns = _children(other, "dobj", "obj")
    if not nouns:
        return NO_LABEL
    if not particle and nouns[0] > verb:
        particle = distant_particle(words, verb.i, nouns[0].i + 1)
    return make_label(verb.text, particle, _noun_phrase(words, nouns[0]))


def _prepositional(head: Token) -> Iterator[tuple[str, Token]]:
    """spaCy hangs the noun from the preposition, and Stanza the preposition from the noun."""
    for word in _children(head, "prep"):
        yield from ((word.text, noun) for noun in _children(word, "pobj"))
    for noun in _children(head, "obl", "nmod"):
        yield from ((word.text, noun) for word in _children(noun, "case"))


def _noun_phrase(words: Words, noun: Token) -> Sentence:
    if lexicon.is_amount(noun.text, words[noun.i + 2]) or lexicon.is_function_word(noun.text):
        for preposition, whole in _prepositional(noun):
            if preposition == "of":
                return _noun_phrase(words, whole)
    start = noun
    while (
        start.i and (before := start.nbor(-1)).dep_ in _MODIFIERS and start <= before.head <= noun
    ):
        start = before
    return words.words[start.i : noun.i + 1]
