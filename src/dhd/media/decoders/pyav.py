"""Decoding with PyAV: by skipping where a file's timestamps allow it, else frame by frame."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image

from dhd.base.errors import DhdError
from dhd.media.decoders.base import Frame, Video
from dhd.media.decoders.colour import HDR_TRANSFERS, to_sdr, usual_matrix
from dhd.media.decoders.sequential import SequentialReader
from dhd.media.decoders.skipping import SkippingReader, UnreliableTimestampsError
from dhd.media.segments import TIME_TOLERANCE_SECONDS

_TURNS = {  # by the signs of a, b, c and d in the display matrix
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
# Tone mapping magnifies the rounding of the usual, quicker conversion.
_ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT
_SKIPPING_FAILED = (UnreliableTimestampsError, av.FFmpegError)
_LARGE_PIXELS = 500_000  # below this, decoding costs little beside an encoder


class PyAvVideo(Video):
    """A `Video` decoded by PyAV."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._path, self._heartbeat = path, heartbeat
        self._reader: SkippingReader | SequentialReader
        try:
            self._reader = SkippingReader(path, heartbeat)
        except _SKIPPING_FAILED:
            self._reader = SequentialReader(path, heartbeat)
        self.start = self._reader.start
        first = self._reader.first_frame
        # Read once: a flag in the bitstream may come with the first frame only.
        self._converter = _Converter(_turn_upright(first), self._reader.pixel_aspect)
        self._shown = _PyAvFrame(first, self._converter)
        self._keyframes = super().keyframes
        if isinstance(self._reader, SkippingReader) and first.width * first.height >= _LARGE_PIXELS:
            self._keyframes = self._reader.keyframes

    def duration(self) -> float:
        if isinstance(self._reader, SkippingReader):
            with suppress(*_SKIPPING_FAILED):
                return self._reader.duration()
            self._fall_back()
        return self._reader.duration()

    def frame_at(self, time: float) -> Frame | DhdError:
        frame = self._frame_at(max(time, self.start) + TIME_TOLERANCE_SECONDS)
        if isinstance(frame, DhdError):
            return frame
        if frame is not self._shown.decoded:
            self._shown = _PyAvFrame(frame, self._converter)
        return self._shown

    def keyframes(self, start: float) -> Iterator[float]:
        return self._keyframes(start)

    def close(self) -> None:
        self._reader.close()

    def _frame_at(self, time: float) -> av.VideoFrame | DhdError:
        if isinstance(self._reader, SkippingReader):
            with suppress(*_SKIPPING_FAILED):
                return self._reader.frame_at(time)
            self._fall_back()
        return self._reader.frame_at(time)

    def _fall_back(self) -> None:
        self._reader.close()
        self._reader = SequentialReader(self._path, self._heartbeat)


class _Converter:
    """Turns one video's frames into RGB. Each scaler is slow to set up for another size."""

    def __init__(self, turn: Image.Transpose | None, pixel_aspect: float) -> None:
        self.turn, self.pixel_aspect = turn, pixel_aspect
        self.for_images, self.for_thumbnails = VideoReformatter(), VideoReformatter()


@dataclass(frozen=True, eq=False)
class _PyAvFrame:
    decoded: av.VideoFrame
    converter: _Converter

    def image(self, least_side: int | None = None) -> Image.Image:
        frame, converter = self.decoded, self.converter
        shorter = min(frame.width, frame.height)
        factor = max(1, shorter // (least_side or shorter))
        flags = _ACCURATE if frame.color_trc in HDR_TRANSFERS else None
        size = frame.width // factor, frame.height // factor
        image = self._rgb(converter.for_images, size, flags)
        image = to_sdr(image, frame.color_trc, frame.color_primaries)
        if (aspect := converter.pixel_aspect) != 1:
            image = image.resize((max(1, round(image.width * aspect)), image.height))
        return image if converter.turn is None else image.transpose(converter.turn)

    def thumbnail(self, side: int) -> Image.Image:
        return self._rgb(self.converter.for_thumbnails, (side, side), Interpolation.AREA)

    def _rgb(
        self, scaler: VideoReformatter, size: tuple[int, int], flags: int | None
    ) -> Image.Image:
        frame = self.decoded
        frame.colorspace = usual_matrix(frame.colorspace, frame.color_primaries)
        rgb = scaler.reformat(frame, *size, format="rgb24", interpolation=flags, threads=1)
        plane = rgb.planes[0]
        if plane.line_size > 0:
            return Image.frombytes("RGB", size, memoryview(plane), "raw", "RGB", plane.line_size)  # type: ignore[arg-type]
        return Image.fromarray(rgb.to_ndarray())


def _turn_upright(frame: av.VideoFrame) -> Image.Transpose | None:
    side_data = frame.side_data.get("DISPLAYMATRIX")
    if side_data is None:
        return None
    matrix = np.frombuffer(bytes(side_data), np.int32)[[0, 1, 3, 4]].astype(float)
    a, b, c, d = np.rint(matrix / max(np.abs(matrix).max(), 1) * 0.7).astype(int).tolist()
    return _TURNS.get((a, b, c, d))
