"""Opening a file's main video stream with PyAV."""

import math
import re
from collections.abc import Iterator
from typing import TYPE_CHECKING, cast

import av
from av.container import InputContainer

from dhd.base.errors import DhdError

if TYPE_CHECKING:
    Packet = av.Packet[av.VideoStream]
else:
    Packet = av.Packet  # generic only in PyAV's stubs

_JUMP_FORWARD_SECONDS = 10  # FFmpeg's dts_delta_threshold
_JUMP_BACK_SECONDS = 0.5
# Encoders and muxers leave ordinary files this far off by themselves.
_NEGLIGIBLE_DELAY_SECONDS, _NEGLIGIBLE_STRETCH = 0.1, 0.01
_MOST_STRETCH = 8


def open_stream(path: str) -> tuple[InputContainer, av.VideoStream]:
    container = av.open(path, metadata_errors="ignore")
    stream = cast(av.VideoStream | None, container.streams.best("video"))
    if stream is None or stream.codec_context is None:
        container.close()
        raise DhdError("it has no video stream that can be decoded")
    stream.codec_context.thread_count = 1  # files are decoded in parallel, which scales better
    return container, stream


def tick_seconds(stream: av.VideoStream) -> float:
    return float(stream.time_base or 1 / 25)


def usual_frame_ticks(stream: av.VideoStream) -> float:
    return 1 / float(stream.guessed_rate or stream.average_rate or 25) / tick_seconds(stream)


def stores_no_display_times(container: InputContainer, stream: av.VideoStream) -> bool:
    """True where frames are reordered in a container that only numbers them as stored."""
    return container.format.name in ("avi", "asf") and stream.codec_context.has_b_frames


def may_skip_frames(stream: av.VideoStream) -> bool:
    """Whether nothing refers to the frames that the codec marks as "non-reference"."""
    codec = stream.codec_context
    if codec.name != "hevc":
        return codec.name == "h264"
    # Higher temporal layers may refer to them. The video parameter set counts the layers.
    parameters = re.search(rb"\x40\x01.(.)\xff\xff", codec.extradata or b"", re.DOTALL)
    return parameters is not None and not parameters[1][0] & 0b1110


def pixel_aspect(stream: av.VideoStream) -> float:
    """How much wider than high a player shows each pixel."""
    aspect = float(stream.sample_aspect_ratio or 1)
    matters = abs(aspect - 1) > _NEGLIGIBLE_STRETCH
    return aspect if matters and 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH else 1


def picture_delay(container: InputContainer, stream: av.VideoStream, first_pts: int) -> float:
    """Seconds by which the first frame comes after the start of another stream, such as sound."""
    if len(container.streams) == 1 or container.start_time is None:
        return 0
    if stores_no_display_times(container, stream):
        first_pts = stream.start_time or 0
    delay = first_pts * tick_seconds(stream) - container.start_time / av.time_base
    return delay if delay > _NEGLIGIBLE_DELAY_SECONDS else 0


def clock_may_jump(container: InputContainer) -> bool:
    """True for formats such as MPEG-TS, whose recordings can be joined byte by byte."""
    return av.format.Flags.ts_discont in av.format.Flags(container.format.flags)


def read_packets(container: InputContainer, stream: av.VideoStream) -> Iterator[Packet]:
    """The stream's packets, timed so that a jump of the clock takes no time."""
    packets = (packet for packet in container.demux(stream) if packet.size)
    return _without_jumps(packets, stream) if clock_may_jump(container) else packets


def _without_jumps(packets: Iterator[Packet], stream: av.VideoStream) -> Iterator[Packet]:
    tick, usual_ticks = tick_seconds(stream), usual_frame_ticks(stream)
    back, forward = -_JUMP_BACK_SECONDS / tick, _JUMP_FORWARD_SECONDS / tick
    shift, last_dts, end = 0, None, -math.inf
    for packet in packets:
        pts, dts = packet.pts, packet.dts
        if dts is not None:
            start = dts if pts is None else pts
            if abs(start - dts) > forward:  # in MPEG-PS, the display time can jump a packet sooner
                dts = start - round(usual_ticks)
            if last_dts is not None and not back <= dts - last_dts <= forward:
                shift = round(end) - start
            last_dts, end = dts, max(end, start + shift + (packet.duration or usual_ticks))
            packet.dts = dts + shift
        if pts is not None:
            packet.pts = pts + shift
        yield packet


def header_duration(path: str) -> float:
    """What the header says of the video stream, or 0. Quick, and now and then wrong."""
    container, stream = open_stream(path)
    with container:
        if clock_may_jump(container):
            return 0
        if stream.duration:
            return stream.duration * tick_seconds(stream)
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", stream.metadata.get("DURATION", "")):
            end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
        else:  # the sound may outlast the picture
            end = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        # Matroska's duration counts from zero, also when the first frame comes later.
        return max(end - max(stream.start_time or 0, 0) * tick_seconds(stream), 0)
