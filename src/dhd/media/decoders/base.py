"""The interface of a video decoder. Times count from the start of the file's earliest stream."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Protocol

from PIL.Image import Image, Resampling

from dhd.base.errors import DhdError


class Frame(Protocol):
    """A decoded frame. Turning a large one into RGB can cost more than decoding it did."""

    def image(self, least_side: int | None = None) -> Image:
        """Upright RGB. It may be shrunk, as far as to a shorter side of `least_side`."""

    def thumbnail(self, side: int) -> Image:
        """A square RGB picture that is good only for comparing with those of other frames."""


@dataclass(frozen=True, eq=False)
class ImageFrame:
    """A `Frame` that is in RGB already."""

    pixels: Image

    def image(self, least_side: int | None = None) -> Image:
        return self.pixels

    def thumbnail(self, side: int) -> Image:
        return self.pixels.resize((side, side), Resampling.BOX)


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


def past_the_end(duration: float) -> DhdError:
    return DhdError(f"the video ends at {duration:.2f} s, before the clip does")
