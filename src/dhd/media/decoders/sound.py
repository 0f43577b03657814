"""Decoding a span's sound, on the clock of the video's frames."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction
from itertools import chain, groupby

import av
import numpy as np
from av.stream import Disposition
from numpy.typing import NDArray

from dhd.media.decoders.streams import SoundPacket, Stream

SAMPLE_RATE = 48_000

_JITTER_SAMPLES = 0.03 * SAMPLE_RATE  # timestamps are rounded, and following them would click
_MIXING = {"mono": {"rematrix_volume": "1.414"}}  # players do not take FFmpeg's 3 dB off it
_WARM_UP_SECONDS = 1  # a packet's sound depends on those before it
_SEEK_MARGIN_SECONDS = 10  # a seek may land late
_MOST_LEAD_SECONDS, _WAITING_PACKETS = 10, 100


def span_sound(
    path: str, start: float, end: float, picture_delay: float, heartbeat: Callable[[], None]
) -> Iterator[av.AudioFrame]:
    """The default track in stereo, timed from `start`, with silence wherever it has no sound.

    `picture_delay` is the `Video`'s `start`. A file without a track gives nothing.
    """
    stream = Stream(path, heartbeat)
    with stream.container as container:
        if not (tracks := [track for track in container.streams.audio if track.codec_context]):
            return
        track = max(tracks, key=lambda track: Disposition.default in track.disposition)
        origin = (container.start_time or 0) / av.time_base
        if not picture_delay and stream.video.start_time is not None:
            origin = stream.video.start_time * stream.tick
        decoded = _decoded(stream, track, origin + start, origin + end)
        played, length = 0, round((end - start) * SAMPLE_RATE)
        for place, samples in chain(_placed(decoded, origin + start), [(length, _silence(0))]):
            while played < min(place, length):
                heartbeat()
                yield (gap := _frame(_silence(min(place, length) - played), played))
                played += gap.samples
            if len(samples := samples[max(played - place, 0) :][: length - played]):
                yield _frame(samples, played)
                played += len(samples)


def _silence(samples: int) -> NDArray[np.int16]:
    return np.zeros((min(samples, SAMPLE_RATE), 2), np.int16)


def _frame(samples: NDArray[np.int16], place: int) -> av.AudioFrame:
    frame = av.AudioFrame.from_ndarray(samples.reshape(1, -1), "s16", "stereo")
    frame.sample_rate, frame.pts, frame.time_base = SAMPLE_RATE, place, Fraction(1, SAMPLE_RATE)
    return frame


def _placed(
    frames: Iterator[av.AudioFrame], start: float
) -> Iterator[tuple[int, NDArray[np.int16]]]:
    """Stereo samples, and how many samples after `start` they begin."""
    place = None
    for (_, layout, _), run in groupby(
        frames, lambda f: (f.format.name, f.layout.name, f.sample_rate)
    ):
        # Mixing into integers keeps 5.1 from clipping.
        resampler = av.AudioResampler("s16", "stereo", SAMPLE_RATE, options=_MIXING.get(layout))
        for frame in run:
            due = (place or 0) if frame.time is None else round((frame.time - start) * SAMPLE_RATE)
            if place is None or abs(due - place) > _JITTER_SAMPLES:
                place = due
            for part in resampler.resample(frame):
                yield place, part.to_ndarray().astype(np.int16).reshape(-1, 2)
                place += part.samples


def _decoded(
    stream: Stream, track: av.AudioStream, start: float, end: float
) -> Iterator[av.AudioFrame]:
    if stream.clock_may_jump:
        packets = _without_jumps(stream, track)
    else:
        if (early := start - _SEEK_MARGIN_SECONDS) > 0:
            with suppress(av.FFmpegError):
                stream.container.seek(round(early * av.time_base))
        packets = stream.container.demux(track)
    time = start
    with suppress(av.InvalidDataError):  # a file cut short ends here
        for packet in packets:
            time = time if packet.pts is None else float(packet.pts * packet.time_base)
            if time > end + _WARM_UP_SECONDS:
                return
            if time + (packet.duration or 0) * packet.time_base > start - _WARM_UP_SECONDS:
                with suppress(av.FFmpegError):  # damage costs only its own packet
                    yield from packet.decode()


def _without_jumps(stream: Stream, track: av.AudioStream) -> Iterator[SoundPacket]:
    """The track's packets, shifted as the frames beside them are.

    The two clocks do not jump at the same packet. So each waits until the frames' next shift would
    be known, and takes the one that brings it nearest to the frame that was read before it.
    """
    waiting: deque[tuple[SoundPacket, float, int]] = deque()
    clock, tick = (stream.video.start_time or 0) * stream.tick, stream.tick

    def release(keep: int) -> Iterator[SoundPacket]:
        while len(waiting) > keep:
            packet, near, jumps = waiting.popleft()
            if packet.pts is not None:
                ahead = packet.pts * packet.time_base - near
                shifts = stream.shifts[max(jumps - 1, 0) : jumps + 2]
                shift = min(shifts, key=lambda shift: abs(ahead + shift * tick)) * tick
                if ahead + shift > _MOST_LEAD_SECONDS:  # a damaged time, which would end the span
                    continue
                packet.pts += round(shift / packet.time_base)
            yield packet

    def wait(packet: SoundPacket) -> None:
        waiting.append((packet, clock, len(stream.shifts) - 1))

    for frame in stream.packets(track=track, on_sound=wait):
        clock = clock if frame.dts is None else frame.dts * tick
        yield from release(_WAITING_PACKETS)
    yield from release(0)
