"""The videos of a timeline cache, and where their steps are stored."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.cache.shards import Catalogue
from dhd.cache.steps import concatenated_ranges, end_slack, segment_steps, step_counts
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
        is_whole = np.searchsorted(self._gaps, first) == np.searchsorted(self._gaps, first + sizes)
        return first[is_whole]

    @cached_property
    def _gaps(self) -> NDArray[np.int64]:
        return np.flatnonzero(self.positions < 0)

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
