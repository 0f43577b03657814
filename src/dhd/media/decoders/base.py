"""The interface of a video decoder. Times count from the start of the file's earliest stream."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from PIL.Image import Image, Resampling

from dhd.base.errors import DhdError
from dhd.media.images import as_shown
from dhd.media.segments import END_TOLERANCE_SECONDS, TIME_TOLERANCE_SECONDS


class Frame(Protocol):
    """A decoded frame. Turning a large one into RGB can cost more than decoding it did."""

    def image(self, least_side: int | None = None) -> Image:
        """Upright RGB. It may be shrunk, as far as to a shorter side of `least_side`."""

    def thumbnail(self, side: int) -> Image:
        """A square RGB picture that is good only for comparing with those of other frames."""


@dataclass(frozen=True, eq=False)
class ImageFrame:
    """A `Frame` that is a Pillow image."""

    pixels: Image

    def image(self, least_side: int | None = None) -> Image:
        return as_shown(self.pixels)

    def thumbnail(self, side: int) -> Image:
        return self.image().resize((side, side), Resampling.BOX)


class Video(ABC):
    """An open video file, which is read forwards."""

    start = 0.0
    """When the first frame goes on show. Earlier times get that frame too."""

    @abstractmethod
    def duration(self) -> float:
        """Seconds until the last frame ends, whatever the header claims. Ask before any frame."""

    @abstractmethod
    def frame_at(self, time: float) -> Frame | DhdError:
        """The frame on show, or why there is none. Times on one frame get the same object."""

    @abstractmethod
    def next_start(self) -> float:
        """When the frame after the last one asked for goes on show. Infinite if there is none."""

    @abstractmethod
    def close(self) -> None: ...

    def keyframes(self, start: float) -> Iterator[float]:
        """Their times, from `start` or earlier on, where taking them would save much decoding."""
        return iter(())

    def frames_at(self, times: Iterable[float]) -> Iterator[Image | DhdError]:
        """The images on show at ascending times. Times on one frame get the same object."""
        shown = None
        for time in times:
            if (frame := self.frame_at(time)) is not shown:
                shown, image = frame, frame if isinstance(frame, DhdError) else frame.image()
            yield image


class TimedFrame(NamedTuple):
    """A frame, or why there is none, and the seconds between which it is on show."""

    start: float
    end: float
    frame: Frame | DhdError


class SequentialVideo(Video):
    """Finds the frames at ascending times by decoding all that come before them."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._path, self._heartbeat = path, heartbeat
        self._playing = self._timeline()
        first = next(self._playing, None)
        if first is None:
            raise DhdError("none of its frames can be decoded")
        self.start, self._shown, self._upcoming = first.start, first, next(self._playing, None)

    @abstractmethod
    def _timeline(self) -> Generator[TimedFrame, None, None]:
        """A new pass over the file."""

    def duration(self) -> float:
        return max(timed.end for timed in self._timeline())

    def frame_at(self, time: float) -> Frame | DhdError:
        time = max(time, self.start) + TIME_TOLERANCE_SECONDS
        while self._upcoming is not None and self._upcoming.start <= time:
            self._shown, self._upcoming = self._upcoming, next(self._playing, None)
        if self._upcoming is None and time > self._shown.end + END_TOLERANCE_SECONDS:
            return past_the_end(self._shown.end)
        return self._shown.frame

    def next_start(self) -> float:
        return math.inf if self._upcoming is None else self._upcoming.start

    def close(self) -> None:
        self._playing.close()


def past_the_end(duration: float) -> DhdError:
    return DhdError(f"the video ends at {duration:.2f} s, before the clip does")
