"""Decoding every frame in turn, for files with missing timestamps or damage."""

from collections.abc import Generator, Iterator
from contextlib import suppress
from itertools import chain

import av

from dhd.base.errors import DhdError
from dhd.media.decoders.base import SequentialVideo, TimedFrame
from dhd.media.decoders.rgb import Converter
from dhd.media.decoders.streams import Packet, Stream

_CLOCK_RESET_SECONDS = 1.0


class SequentialReader(SequentialVideo):
    """A `Video` of which PyAV decodes every frame."""

    def _timeline(self) -> Generator[TimedFrame, None, None]:
        stream = Stream(self._path, self._heartbeat)
        with stream.container:
            by_decode_time = stream.stores_no_display_times()
            converter, origin, start, end = None, None, 0.0, 0.0
            for frame in _frames(stream):
                if isinstance(frame, av.FFmpegError):
                    if end:  # a stream may begin between keyframes, and then its first frames fail
                        cause = f"the video is damaged after {end:.2f} s ({frame.strerror})"
                        yield TimedFrame(end, end, DhdError(cause))
                    continue
                stamp = frame.dts if by_decode_time else frame.pts
                if stamp is None:
                    start = end
                else:
                    time, end = stamp * stream.tick, end or stream.picture_delay(stamp)
                    if origin is None or time - origin < start - _CLOCK_RESET_SECONDS:
                        origin = time - end
                    start = max(start, time - origin)
                end = start + (frame.duration or stream.usual_frame_ticks) * stream.tick
                converter = converter or Converter(frame, stream)
                yield TimedFrame(start, end, converter.frame(frame))


def _frames(stream: Stream) -> Iterator[av.VideoFrame | av.FFmpegError]:
    """Every frame. After an error, which is yielded too, decoding resumes at the next keyframe."""
    codec, damaged = stream.codec, False
    for packet in chain(_readable(stream), [None]):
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


def _readable(stream: Stream) -> Iterator[Packet]:
    with suppress(av.InvalidDataError):  # a file cut short ends here; an I/O error is not caught
        yield from stream.packets()
