"""From a query to its hits: the best few, or all that are probable."""

import math
from itertools import compress, islice

import numpy as np

from dhd.search.candidates import Candidates, Scores
from dhd.search.corpus import too_few_steps
from dhd.search.filters import Selection
from dhd.search.marks import joined
from dhd.search.query import Query
from dhd.search.results import Hit, Hits

_FIRST_TRY, _GROWTH = 100, 8  # how many hits `all` asks the index for
_SAMPLE = 1 << 15
_NOT_QUITE_SURE = 0.9999  # 1 is for right marks


def best_hits(query: Query, chosen: Selection, top: int, exact: bool) -> Hits:
    found, is_all = _candidates(query, chosen, top, exact)
    ranking = found.scores - query.feedback.repeats(found.ids)
    return _hits(query, found, ranking, chosen, top, found.scores if is_all else None)


def probable_hits(query: Query, chosen: Selection, exact: bool) -> Hits:
    """The right marks, and then ever more of the index until the hits become improbable."""
    assert query.probability is not None
    top = _FIRST_TRY
    while True:
        found, is_all = _candidates(query, chosen, top, exact)
        is_probable = query.probability(found.scores) >= query.request.min_probability
        kept = Candidates(found.ids[is_probable], found.scores[is_probable])
        count, everything = (len(kept.ids), found.scores) if is_all else (top, None)
        hits = _hits(query, kept, kept.scores, chosen, count, everything)
        if is_all or len(hits) < top:
            hits[:0] = _right_marks(query, chosen, hits[0].score if hits else 0)
            return hits
        top *= _GROWTH


def _candidates(query: Query, chosen: Selection, top: int, exact: bool) -> tuple[Candidates, bool]:
    """Those that are not marked, and whether they are all that there are."""
    scorer, corpus = query.scorer, query.scorer.corpus
    marked = len(query.feedback.marks) // (4 if scorer.is_stepwise else 1)  # whose lists are long
    if not exact and (found := scorer.from_index(corpus, chosen, top + marked)) is not None:
        return query.feedback.unmarked(found), False
    if not len(ids := corpus.ids(chosen)) and not len(corpus.everything):
        raise too_few_steps(corpus.cache)
    return query.feedback.unmarked(scorer.scan(corpus, ids)), True


def _hits(
    query: Query,
    found: Candidates,
    ranking: Scores,
    chosen: Selection,
    top: int,
    everything: Scores | None,
) -> Hits:
    """`everything` has the scores of all that is chosen and not marked, if a scan gave them."""
    scorer, corpus, probability = query.scorer, query.scorer.corpus, query.probability
    order = Candidates(found.ids, ranking).order(corpus.enough_for(top))
    places = corpus.hits(found.ids[order], scorer.find_span, chosen, query.feedback.taken)
    picked = list(islice(places, top))
    order, hits = order[[rank for rank, _ in picked]], Hits()
    chances = [None] * len(order)
    if probability is not None:
        own = probability(found.scores[order]).clip(max=_NOT_QUITE_SURE)
        lowest, chances = float(found.scores[order].min(initial=math.inf)), own.tolist()
        sample, room = probability.sample, corpus.room(chosen)
        if everything is not None:
            sample, room = (
                everything[:: 1 + len(everything) // _SAMPLE],
                corpus.room(chosen, len(everything)),
            )
        hits.expected = float(own.sum()) + room * probability.share_below(lowest, sample)
    for (_, place), score, chance in zip(picked, ranking[order].tolist(), chances, strict=True):
        assert place.row is not None
        hits.append(Hit(place.path, place.start, place.end, score, place.row, chance))
    return hits


def _right_marks(query: Query, chosen: Selection, best: float) -> list[Hit]:
    """They get the best score, so that the scores stay in order."""
    cache = query.scorer.corpus.cache
    marks = joined([mark for mark in query.feedback.marks if mark.is_right])
    keys = cache.keyed.keys
    is_chosen = np.isin(keys[[mark.row for mark in marks]], keys[chosen.rows[chosen.rows >= 0]])
    return [Hit(*mark.place(cache)[:3], best, mark.row, 1.0) for mark in compress(marks, is_chosen)]
