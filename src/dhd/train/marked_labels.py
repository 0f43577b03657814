"""The marks of searches, as labels to train on."""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from dhd.base.dictionary import lemmatizer
from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.manifest.in_memory import ManifestSource
from dhd.manifest.label_cells import label_cells
from dhd.manifest.read_write import read_manifest
from dhd.manifest.rows import Rows
from dhd.manifest.vocabulary import Vocabulary, split_pairs
from dhd.search.filters import ClipTable
from dhd.search.marks import Mark, joined, read_marks
from dhd.search.sequence import split_sequence
from dhd.search.words.english import split_words
from dhd.search.words.phrases import WHOLE_SENTENCE, PhraseParser
from dhd.train.timeline_labels import held_out_steps

_NEGATIONS = frozenset({"no", "not", "never", "nobody", "without", "t"})


def with_marks(cache: FeatureCache, marks: ManifestSource) -> tuple[Rows, Rows | None]:
    """The cache's rows followed by the right marks as train rows, and the wrong marks.

    Left out are the marks on held-out footage, and the right ones that a row says already.
    """
    if cache.timeline is None:
        raise DhdError(f"--marks trains on a timeline, but {cache.path} holds clips. Leave it out.")
    footage, is_held_out = cache.with_other_clips(), held_out_steps(cache)
    pairs, by_pair = set(split_pairs(cache.rows, "train")), defaultdict(list)
    readings: dict[str, tuple[str, str] | None] = {}
    for mark in read_marks(marks, ClipTable(footage, quiet=True)):
        if not mark.query:
            raise DhdError(f"{mark.origin}: a mark needs its sentence, in a column 'query'.")
        if mark.query not in readings:
            readings[mark.query] = _pair_of(mark.query, Vocabulary.of_pairs(pairs))
            pairs.update(filter(None, [readings[mark.query]]))
        if (pair := readings[mark.query]) and not is_held_out[mark.first : mark.last].any():
            by_pair[pair].append(mark)

    def row(mark: Mark, pair: tuple[str, str]) -> dict[str, object]:
        span = {"path": footage.rows.path[mark.row], "start": mark.start, "end": mark.end}
        return span | dict(zip(("condition", "object"), label_cells(pair), strict=True))

    right, wrong = list[dict[str, object]](), list[dict[str, object]]()
    for pair, own in by_pair.items():
        is_pair = np.equal(cache.rows.condition, pair[0]) & np.equal(cache.rows.object, pair[1])
        first, last = cache.row_steps(np.flatnonzero(is_pair & np.equal(cache.rows.split, "train")))
        for mark in joined([mark for mark in own if mark.is_right]):
            if not (
                (2 * first <= mark.first + mark.last) & (mark.first + mark.last < 2 * last)
            ).any():
                right.append(row(mark, pair) | {"split": "train"})
        wrong += [row(mark, pair) for mark in own if not mark.is_right]
    if len(right) + cache.rows.split.count("train") < 2:
        raise DhdError("Training needs at least 2 right marks of a sentence, or labels. Mark more.")
    rows = cache.rows.followed_by(read_manifest(right)) if right else cache.rows
    return replace(rows, pairs={}), read_manifest(wrong) if wrong else None


def _pair_of(query: str, known: Vocabulary) -> tuple[str, str] | None:
    """The sentence's two words in their base forms or, if it says more or less, all of it."""
    if len(split_sequence(query)) > 1 or query.startswith("clips like "):
        log.warning("The marks of %r are left out: it is not one thing in words.", query)
        return None
    try:
        condition, object, ignored = PhraseParser(known).read(query)
    except DhdError:
        condition = object = ignored = None
    if ignored or not (condition and object) or _NEGATIONS.intersection(split_words(query)):
        return WHOLE_SENTENCE, query
    if 0 <= query.find(object) < query.find(condition) and condition not in known.condition_ids:
        return WHOLE_SENTENCE, query  # "a sink full of toys" has no verb
    if condition not in known.condition_ids:
        verb, *rest = condition.split()
        condition = " ".join([_base_form(verb, "VERB"), *rest])
    if object not in known.object_ids:
        *rest, noun = object.split()
        object = " ".join([*rest, _base_form(noun, "NOUN")])
    log.info("The marks of %r are labels of %r and %r.", query, condition, object)
    return condition, object


def _base_form(word: str, kind: str) -> str:
    forms = lemmatizer().getAllLemmas(word, kind)
    if not forms and word.endswith(("s", "ing")):
        forms = lemmatizer().getAllLemmasOOV(word, kind)
    return str(forms.get(kind, [word])[0])
