"""`dhd eval --moments`: how often a search finds the span that a sentence describes."""

import logging
from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.base.progress import log, progress
from dhd.cache.reader import FeatureCache
from dhd.manifest.read_write import CAPTION_NAMES, local_rows, read_manifest_table
from dhd.runs.trained import TrainedRun
from dhd.search.engine import Engine
from dhd.search.moments.boundaries import iou
from dhd.search.query import Query
from dhd.search.request import SearchRequest
from dhd.search.results import Hit
from dhd.search.words.checks import clean_word

IOUS = (0.3, 0.5, 0.7)
RANKS = (1, 5, 10)


class Moments:
    """A table of sentences, each with the video and the span that it describes."""

    def __init__(
        self, path: Path, cache: FeatureCache, split: str, run: TrainedRun | None = None
    ) -> None:
        if cache.timeline is None:
            raise DhdError(
                f"Moments are found in a timeline, but {cache.path} holds clips. Make a cache with "
                "--timeline. A run takes it as --cache."
            )
        table = read_manifest_table(path, needs="path")
        texts, rows = table.column(*CAPTION_NAMES, "query"), local_rows(table)
        self.split = split if any(rows.split) else None
        kept = [row for row, name in enumerate(rows.split) if name == (self.split or "")]
        if not kept:
            other = next(filter(None, rows.split))
            raise DhdError(f"{path} has no {split} rows. Use --split {other}.")
        self.texts = []
        for row in kept:
            if np.isnan(rows.start[row]) or np.isnan(rows.end[row]):
                raise table.error(row, "a moment needs a start and an end. Give both, in seconds.")
            try:
                self.texts.append(clean_word("text", texts[row]))
            except DhdError as error:
                raise table.error(row, str(error)) from error
        self.rows = rows.take(kept)
        if run is not None and self.split != "train":
            is_new = ~run.was_trained_on(cache.relabelled(self.rows))
            if not is_new.any():
                raise DhdError(f"{run.path} trained on every moment of {path}. Use other footage.")
            self.rows = self.rows.take(np.flatnonzero(is_new).tolist())
            self.texts = list(compress(self.texts, is_new))
        self.left_out = len(kept) - len(self.texts)
        self.videos = cache.relabelled(self.rows).videos


def moment_recall(engine: Engine, path: Path, split: str, length: float | None) -> dict[str, Any]:
    """A sentence in which a run finds nothing to search for counts as a miss."""
    moments, everything = Moments(path, engine.cache, split, engine.run), engine.clips.select()
    row_videos, count = engine.cache.videos, len(moments.texts)
    own = np.zeros(count)
    in_video, found = np.zeros((2, count, max(RANKS)), bool)
    groups = _scorers(engine, moments, length)
    with progress("Searching", count) as advance:
        while groups:  # a scorer is dropped after use: it may hold a whole encoded vocabulary
            scorer, numbers = groups.pop()
            with _without_word_notices():
                hits = engine.find(scorer, everything, max(RANKS), exact=False)
            videos = row_videos[[hit.row for hit in hits]]
            for number in numbers:
                video = moments.videos[number]
                span = moments.rows.start[number], moments.rows.end[number]
                in_video[number, : len(hits)] = videos == video
                found[number, : len(hits)] = (videos == video) & (_ious(hits, *span) >= 0.5)
                best = engine.find(scorer, everything.only(video), 1, exact=True)
                own[number] = _ious(best, *span).max(initial=0)
            advance(len(numbers))

    def percent(values: Any) -> float:
        return 100 * float(values.mean())

    return {
        "split": moments.split,
        "queries": count,
        "left_out": moments.left_out,
        "videos": everything.count,
        "recall_at_iou": {str(least): percent(own >= least) for least in IOUS},
        "mean_iou": percent(own),
        "collection": {
            name: {str(k): percent(right[:, :k].any(1)) for k in RANKS}
            for name, right in (("moment_recall_at", found), ("video_recall_at", in_video))
        },
    }


def _ious(hits: list[Hit], start: float, end: float) -> NDArray[np.float64]:
    spans = np.array([(hit.start or 0, hit.end or 0) for hit in hits]).reshape(-1, 2)
    return iou(spans[:, 0], spans[:, 1], np.array(start), np.array(end))


def _scorers(
    engine: Engine, moments: Moments, length: float | None
) -> list[tuple[Query, list[int]]]:
    """Each distinct query, with the numbers of its moments."""
    requests = [SearchRequest(text, length=length) for text in moments.texts]
    engine.embed(list(dict.fromkeys(moments.texts)))
    groups: dict[Hashable, tuple[Query, list[int]]] = {}
    unread = []
    with _without_word_notices():
        for number, request in enumerate(requests):
            try:
                scorer = engine.scorer(request)
                groups.setdefault(scorer.scorer.query, (scorer, []))[1].append(number)
            except DhdError:
                unread.append(number)
    if unread:
        log.warning(
            "%s, row %d: the text names no condition or object, so it is a miss (%s such rows).",
            *(moments.rows.source, moments.rows.lines[unread[0]], f"{len(unread):,}"),
        )
    return list(groups.values())


@contextmanager
def _without_word_notices() -> Iterator[None]:
    """How each of thousands of sentences was read is of no interest."""

    def is_other(record: logging.LogRecord) -> bool:
        return record.module not in ("query", "trained")

    log.addFilter(is_other)
    try:
        yield
    finally:
        log.removeFilter(is_other)
