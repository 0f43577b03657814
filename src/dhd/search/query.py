"""A request made ready to answer: its scorers added up, and what its marks taught them."""

from dataclasses import replace
from functools import cached_property
from itertools import compress

import numpy as np

from dhd.base.errors import DhdError
from dhd.search.combine import combined
from dhd.search.context import Context
from dhd.search.feedback import Feedback
from dhd.search.inputs import segments_of
from dhd.search.marks import Mark, read_marks
from dhd.search.probability import Probability
from dhd.search.request import SearchRequest, several
from dhd.search.scorers import all_scorers
from dhd.search.scorers.base import Scorer
from dhd.search.scorers.sentence import Sentence
from dhd.search.scorers.without import Without
from dhd.search.sequence import Sequence, split_sequence


class Query:
    """`scorer` ranks, and `reading()` tells how a run understood the words."""

    def __init__(self, context: Context, request: SearchRequest) -> None:
        is_split = context.cache.timeline is not None and isinstance(request.text, str)
        texts = split_sequence(request.text or "") if is_split else [request.text]
        terms = [_terms(context, replace(request, text=text)) for text in texts]
        parts = list(map(combined, terms))
        unproven = (own for own in terms if not any(term.has_seen_it for term in own))
        self._unproven = [t.vector for own in unproven for t in own if isinstance(t, Sentence)]
        marks = []
        if request.marks is not None:
            marks = read_marks(request.marks, context.clips, request.name)
        self.feedback = Feedback(Sequence(request, parts) if parts[1:] else parts[0], marks)
        # A run flatters the marks that it trained on, so the sentence alone gives their scores.
        sentences = [term for term in terms[0] if isinstance(term, Sentence)]
        if sentences and not parts[1:] and (known := _trained_on(context, marks)):
            self.feedback.take_scores(Feedback(sentences[0], marks), known)
        self.request, self.scorer = request, self.feedback.scorer
        self.reading = self.scorer.reading

    @cached_property
    def probability(self) -> Probability | None:
        """A head would have to score many more clips for it, so it waits to be asked."""
        is_wanted = self.scorer.is_stepwise or self.request.all or self.request.marks is not None
        return Probability(self.feedback, self._unproven) if is_wanted else None


def _trained_on(context: Context, marks: list[Mark]) -> set[Mark]:
    if context.run is None or context.detector is None or not marks:
        return set()
    rows, start, end = (np.array([getattr(m, n) for m in marks]) for n in ("row", "start", "end"))
    return set(
        compress(marks, context.run.was_trained_on(segments_of(context.cache, rows, start, end)))
    )


def query_options(request: SearchRequest) -> list[str]:
    """The request's given fields that say what to look for."""
    names = dict.fromkeys(name for scorer in all_scorers() for name in scorer.options)
    return [name for name in names if several(getattr(request, name))]


def _terms(context: Context, request: SearchRequest) -> list[Scorer]:
    given = set(query_options(request))
    if given <= set(Without.options):
        raise DhdError("The query is empty. Give words, or an example with --like.")
    able = [kind for kind in all_scorers() if given & set(kind.options)]
    able = [kind for kind in able if kind.applies(context, request)]
    if unanswered := sorted(given.difference(["text"], *(kind.options for kind in able))):
        raise DhdError(
            f"{' and '.join('--' + name.replace('_', '-') for name in unanswered)} needs a "
            f"trained run, but {context.cache.path} is a cache. Leave it out, or give a run."
        )
    terms = [kind(context, request) for kind in able]
    return [term for term in terms if term.weight] or terms[:1]
