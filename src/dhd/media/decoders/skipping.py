"""Decoding as little as possible on one pass through a video.

Reading packets costs little beside decoding them, so they are read ahead. That tells which frame
is on show at a time before anything is decoded, and so what can be left out: the packets before
the last keyframe, and frames that nobody wants and no other frame refers to. Each result is
checked against that forecast.
"""

import math
from bisect import bisect_left, bisect_right, insort
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

import av

from dhd.base.errors import DhdError
from dhd.media.decoders.base import Frame, Video, past_the_end
from dhd.media.decoders.rgb import Converter
from dhd.media.decoders.streams import Packet, Stream
from dhd.media.segments import END_TOLERANCE_SECONDS, TIME_TOLERANCE_SECONDS

_SEEK_GAP_SECONDS = 10
_REORDER_DEPTH = 16  # the most that H.264 and HEVC allow
_QUEUE_BYTES = 16 << 20
_QUEUE_PACKETS = 2000
_LARGE_PIXELS = 500_000  # below this, decoding costs little beside an encoder


class UnreliableTimestampsError(Exception):
    """The packets' timestamps do not predict the frames, so the file must be decoded in full."""


class SkippingReader(Video):
    """Finds the frames at ascending times, and decodes only what they depend on."""

    def __init__(self, path: str, heartbeat: Callable[[], None]) -> None:
        self._path, self._heartbeat = path, heartbeat
        self._stream = stream = Stream(path, heartbeat)
        self._codec, self._tick = stream.codec, stream.tick
        self._may_skip_frames = stream.may_skip_frames()
        # Only reading every packet shows where a clock jumps.
        self._may_seek = not stream.clock_may_jump
        self._target = self._end = -math.inf
        self._restart()
        try:
            if stream.stores_no_display_times():
                raise UnreliableTimestampsError
            first = self._next_frame()
            delay = round(stream.picture_delay(_pts(first)) / self._tick)
            self._origin, self.start = _pts(first) - delay, delay * self._tick
        except BaseException:
            self.close()
            raise
        self._is_large = first.width * first.height >= _LARGE_PIXELS
        self._shown: av.VideoFrame | None = first
        self._given = Converter(first, stream).frame(first)

    def close(self) -> None:
        self._stream.container.close()

    def duration(self) -> float:
        while not self._at_end and not self._queue_is_full():
            self._read()
        end = self._end if self._at_end else self._find_end()
        return (end - self._origin) * self._tick

    def keyframes(self, start: float) -> Iterator[float]:
        if self._is_large:
            early = start - 2 * _SEEK_GAP_SECONDS  # a seek may land late
            with suppress(av.FFmpegError):
                for packet in self._scan(early if self._may_seek and early > 0 else None):
                    if packet.is_keyframe and packet.pts is not None:
                        yield (packet.pts - self._origin) * self._tick

    def frame_at(self, time: float) -> Frame | DhdError:
        time += TIME_TOLERANCE_SECONDS
        self._target = target = self._ticks(time)
        self._read_past(target)
        duration = (self._end - self._origin) * self._tick
        if self._at_end and time > duration + END_TOLERANCE_SECONDS:
            return past_the_end(duration)
        del self._starts[: max(bisect_right(self._starts, target) - 1, 0)]
        wanted = self._starts[0]
        while self._shown is None or _pts(self._shown) < wanted:
            self._shown = self._next_frame()
        if not self._shown.pts == wanted <= target:
            raise UnreliableTimestampsError
        if self._shown is not self._given.decoded:
            self._given = self._given.converter.frame(self._shown)
        return self._given

    def next_start(self) -> float:
        later = bisect_right(self._starts, self._target)
        if later == len(self._starts):
            return math.inf
        return (self._starts[later] - self._origin) * self._tick

    def _scan(self, start: float | None) -> Iterator[Packet]:
        """The packets from about `start` on, or all, by a pass of its own that decodes nothing."""
        stream = Stream(self._path, self._heartbeat)
        with stream.container:
            yield from stream.packets(None if start is None else self._ticks(start))

    def _end_of(self, packet: Packet) -> float:
        return _pts(packet) + (packet.duration or self._stream.usual_frame_ticks)

    def _ticks(self, time: float) -> int:
        return self._origin + math.floor(time / self._tick)

    def _restart(self, seek_to: int | None = None) -> None:
        self._packets = self._stream.packets(seek_to)
        self._queue: deque[Packet] = deque()
        self._queue_bytes = 0
        self._keyframes: deque[Packet] = deque()
        self._starts: list[int] = []  # when each frame that was read goes on show, ascending
        self._decoded: deque[av.VideoFrame] = deque()
        self._last_dts = -math.inf
        self._at_end = self._drained = False

    def _queue_is_full(self) -> bool:
        if len(self._queue) <= 4 * _REORDER_DEPTH:
            return False
        return self._queue_bytes > _QUEUE_BYTES or len(self._queue) > _QUEUE_PACKETS

    def _read(self) -> None:
        packet = next(self._packets, None)
        if packet is None:
            self._at_end = True
            return
        start = _pts(packet)
        if packet.dts is not None:
            if packet.dts < self._last_dts:
                raise UnreliableTimestampsError
            self._last_dts = packet.dts
        self._queue.append(packet)
        self._queue_bytes += packet.size
        if packet.is_keyframe:
            self._keyframes.append(packet)
        if not packet.is_discard:
            insort(self._starts, start)
            self._end = max(self._end, self._end_of(packet))

    def _take(self) -> Packet:
        packet = self._queue.popleft()
        self._queue_bytes -= packet.size
        if self._keyframes and self._keyframes[0] is packet:
            self._keyframes.popleft()
        return packet

    def _read_past(self, target: int) -> None:
        """Read until every frame up to the target is known, dropping what it does not need."""
        may_seek = self._may_seek
        while True:
            keyframe = self._skip_to_keyframe(target)
            later_frames = len(self._starts) - bisect_right(self._starts, target)
            if self._at_end or later_frames > _REORDER_DEPTH:
                return
            # Having met a keyframe, a seek cannot land on frames that are already decoded.
            far = self._starts and (target - self._starts[-1]) * self._tick > _SEEK_GAP_SECONDS
            if keyframe is not None and far and may_seek:
                may_seek = False
                self._seek(target, keyframe)
            elif self._queue_is_full():
                self._shown = self._next_frame()
                del self._starts[: bisect_left(self._starts, min(_pts(self._shown), target))]
            else:
                self._read()

    def _skip_to_keyframe(self, target: int) -> int | None:
        keyframe = None
        while self._keyframes and _pts(self._keyframes[0]) <= target:
            keyframe = self._keyframes.popleft()
        if keyframe is None:
            return None
        if self._queue[0] is not keyframe:
            while self._queue[0] is not keyframe:
                self._take()
            self._codec.flush_buffers()
            self._decoded.clear()
            self._shown = None
            del self._starts[: bisect_left(self._starts, _pts(keyframe))]
        return _pts(keyframe)

    def _seek(self, target: int, known_keyframe: int) -> None:
        """Some containers land after the time asked for, so try earlier and earlier ones."""
        gap = round(_SEEK_GAP_SECONDS / self._tick)
        for aim in (target, max(target - gap, known_keyframe), known_keyframe - gap):
            self._restart(max(aim, self._origin))
            self._shown = None
            while not self._keyframes and not self._at_end:
                if self._queue:
                    self._take()
                    self._starts.clear()
                self._read()
            if self._keyframes and _pts(self._keyframes[0]) <= target:
                return
        raise UnreliableTimestampsError

    def _next_frame(self) -> av.VideoFrame:
        while not self._decoded:
            self._heartbeat()
            while not self._at_end and len(self._queue) <= _REORDER_DEPTH:
                self._read()
            if self._drained:
                raise UnreliableTimestampsError
            packet = self._take() if self._queue else None
            self._drained = packet is None
            if packet is not None and self._may_skip_frames:
                self._codec.skip_frame = "DEFAULT" if self._is_wanted(_pts(packet)) else "NONREF"
            self._decoded.extend(self._codec.decode(packet))
        return self._decoded.popleft()

    def _is_wanted(self, start: int) -> bool:
        """False if the frame is off show again by the target. Any later one may be asked for."""
        successor = bisect_right(self._starts, start)
        return successor == len(self._starts) or self._target < self._starts[successor]

    def _find_end(self) -> float:
        """Read the last packets of a long file, or all of them if its header misleads."""
        claimed = (self._stream.container.duration or 0) / av.time_base
        for start in (max(claimed - _SEEK_GAP_SECONDS, 0), None) if self._may_seek else (None,):
            ends = (self._end_of(packet) for packet in self._scan(start) if not packet.is_discard)
            end = max(ends, default=-math.inf)
            if end >= self._end:
                return end
        raise UnreliableTimestampsError


def _pts(item: Packet | av.VideoFrame) -> int:
    if item.pts is None:
        raise UnreliableTimestampsError
    return item.pts
