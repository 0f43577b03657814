"""Checking that a clip's times make sense for its file."""

import math
from typing import Any

import numpy as np

from dhd.base.progress import log
from dhd.media.fingerprints import Kind

END_TOLERANCE_SECONDS = 0.5
"""Annotations often run a little past a video's end. The last frame stays on show this long."""

TIME_TOLERANCE_SECONDS = 1e-6
"""A time that float arithmetic puts just short of a frame's start belongs to that frame."""

# An end that lies further past its video's is taken for a time in another unit.
_MOST_OVERSHOOT_SECONDS, _MOST_OVERSHOOT_SHARE = 3, 0.1

LONGEST_CLIP_SECONDS = 30
"""A few frames of a longer video leave out too much of it."""


def needed_seconds(start: float, end: float) -> float:
    """How long a video must be to hold the clip; 0 if any video does. NaN means no such time."""
    return max(start + 1e-6 if start > 0 else 0, end - END_TOLERANCE_SECONDS if end > 0 else 0)


def overshoots(end: float, duration: float) -> bool:
    """Whether a segment has to be shortened to its video's end."""
    return end > duration + END_TOLERANCE_SECONDS


def warn_of_overshoots(count: int, first: str) -> None:
    log.warning(
        "%s after the video does, and will end with it%s: %s.",
        f"{count:,} segments end" if count > 1 else "1 segment ends",
        ". The first" * (count > 1),
        first,
    )


def segment_error(kind: Kind, start: float, end: float, duration: float) -> str | None:
    if kind == "frames" and (start > 0 or end > 0):
        return "a folder of frames has no clock, so leave start and end empty"
    if kind == "image" and start > 0:
        return "an image has no clock, so leave start and end empty"
    if kind == "video" and (
        needed_seconds(start, math.nan) > duration or end > latest_end(duration)
    ):
        return outside_error(start, end, duration)
    return None


def latest_end(duration: Any) -> Any:
    """For one duration or an array of them."""
    return duration + np.maximum(_MOST_OVERSHOOT_SHARE * duration, _MOST_OVERSHOOT_SECONDS)


def outside_error(start: float, end: float, duration: float) -> str:
    span = f"from {start if start > 0 else 0:g} s" + (f" to {end:g} s" if end > 0 else "")
    return (
        f"the segment {span} lies outside the video, which lasts {duration:.2f} s. "
        "Give times in seconds from the file's start"
    )


def warn_of_long_videos(seconds: dict[str, float], frames: int) -> None:
    """`seconds` are the lengths, by path, of videos that were each taken as one clip."""
    if long := [path for path, length in seconds.items() if length > LONGEST_CLIP_SECONDS]:
        log.warning(
            "%s lasts %.0f s, but is taken as one clip of %d frames%s. To find moments in long "
            "videos, make a cache with --timeline; to cut clips, give their start and end.",
            *(long[0], seconds[long[0]], frames),
            f" (likewise {len(long) - 1:,} more)" * (len(long) > 1),
        )
