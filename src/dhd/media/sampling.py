"""Choosing and reading the frames of a file's clips."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from typing import NamedTuple

from PIL import Image, UnidentifiedImageError

from dhd.base.errors import DhdError
from dhd.media.decoders import open_video
from dhd.media.decoders.base import Frame, Video
from dhd.media.fingerprints import Kind
from dhd.media.frame_folders import sampled_frame_files
from dhd.media.images import read_image
from dhd.media.steps import StepSampler

SAMPLING = "middle of equal parts"


class Clip(NamedTuple):
    """A segment in seconds. NaN stands for the file's own start or end."""

    key: int
    start: float
    end: float
    steps: int = 0
    """For a stretch of a timeline, how many it has. Each gets a frame."""
    stored: tuple[int, ...] = ()
    """The places of those that need none any more."""

    @property
    def missing_steps(self) -> int:
        return self.steps - len(self.stored)


class MediaFile(NamedTuple):
    """A video, image or frame folder, with the clips to read from it."""

    path: str
    kind: Kind
    clips: list[Clip]


FrameSlot = tuple[int, int]
"""A clip's key, and a frame's place in that clip."""
Sampled = Iterator[tuple[Image.Image | DhdError, list[FrameSlot]]]
"""Frames, or why there are none, each with the slots that it fills."""


def sample(
    file: MediaFile,
    frames: int,
    decoder: str = "av",
    heartbeat: Callable[[], None] = lambda: None,
    whole_seconds: dict[str, float] | None = None,
    least_side: int | None = None,
) -> Sampled:
    """Each frame that any clip needs, once, with its uses. An image has only place 0.

    The length of a video that is taken whole goes into `whole_seconds`, by path. A timeline's
    frames may be shrunk as far as to a shorter side of `least_side`.
    """
    if file.kind == "image":
        yield read_image(file.path), [(clip.key, 0) for clip in file.clips]
    elif file.kind == "frames":
        places: dict[str, list[FrameSlot]] = {}
        for place, path in enumerate(sampled_frame_files(file.path, frames)):
            places.setdefault(path, []).extend((clip.key, place) for clip in file.clips)
        for path, uses in places.items():
            heartbeat()
            yield read_image(path), uses
    else:
        with closing(open_video(file.path, decoder, heartbeat)) as video:
            if file.clips[0].steps:
                yield from _sample_steps(video, file.clips, least_side)
            else:
                yield from _sample_clips(video, file, frames, whole_seconds)


def _sample_clips(
    video: Video, file: MediaFile, frames: int, whole_seconds: dict[str, float] | None
) -> Sampled:
    open_ended = any(math.isnan(clip.end) for clip in file.clips)
    duration = video.duration() if open_ended else math.nan
    if whole_seconds is not None and any(math.isnan(c.end) and not c.start > 0 for c in file.clips):
        whole_seconds[file.path] = duration
    wanted = sorted(
        (time, (clip.key, place))
        for clip in file.clips
        for place, time in enumerate(_times(clip, video.start, duration, frames))
    )
    yield from _with_uses((video.frame_at(time), slot) for time, slot in wanted)


def _sample_steps(video: Video, stretches: list[Clip], least_side: int | None) -> Sampled:
    first = stretches[0]
    sampler = StepSampler(video, first.start, round((first.end - first.start) / first.steps, 9))
    for clip in stretches:
        frames = enumerate(sampler.stretch(clip.start, clip.steps))
        missing = ((f, (clip.key, place)) for place, f in frames if place not in clip.stored)
        yield from _with_uses(missing, least_side)


def _with_uses(
    slots: Iterable[tuple[Frame | DhdError, FrameSlot]], least_side: int | None = None
) -> Sampled:
    for frame, run in groupby(slots, itemgetter(0)):
        image = frame if isinstance(frame, DhdError) else frame.image(least_side)
        yield image, [slot for _, slot in run]


def _times(clip: Clip, first_frame: float, duration: float, frames: int) -> Sequence[float]:
    start = 0.0 if math.isnan(clip.start) else clip.start
    if start == 0 and math.isnan(clip.end):  # a whole file, without the time before its picture
        start = first_frame
    end = max(duration, start) if math.isnan(clip.end) else clip.end
    return [start + (end - start) * (2 * i + 1) / (2 * frames) for i in range(frames)]


def error_reason(error: Exception) -> str:
    """Why a file cannot be read, in one line and without its path."""
    if isinstance(error, UnidentifiedImageError):
        return "it is not an image in a format that Pillow reads"
    text = getattr(error, "strerror", None) or str(error).strip() or type(error).__name__
    return text.splitlines()[0][:300]
