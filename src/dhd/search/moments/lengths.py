"""How long a moment is taken to last."""

from contextlib import suppress

import numpy as np
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.timeline import Timeline
from dhd.runs.trained import TrainedRun
from dhd.search.centred import CentredVectors

DEFAULT_SECONDS = 8.0
_WHOLE_CLIP_SECONDS = 4.0  # a guess, for training clips without times
_LAGS = (1, 2, 3, 4, 6, 8, 12, 24)  # seconds
_ANCHORS, _LEAST_ANCHORS = 2048, 16
_CHANGED = 0.58  # the share of the change over the longest lag that ends a moment
_LEAST_CHANGE = 0.2  # beyond that from one second to the next, or there is nothing to go by
_SHORTEST, _LONGEST = 2, 12


class Pace:
    """How quickly a timeline changes: in all, and along any query's direction."""

    def __init__(self, timeline: Timeline, vectors: CentredVectors) -> None:
        lags = np.unique([timeline.steps_in(lag) for lag in _LAGS])
        self._seconds, self._changes = lags / timeline.fps, []
        anchors = vectors.sampled[:: -(-len(vectors.sampled) // _ANCHORS)]
        ends, here = timeline.starts[timeline.video_at(anchors) + 1], vectors.at(anchors)
        for lag in lags:
            fits = (anchors + lag < ends) & timeline.hold(anchors, anchors + lag + 1)
            if fits.sum() >= _LEAST_ANCHORS:
                self._changes.append(vectors.at(anchors[fits] + lag) - here[fits])
        # One direction's changes are noisy in a few minutes of footage.
        self._query_weight = min(1, len(vectors) / _ANCHORS) / 2
        self._overall = self._lag([float(change.square().mean()) for change in self._changes])

    def seconds(self, query: Tensor) -> float:
        own = self._lag([float((change @ query).square().mean()) for change in self._changes])
        overall = self._overall or own or DEFAULT_SECONDS
        seconds = overall * ((own or overall) / overall) ** self._query_weight
        return float(np.clip(seconds, _SHORTEST, _LONGEST))

    def _lag(self, variogram: list[float]) -> float | None:
        """After how long most of the change has happened."""
        if len(variogram) < len(self._seconds) - 1 or len(variogram) < 3:
            return None
        rise = np.maximum.accumulate(np.subtract(variogram, variogram[0]))
        if not rise[-1] > _LEAST_CHANGE * variogram[0]:
            return None
        return float(np.interp(_CHANGED * rise[-1], rise, self._seconds[: len(rise)]))


def training_seconds(run: TrainedRun) -> float:
    """How long the run's training clips typically are."""
    with suppress(DhdError):
        rows = run.open_cache().rows
        lengths = (rows.end - np.nan_to_num(rows.start))[np.equal(rows.split, "train")]
        lengths = lengths[np.isfinite(lengths)]
        return float(np.median(lengths)) if len(lengths) else _WHOLE_CLIP_SECONDS
    log.warning(
        "The cache of %s is gone, so its clips are taken to last %g s. --length says otherwise.",
        *(run.path, DEFAULT_SECONDS),
    )
    return DEFAULT_SECONDS
