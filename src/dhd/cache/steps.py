"""The arithmetic of timelines. Step `i` of a video covers the time from `i / fps` to the next.

A step is stored as a clip of one frame, under its video's key plus `i`.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dhd.base.errors import DhdError
from dhd.media.segments import END_TOLERANCE_SECONDS, TIME_TOLERANCE_SECONDS

_MOST_FPS = 240


def check_step_rate(fps: float) -> None:
    if fps > _MOST_FPS:
        raise DhdError(f"--fps {fps:g} is over the limit of {_MOST_FPS} steps a second. Lower it.")


def step_counts(seconds: NDArray[np.float64], fps: float) -> NDArray[np.int64]:
    """The steps whose middles lie in the video. An image, or a shorter video, has one."""
    return np.maximum(np.nan_to_num(seconds) * fps + 0.5, 1).astype(np.int64)


def concatenated_ranges(firsts: NDArray[Any], counts: NDArray[np.int64]) -> NDArray[Any]:
    """`first, first + 1, ...` for each first, `count` of them, in one array."""
    offsets = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.repeat(firsts, counts) + offsets.astype(firsts.dtype)


def end_slack(fps: float) -> float:
    """Seconds by which a segment may outlast its features: extractors drop a last, partial step."""
    return END_TOLERANCE_SECONDS + 1 / fps


def segment_steps(
    start: ArrayLike, end: ArrayLike, length: ArrayLike, fps: float, count: int
) -> NDArray[np.int64]:
    """(..., count) the steps at the middles of equal parts, in a video of `length` steps."""
    start, end, length = (np.asarray(values)[..., None] for values in (start, end, length))
    start, end = np.where(start > 0, start, 0), np.where(end > 0, end, length / fps)
    times = start + (end - start) * (np.arange(count) + 0.5) / count + TIME_TOLERANCE_SECONDS
    return np.minimum((times * fps).astype(np.int64), length - 1)


def covered_steps(first: NDArray[np.int64], last: NDArray[np.int64]) -> NDArray[np.int64]:
    """The distinct steps of the spans from `first` up to `last`, both of which rise."""
    return concatenated_ranges(first, np.minimum(last, np.append(first[1:], last[-1:])) - first)
