"""The videos of a timeline cache, and where their steps are stored."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.cache.shards import Catalogue
from dhd.cache.steps import (
    concatenated_ranges,
    covered_steps,
    end_slack,
    segment_steps,
    step_counts,
)
from dhd.cache.stored_rows import KeyedRows, place_of
from dhd.manifest.rows import Rows
from dhd.media.segments import latest_end, outside_error, warn_of_overshoots


class Timeline:
    """The distinct videos, in the order of their keys. Steps are numbered through all of them."""

    def __init__(self, keyed: KeyedRows, fps: float, catalogue: Catalogue) -> None:
        assert keyed.seconds is not None
        self.fps, self._catalogue = fps, catalogue
        self.keys, first_rows = np.unique(keyed.keys, return_index=True)
        self.seconds = keyed.seconds[first_rows]
        """NaN for an image."""
        self.counts = step_counts(self.seconds, fps)
        self.starts = np.cumsum([0, *self.counts.tolist()])
        """Video v has the steps from starts[v] up to starts[v + 1]."""

    def __len__(self) -> int:
        return int(self.starts[-1])

    @cached_property
    def positions(self) -> NDArray[np.int64]:
        """Each step's position in the shards, or -1 if it is not stored."""
        return self._catalogue.locate(self.step_keys())

    @cached_property
    def is_whole(self) -> NDArray[np.bool_]:
        """By video, whether every step is stored."""
        return np.minimum.reduceat(self.positions, self.starts[:-1]) >= 0

    def steps_in(self, seconds: float) -> int:
        return max(1, round(seconds * self.fps))

    def step_keys(self) -> NDArray[np.uint64]:
        return concatenated_ranges(self.keys, self.counts)

    def videos_of(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        return np.searchsorted(self.keys, keys)

    def video_at(self, steps: NDArray[np.int64] | int) -> NDArray[np.int64]:
        return np.searchsorted(self.starts, steps, "right") - np.int64(1)

    def windows(self, videos: NDArray[np.int64], length: int, stride: int) -> NDArray[np.int64]:
        """The first step of each window whose steps are all stored.

        A video's last window ends with it, and a short video is one window.
        """
        sizes = np.minimum(self.counts[videos], length)
        room = self.counts[videos] - sizes
        numbers = -(-room // stride) + 1
        offsets = concatenated_ranges(np.zeros_like(numbers), numbers) * stride
        offsets = np.minimum(offsets, np.repeat(room, numbers))
        first, sizes = np.repeat(self.starts[videos], numbers) + offsets, np.repeat(sizes, numbers)
        return first[self.hold(first, first + sizes)]

    def hold(self, first: NDArray[np.int64], last: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Whether all the steps of each span are stored."""
        return np.searchsorted(self._gaps, first) == np.searchsorted(self._gaps, last)

    def stored_around(self, step: int) -> tuple[int, int]:
        """The unbroken stretch of its video that holds a stored step."""
        video, gap = self.video_at(step), np.searchsorted(self._gaps, step)
        before, after = self._gaps[max(gap - 1, 0) : gap] + 1, self._gaps[gap : gap + 1]
        return int(max([self.starts[video], *before])), int(min([self.starts[video + 1], *after]))

    @cached_property
    def _gaps(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.positions < 0)

    def steps_around(
        self, first: NDArray[np.int64], last: NDArray[np.int64], margin: int = 0
    ) -> NDArray[np.int64]:
        """The distinct stored steps within a margin of spans, each in one video. `first` rises."""
        videos = self.video_at(first)
        first = np.maximum(first - margin, self.starts[videos])
        last = np.maximum.accumulate(np.minimum(last + margin, self.starts[videos + 1]))
        steps = covered_steps(first, last)
        return steps[self.positions[steps] >= 0]

    def are_joined(self, steps: NDArray[np.int64]) -> NDArray[np.bool_]:
        """(n - 1,) whether each of the sorted steps comes right after the one before."""
        return (np.diff(steps) == 1) & (np.diff(self.video_at(steps)) == 0)

    def steps_of(
        self, videos: NDArray[np.int64], start: NDArray[np.float64], end: NDArray[np.float64]
    ) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The first step whose middle lies in each segment, and the one after the last.

        There is at least one. NaN stands for a video's start or end.
        """
        counts = self.counts[videos]
        first = np.ceil(np.nan_to_num(start) * self.fps - 0.5).clip(0, counts - 1)
        last = np.fmin(np.ceil(end * self.fps - 0.5), counts).clip(first + 1)
        return self.starts[videos] + first.astype(int), self.starts[videos] + last.astype(int)

    def cut(
        self,
        videos: NDArray[np.int64],
        start: NDArray[np.float64],
        end: NDArray[np.float64],
        count: int,
    ) -> NDArray[np.int64]:
        """(n, count) steps for segments of the videos. NaN stands for a video's start or end."""
        end = np.where(end > self.seconds[videos] + end_slack(self.fps), np.nan, end)
        steps = segment_steps(start, end, self.counts[videos], self.fps, count)
        return self.starts[videos, None] + steps

    def times(self, video: int, first: int, last: int) -> tuple[float | None, float | None]:
        """When a video's steps from `first` up to `last` start and end. An image has no times."""
        if np.isnan(seconds := float(self.seconds[video])):
            return None, None
        start, end = ((step - int(self.starts[video])) / self.fps for step in (first, last))
        return round(start, 6), round(seconds if last == self.starts[video + 1] else end, 6)


def are_stored(keyed: KeyedRows, fps: float | None, catalogue: Catalogue) -> NDArray[np.bool_]:
    """By row, whether its clip is stored or, in a timeline, every step of its video."""
    if fps is None:
        return catalogue.locate(keyed.keys) >= 0
    timeline = Timeline(keyed, fps, catalogue)
    return timeline.is_whole[timeline.videos_of(keyed.keys)]


def misfits(rows: Rows, seconds: NDArray[np.float64], fps: float) -> NDArray[np.int64]:
    """The rows whose segments lie outside their videos of `seconds`."""
    latest = np.maximum(latest_end(seconds), seconds + end_slack(fps))
    return np.flatnonzero((rows.start >= seconds + 1 / fps) | (rows.end > latest))


def check_segments(
    rows: Rows, seconds: NDArray[np.float64], fps: float, *, warn: bool = True
) -> None:
    for row in misfits(rows, seconds, fps)[:1].tolist():
        error = outside_error(rows.start[row], rows.end[row], seconds[row])
        raise DhdError(f"{place_of(rows, row)}: {error}.")
    if warn and (late := np.flatnonzero(rows.end > seconds + end_slack(fps)).tolist()):
        warn_of_overshoots(len(late), place_of(rows, late[0]))
