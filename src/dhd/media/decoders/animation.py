"""Decoding animated WebP, PNG and AVIF files with Pillow."""

from collections.abc import Generator
from pathlib import Path

from PIL import Image

from dhd.media.decoders.base import ImageFrame, SequentialVideo, TimedFrame
from dhd.media.formats import PNG_SIGNATURE
from dhd.media.repairs import read_png

_DEFAULT_MILLISECONDS = 100  # what browsers give a frame without a duration


class Animation(SequentialVideo):
    """A `Video` that plays an animated picture once."""

    def _timeline(self) -> Generator[TimedFrame, None, None]:
        content, end = Path(self._path).read_bytes(), 0.0
        is_png = content.startswith(PNG_SIGNATURE)
        with read_png(content) if is_png else Image.open(self._path) as image:
            # A PNG's default image is for viewers that cannot animate.
            first = bool(image.info.get("default_image"))
            for number in range(first, getattr(image, "n_frames", 1)):
                self._heartbeat()
                image.seek(number)
                frame = ImageFrame(image.copy())  # which loads it, and so its duration
                start, end = end, end + (image.info.get("duration") or _DEFAULT_MILLISECONDS) / 1000
                yield TimedFrame(start, end, frame)
