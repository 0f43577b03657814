"""Whether any pair fits a window, judged by how the run's own val clips fare."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.predict.results import Prediction
from dhd.runs.trained import TrainedRun
from dhd.search.inputs import row_batches

Predict = Callable[..., list[list[Prediction]]]
"""`predict(rows, cache=...)` gives the best pairs of those rows."""

_LEFT_OUT = 0.1  # of the val clips, by each of the two tests
# A window seldom frames an action as well as a labelled clip does, so both tests have some slack.
_SCORE_SLACK, _DISTANCE_SLACK = 0.5, 1.25
_DISTANCE_WEIGHT = 3
_ROUNDING = 1e-3
_REFERENCE_FRAMES, _VAL_CLIPS = 4096, 1024


class Plausibility:
    """Tells whether a window is like the run's clips, and its best pair scores as theirs do.

    A head is often sure of a pair in footage that is unlike anything it has seen, so its score
    alone would not do.
    """

    def __init__(self, run: TrainedRun, predict: Predict) -> None:
        self._device, self._predict = run.device, predict
        try:
            self._cache = cache = run.open_cache()
        except DhdError as error:
            raise DhdError(
                f"{error} Its val clips tell where nothing fits; --min-score does so without them."
            ) from error
        splits = np.array(cache.rows.split)
        usable = (
            cache.present
            & np.not_equal(cache.rows.condition, "")
            & np.not_equal(cache.rows.object, "")
        )
        train, val = (np.flatnonzero(usable & (splits == split)) for split in ("train", "val"))
        if not len(train):
            raise DhdError(f"{cache.path} no longer has the run's train rows. Give --min-score.")
        if not len(val):
            train, val = train[::2], train[1::2] if len(train) > 1 else train
        self._train, self._val = _spread(train, _REFERENCE_FRAMES), _spread(val, _VAL_CLIPS)

    def ratings(
        self, cache: FeatureCache, rows: NDArray[np.int64], scores: NDArray[np.float64]
    ) -> NDArray[np.float64]:
        """The scores, less a penalty for being unlike a clip. NaN where nothing fits."""
        least_score, most_distance = self._thresholds
        distances = self._distances(cache, rows) / most_distance
        fits = (scores >= least_score) & (distances <= 1)
        return np.where(fits, scores - _DISTANCE_WEIGHT * distances, np.nan)

    @cached_property
    def _thresholds(self) -> tuple[float, float]:
        rows, val = self._cache.rows, self._val.tolist()
        answers = [best for best, *_ in self._predict(val, cache=self._cache)]
        right = [
            best
            for best, row in zip(answers, val, strict=True)
            if (best.condition, best.object) == (rows.condition[row], rows.object[row])
        ]
        score = np.quantile([best.score for best in right or answers], _LEFT_OUT)
        distance = np.quantile(self._distances(self._cache, self._val), 1 - _LEFT_OUT)
        return float(score - _SCORE_SLACK), float(_DISTANCE_SLACK * distance + _ROUNDING)

    def _distances(self, cache: FeatureCache, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        """The mean, over a clip's frames, of the cosine distance to the nearest training frame."""
        nearest = [
            (frames @ self._reference.T).amax(2).mean(1) for frames in self._frames(cache, rows)
        ]
        return 1 - torch.cat(nearest).cpu().numpy()

    @cached_property
    def _reference(self) -> Tensor:
        frames = torch.cat(list(self._frames(self._cache, self._train))).flatten(0, 1)
        return frames[np.random.default_rng(0).permutation(len(frames))[:_REFERENCE_FRAMES]]

    def _frames(self, cache: FeatureCache, rows: NDArray[np.int64]) -> Iterator[Tensor]:
        return (normalize(batch, dim=2) for batch in row_batches(cache, rows, self._device))


def _spread(rows: NDArray[np.int64], most: int) -> NDArray[np.int64]:
    return rows[:: -(-len(rows) // most)]
