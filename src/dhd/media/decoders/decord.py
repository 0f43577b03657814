"""Decoding with decord. Import this only in a decode worker: decord can deadlock CUDA."""

import math
from collections.abc import Callable

import decord
import numpy as np
from PIL import Image

from dhd.base.errors import DhdError
from dhd.media.decoders.base import Frame, ImageFrame, Video, past_the_end
from dhd.media.decoders.rgb import BT601, HDR_TRANSFERS, UNSPECIFIED, usual_matrix
from dhd.media.decoders.streams import Stream
from dhd.media.segments import END_TOLERANCE_SECONDS, TIME_TOLERANCE_SECONDS


class NeedsPyAvError(Exception):
    """decord would get this file's times, shape or colours wrong."""


class DecordVideo(Video):
    """A `Video` decoded by decord."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._heartbeat = heartbeat
        self._number, self._shown = -1, ImageFrame(Image.Image())
        trimmed, has_open_gops = _seek_hazards(path, heartbeat)
        self._may_seek = not (trimmed or has_open_gops)
        try:
            # With more threads decord returns wrong frames from WebM.
            self._reader = decord.VideoReader(path, num_threads=1)
        except (decord.DECORDError, RuntimeError) as error:
            raise DhdError("decord cannot open it; try --decoder av") from error
        spans = self._reader.get_frame_timestamp(np.arange(trimmed, len(self._reader)))
        rounding = 2 * np.spacing(np.abs(spans[:, 0]).astype(np.float32))  # decord's precision
        spans = spans.astype(np.float64) - float(spans[0, 0])
        self._starts = np.maximum.accumulate(spans[:, 0] - rounding)
        self._duration = float(spans[-1, 1])
        if spans[-1, 1] <= spans[-1, 0]:
            self._duration = float(spans[-1, 0]) + 1 / self._reader.get_avg_fps()

    def duration(self) -> float:
        return self._duration

    def frame_at(self, time: float) -> Frame | DhdError:
        if time > self._duration + END_TOLERANCE_SECONDS:
            return past_the_end(self._duration)
        number = int(np.searchsorted(self._starts, time + TIME_TOLERANCE_SECONDS, "right")) - 1
        if number > self._number:
            if self._may_seek:
                self._reader.seek_accurate(number)
            for _ in range(1 if self._may_seek else number - self._number):
                frame = self._reader.next()
                self._heartbeat()
            self._number, self._shown = number, ImageFrame(Image.fromarray(frame.asnumpy()))
        return self._shown

    def next_start(self) -> float:
        return float(next(iter(self._starts[self._number + 1 :]), math.inf))

    def close(self) -> None:
        del self._reader


def _seek_hazards(path: str, heartbeat: Callable[[], None]) -> tuple[int, bool]:
    """What makes decord seek to the wrong frame, without a word.

    That is frames trimmed off the start, which it counts but never gives, and open GOPs, whose
    first frames are stored after their keyframe.
    """
    trimmed, has_open_gops, keyframe = 0, False, None
    stream = Stream(path, heartbeat)
    with stream.container:
        codec = stream.codec
        if (
            stream.clock_may_jump
            or stream.pixel_aspect() != 1
            or codec.color_trc in HDR_TRANSFERS
            or usual_matrix(codec)
            != (BT601 if codec.colorspace == UNSPECIFIED else codec.colorspace)
        ):
            raise NeedsPyAvError
        for packet in stream.packets():
            if packet.pts is None:
                continue
            if keyframe is None and stream.picture_delay(packet.pts):
                raise NeedsPyAvError
            trimmed += packet.is_discard and packet.pts < 0
            if packet.is_keyframe:
                keyframe = packet.pts
            has_open_gops |= keyframe is not None and packet.pts < keyframe
    return trimmed, has_open_gops
