"""Decoding every frame in turn, for files with missing timestamps or damage."""

from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import av

from dhd.base.errors import DhdError
from dhd.media.decoders.base import past_the_end
from dhd.media.decoders.streams import (
    Packet,
    open_stream,
    picture_delay,
    pixel_aspect,
    read_packets,
    stores_no_display_times,
    tick_seconds,
    usual_frame_ticks,
)
from dhd.media.segments import END_TOLERANCE_SECONDS

_CLOCK_RESET_SECONDS = 1.0


class _TimedFrame(NamedTuple):
    start: float
    end: float
    frame: av.VideoFrame | DhdError


class SequentialReader:
    """Finds the frames at ascending times by decoding all that come before them."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._path, self._heartbeat = path, heartbeat
        container, stream = open_stream(path)
        with container:
            self.pixel_aspect = pixel_aspect(stream)
        self._timeline = _timeline(path, heartbeat)
        shown = next(self._timeline, None)
        if shown is None:
            raise DhdError("none of its frames can be decoded")
        if isinstance(shown.frame, DhdError):
            self.close()
            raise shown.frame
        self.first_frame, self.start = shown.frame, shown.start
        self._shown, self._upcoming = shown, next(self._timeline, None)

    def duration(self) -> float:
        return max(timed.end for timed in _timeline(self._path, self._heartbeat))

    def frame_at(self, time: float) -> av.VideoFrame | DhdError:
        while self._upcoming is not None and self._upcoming.start <= time:
            self._shown, self._upcoming = self._upcoming, next(self._timeline, None)
        if self._upcoming is None and time > self._shown.end + END_TOLERANCE_SECONDS:
            return past_the_end(self._shown.end)
        return self._shown.frame

    def close(self) -> None:
        self._timeline.close()


def _timeline(path: str, heartbeat: Callable[[], None]) -> Generator[_TimedFrame, None, None]:
    container, stream = open_stream(path)
    with container:
        tick, usual_ticks = tick_seconds(stream), usual_frame_ticks(stream)
        by_decode_time = stores_no_display_times(container, stream)
        origin, start, end = None, 0.0, 0.0
        for frame in _frames(read_packets(container, stream), stream.codec_context, heartbeat):
            if isinstance(frame, av.FFmpegError):
                if end:  # a stream may begin between keyframes; its first good frame then counts
                    cause = f"the video is damaged after {end:.2f} s ({frame.strerror})"
                    yield _TimedFrame(end, end, DhdError(cause))
                continue
            stamp = frame.dts if by_decode_time else frame.pts
            if stamp is None:
                start = end
            else:
                if not end:
                    end = picture_delay(container, stream, stamp)
                if origin is None or stamp * tick - origin < start - _CLOCK_RESET_SECONDS:
                    origin = stamp * tick - end
                start = max(start, stamp * tick - origin)
            end = start + (frame.duration or usual_ticks) * tick
            yield _TimedFrame(start, end, frame)


def _frames(
    packets: Iterator[Packet], codec: av.VideoCodecContext, heartbeat: Callable[[], None]
) -> Iterator[av.VideoFrame | av.FFmpegError]:
    """Every frame. After an error, which is yielded too, decoding resumes at the next keyframe."""
    damaged = False
    for packet in chain(_readable(packets), [None]):
        heartbeat()
        if damaged and not (packet is not None and packet.is_keyframe):
            continue
        damaged = False
        try:
            yield from codec.decode(packet)
        except av.FFmpegError as error:
            damaged = True
            with suppress(av.FFmpegError):
                yield from codec.decode(None)
            codec.flush_buffers()
            yield error


def _readable(packets: Iterator[Packet]) -> Iterator[Packet]:
    with suppress(av.InvalidDataError):  # a file cut short ends here; an I/O error is not caught
        yield from packets
