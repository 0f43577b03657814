"""What happens when: the spans of a timeline in which a run recognises a pair."""

from collections.abc import Iterator

import numpy as np

from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.predict.plausibility import Plausibility, Predict
from dhd.predict.results import Event, Prediction
from dhd.runs.trained import TrainedRun
from dhd.search.corpus import Windows, too_few_steps
from dhd.search.filters import ClipTable
from dhd.search.request import Filter


def find_events(
    run: TrainedRun,
    cache: FeatureCache,
    predict: Predict,
    where: Filter | None,
    seconds: float,
    min_score: float | None,
) -> list[Event]:
    """In the order of the rows, and then of time."""
    timeline = cache.timeline
    assert timeline is not None
    clips, length = ClipTable(cache), timeline.steps_in(seconds)
    chosen, windows = clips.select(where), Windows(clips, length, length // 4)
    if not len(ids := windows.ids(chosen)):
        raise too_few_steps(cache)
    plausibility = Plausibility(run, predict) if min_score is None else None
    answers: dict[int, list[Prediction]] = {}
    ratings: dict[int, float] = {}
    for part, view in windows.as_rows(ids):
        found = predict(range(len(part)), cache=view)
        scores = np.array([best.score for best, *_ in found])
        if plausibility is None:
            rated = np.where(scores >= min_score, scores, np.nan)
        else:
            rated = plausibility.ratings(view, np.arange(len(part)), scores)
        for i in np.flatnonzero(~np.isnan(rated)).tolist():
            answers[int(part[i])], ratings[int(part[i])] = found[i], rated[i]
    answers = dict(sorted(answers.items(), key=lambda item: -ratings[item[0]]))

    events = []
    for first, last, window in _spans(windows, answers):
        video = int(timeline.video_at(window))
        row = int(chosen.rows[video])
        events.append(
            Event(cache.rows.path[row], *timeline.times(video, first, last), row, answers[window])
        )
    if not events:
        log.info("Nothing fits anywhere. --min-score=-inf lists the best pair for every stretch.")
    return sorted(events, key=lambda event: (event.row, event.start or 0))


def _spans(
    windows: Windows, answers: dict[int, list[Prediction]]
) -> Iterator[tuple[int, int, int]]:
    """Runs of steps with one pair, each with its best window. `answers` has the best first.

    The best windows take their steps first. The others then fill the gaps about their middles.
    """
    order, steps = np.array(list(answers), np.int64), len(windows.timeline)
    sizes = windows.sizes(order)
    owners = np.full(steps, -1)  # by step, the rank of its window
    for rank, (first, size) in enumerate(zip(order, sizes, strict=True)):
        own = owners[first : first + size]
        if 4 * (own >= 0).sum() <= size:
            own[own < 0] = rank
    for rank, (first, size) in enumerate(zip(order, sizes, strict=True)):
        own = owners[first + size // 4 : first + size - size // 4]
        own[own < 0] = rank

    ids: dict[tuple[object, ...], int] = {}
    videos = zip(windows.timeline.video_at(order), answers.values(), strict=True)
    names = ((video, best.condition, best.object) for video, (best, *_) in videos)
    labels = np.array([*(ids.setdefault(name, len(ids)) for name in names), -1])[owners]
    firsts = np.flatnonzero(np.diff(labels, prepend=-2))
    for first, last in zip(firsts.tolist(), [*firsts[1:].tolist(), steps], strict=True):
        if labels[first] >= 0:
            rank = owners[first:last].min()
            if 2 * (last - first) >= sizes[rank]:
                yield first, last, int(order[rank])
