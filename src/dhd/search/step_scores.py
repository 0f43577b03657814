"""A detector's scores for any steps of a timeline, a part at a time."""

from collections.abc import Iterator

import numpy as np
from torch import Tensor

from dhd.heads.detector import REACH, Detector
from dhd.search.candidates import Ids
from dhd.search.centred import CentredVectors
from dhd.search.filters import ClipTable

_STEPS_AT_ONCE = 2048


class StepScores:
    """Steps are centred as in training, so that one video alone scores as it would among many."""

    def __init__(self, detector: Detector, clips: ClipTable, seconds: float | None = None) -> None:
        assert clips.cache.timeline is not None
        self._detector, self._timeline = detector, clips.cache.timeline
        self._vectors = CentredVectors(clips, detector.centre)
        self.length = self._timeline.steps_in(seconds or float(detector.seconds))

    def steps_of(self, video: int) -> Ids:
        steps = np.arange(*self._timeline.starts[video : video + 2])
        return steps[self._timeline.positions[steps] >= 0]

    def parts(self, steps: Ids) -> Iterator[tuple[Ids, Tensor]]:
        """Some of the sorted, stored steps, with their (n, C + O + P) scores."""
        for first in range(0, len(steps), _STEPS_AT_ONCE):
            part = steps[first : first + _STEPS_AT_ONCE]
            around = self._timeline.steps_around(part, part + 1, REACH * self.length)
            joined = self._timeline.are_joined(around)
            scores = self._detector.scores(self._vectors.at(around), joined, self.length)
            yield part, scores[np.searchsorted(around, part)]
