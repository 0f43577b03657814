"""What a page shows beside hits: how a query was read, its scores over a video, and spans' pairs.

None of it is public, so it stands beside `Run` and `Searcher` and not among their methods.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from dhd.api.run import Run
from dhd.api.searcher import Searcher
from dhd.cache.reader import FeatureCache
from dhd.cache.steps import concatenated_ranges
from dhd.retrieve.arguments import clean_phrase, clean_word
from dhd.retrieve.examples import example_features, segment_seconds
from dhd.retrieve.index.queries import Query, SimilarityEmbedding, SimilarityQuery
from dhd.retrieve.inputs import Input, row_batches, row_location
from dhd.retrieve.moments.hits import DEFAULT_SECONDS, typical_steps
from dhd.retrieve.results import Place, Prediction
from dhd.retrieve.words import KINDS

_MOST_WINDOWS = 2000


class Question(NamedTuple):
    """The arguments of `search` that say what to look for."""

    text: str | None = None
    condition: str | None = None
    object: str | None = None
    like: Input | None = None
    length: float | None = None


@torch.inference_mode()
def read_words(run: Run, cache: FeatureCache, question: Question) -> dict[str, Any]:
    """The `condition` and the `object` that a run searches for, and the `ignored` words."""
    condition, object = (
        None if word is None else clean_word(kind, word)
        for kind, word in zip(KINDS, question[1:3], strict=True)
    )
    ignored, trained = "", run._trained_words
    if question.text is not None:
        phrase = clean_phrase(question.text)
        condition, object, ignored = run._searcher.phrases.parse(phrase, condition, object)
    reading: dict[str, Any] = {"ignored": ignored}
    unknown = trained.unknown_words(condition, object)
    for side, (kind, word) in enumerate(zip(KINDS, (condition, object), strict=True)):
        reading[kind] = word and {"word": word, "new": bool(unknown[side])}
        if word and unknown[side]:
            embedding = torch.from_numpy(cache.embed_text(kind, [word], str(run.device))[0])
            reading[kind]["nearest"] = trained.nearest(side, embedding.to(run.device))
            reading[kind]["spelling"] = trained.spelling(side, word)
    return reading


@torch.inference_mode()
def scores_along(
    model: Run | Searcher, cache: FeatureCache, rows: NDArray[np.int64], question: Question
) -> list[tuple[float | None, float | None, float]]:
    """(start, end, score) of the clips `rows` of a video or, in a timeline, of its windows."""
    if isinstance(model, Run):
        cache = model.open_cache(cache)
    if (timeline := cache.timeline) is None:
        places = [row_location(cache, row) for row in rows.tolist()]
    else:
        row, video = int(rows[0]), cache.videos[rows[:1]]
        size = typical_steps(timeline, _window_seconds(model, question))
        stride = max(1, size // 4, int(timeline.counts[video[0]]) // _MOST_WINDOWS)
        first, sizes = timeline.windows(video, size, stride)
        places = [
            Place(cache.rows.path[row], *timeline.times(int(video[0]), step, step + count), row)
            for step, count in zip(first.tolist(), sizes.tolist(), strict=True)
        ]
    if not places:
        return []
    if isinstance(model, Run):
        query = _head_query(model, cache, question)
        batches = row_batches(*_as_rows(cache, places), model.device)
        scores = torch.cat([query.scores(features) for features in batches]).cpu().numpy()
    else:
        searcher = model._current()
        vector = model._query(searcher, question.text, question.like)
        if timeline is None:
            scores = searcher.vectors.scores(rows, vector)
        else:
            steps, uses = np.unique(concatenated_ranges(first, sizes), return_inverse=True)
            scores = searcher.vectors.scores(steps, vector)[uses].reshape(len(first), -1).mean(1)
    return [(p.start, p.end, score) for p, score in zip(places, scores.tolist(), strict=True)]


def predict_places(
    run: Run, cache: FeatureCache, places: Sequence[Place], **options: Any
) -> list[list[Prediction]]:
    """`run.predict` for cached clips or, in a timeline, for any spans of its rows' videos."""
    view, rows = _as_rows(run.open_cache(cache), places)
    return run.predict(rows.tolist(), cache=view, **options)


def _as_rows(
    cache: FeatureCache, places: Sequence[Place]
) -> tuple[FeatureCache, NDArray[np.int64]]:
    rows = np.array([place.row for place in places], np.int64)
    if cache.timeline is None:
        return cache, rows
    keyed = cache.keyed.take(rows.tolist())
    start, end = np.array([(place.start, place.end) for place in places], np.float64).T
    spans = replace(keyed, rows=replace(keyed.rows, start=start, end=end))
    return cache.view(spans), np.arange(len(places))


def _window_seconds(model: Run | Searcher, question: Question) -> float:
    if isinstance(model, Run):
        return question.length or model._searcher.training_seconds
    example = None if question.like is None else segment_seconds(question.like)
    # A cosine needs no whole action, so shorter windows can show where a moment begins and ends.
    return (question.length or example or DEFAULT_SECONDS) / 4


def _head_query(run: Run, cache: FeatureCache, question: Question) -> Query:
    if question.like is None:
        return run._searcher.word_query(cache, *question[:3])
    example = example_features(run._searcher.clip_table(cache), question.like, run.device)
    similarity = SimilarityEmbedding.of(run._trained_words, None)
    return SimilarityQuery(similarity, similarity.embed(example)[0])
