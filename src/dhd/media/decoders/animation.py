"""Decoding animated WebP, PNG and AVIF files with Pillow."""

from collections.abc import Callable, Generator
from pathlib import Path

from PIL import Image

from dhd.base.errors import DhdError
from dhd.media.decoders.base import Frame, ImageFrame, Video, past_the_end
from dhd.media.formats import PNG_SIGNATURE
from dhd.media.images import as_shown
from dhd.media.repairs import read_png
from dhd.media.segments import END_TOLERANCE_SECONDS, TIME_TOLERANCE_SECONDS

_DEFAULT_MILLISECONDS = 100  # what browsers give a frame without a duration


class Animation(Video):
    """A `Video` that plays an animated picture once."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._path, self._heartbeat = path, heartbeat
        self._playing = self._frames()
        self._picture, self._end, self._is_last = next(self._playing)
        self._shown: Frame | None = None

    def duration(self) -> float:
        return max(end for _, end, _ in self._frames())

    def frame_at(self, time: float) -> Frame | DhdError:
        time += TIME_TOLERANCE_SECONDS
        while time >= self._end and not self._is_last:
            (self._picture, self._end, self._is_last), self._shown = next(self._playing), None
        if time >= self._end + END_TOLERANCE_SECONDS:
            return past_the_end(self._end)
        self._shown = self._shown or ImageFrame(as_shown(self._picture).copy())
        return self._shown

    def close(self) -> None:
        self._playing.close()

    def _frames(self) -> Generator[tuple[Image.Image, float, bool], None, None]:
        """Each frame, which is valid until the next, when it ends, and whether it is the last."""
        content, end = Path(self._path).read_bytes(), 0.0
        with (
            read_png(content)
            if content.startswith(PNG_SIGNATURE)
            else Image.open(self._path) as image
        ):
            count = getattr(image, "n_frames", 1)
            # A PNG's default image is for viewers that cannot animate.
            for number in range(bool(image.info.get("default_image")), count):
                self._heartbeat()
                image.seek(number)
                image.load()
                end += (image.info.get("duration") or _DEFAULT_MILLISECONDS) / 1000
                yield image, end, number == count - 1
