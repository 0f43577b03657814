"""Opening a file's main video stream with PyAV."""

import math
import re
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, cast

import av
from av.container import InputContainer

from dhd.base.errors import DhdError

if TYPE_CHECKING:
    Packet = av.Packet[av.VideoStream]
    SoundPacket = av.Packet[av.AudioStream]
else:
    Packet = SoundPacket = av.Packet  # generic only in PyAV's stubs

_JUMP_FORWARD_SECONDS = 10  # FFmpeg's dts_delta_threshold
_JUMP_BACK_SECONDS = 0.5
# Encoders and muxers leave ordinary files this far off by themselves.
_NEGLIGIBLE_DELAY_SECONDS, _NEGLIGIBLE_STRETCH = 0.1, 0.01
_MOST_STRETCH = 8


def open_stream(path: str) -> tuple[InputContainer, av.VideoStream]:
    container = av.open(path, metadata_errors="ignore")
    stream = cast(av.VideoStream | None, container.streams.best("video"))
    cover = av.stream.Disposition.attached_pic  # a picture that comes with sound
    if stream is None or stream.codec_context is None or cover in stream.disposition:
        container.close()
        raise DhdError("it has no video stream that can be decoded")
    stream.codec_context.thread_count = 1  # files are decoded in parallel, which scales better
    return container, stream


class Stream:
    """A file's main video stream, and what its header says. Close its `container` after use."""

    def __init__(self, path: str, heartbeat: Callable[[], None] = lambda: None) -> None:
        self.container, self.video = open_stream(path)
        self.codec, self._heartbeat = self.video.codec_context, heartbeat
        self.tick = float(self.video.time_base or 1 / 25)
        """The unit of its timestamps, in seconds."""
        rate = self.video.guessed_rate or self.video.average_rate or 25
        self.usual_frame_ticks = 1 / float(rate) / self.tick
        flags = av.format.Flags(self.container.format.flags)
        self.clock_may_jump = av.format.Flags.ts_discont in flags
        """True for formats such as MPEG-TS, whose recordings can be joined byte by byte."""
        self.shifts = [0]
        """The ticks that `packets` has added to timestamps: at first, and after each jump."""

    def stores_no_display_times(self) -> bool:
        """True where frames are reordered in a container that only numbers them as stored."""
        return self.container.format.name in ("avi", "asf") and self.codec.has_b_frames

    def may_skip_frames(self) -> bool:
        """Whether nothing refers to the frames that the codec marks as "non-reference"."""
        if self.codec.name != "hevc":
            return self.codec.name == "h264"
        # Higher temporal layers may refer to them. The video parameter set counts the layers.
        parameters = re.search(rb"\x40\x01.(.)\xff\xff", self.codec.extradata or b"", re.DOTALL)
        return parameters is not None and not parameters[1][0] & 0b1110

    def pixel_aspect(self, by_header: bool = True) -> float:
        """How much wider than high a player shows each pixel, by the header or the last frame."""
        aspect = float((self.video if by_header else self.codec).sample_aspect_ratio or 1)
        matters = abs(aspect - 1) > _NEGLIGIBLE_STRETCH
        return aspect if matters and 1 / _MOST_STRETCH <= aspect <= _MOST_STRETCH else 1

    def picture_delay(self, first_pts: int) -> float:
        """Seconds by which the first frame comes after the start of another stream, as of sound."""
        if len(self.container.streams) == 1 or self.container.start_time is None:
            return 0
        if self.stores_no_display_times():
            first_pts = self.video.start_time or 0
        delay = first_pts * self.tick - self.container.start_time / av.time_base
        return delay if delay > _NEGLIGIBLE_DELAY_SECONDS else 0

    def packets(
        self,
        seek_to: int | None = None,
        track: av.AudioStream | None = None,
        on_sound: Callable[[SoundPacket], None] = lambda _: None,
    ) -> Iterator[Packet]:
        """From here or about `seek_to` on, timed so that a jump of the clock takes no time.

        The packets of a sound `track` go to `on_sound` as they are met, unshifted.
        """
        if seek_to is not None:
            self.container.seek(seek_to, stream=self.video)
        back, forward = -_JUMP_BACK_SECONDS / self.tick, _JUMP_FORWARD_SECONDS / self.tick
        shift, last_dts, end = 0, None, -math.inf
        for packet in self.container.demux(self.video, *([track] if track else [])):
            self._heartbeat()
            if not packet.size:
                continue
            if packet.stream is track:
                on_sound(cast(SoundPacket, packet))
                continue
            pts, dts = packet.pts, packet.dts
            if self.clock_may_jump and dts is not None:
                start = dts if pts is None else pts
                if abs(start - dts) > forward:  # in MPEG-PS, the display time can jump sooner
                    dts = start - round(self.usual_frame_ticks)
                if last_dts is not None and not back <= dts - last_dts <= forward:
                    shift = round(end) - start
                    self.shifts.append(shift)
                end = max(end, start + shift + (packet.duration or self.usual_frame_ticks))
                last_dts, packet.dts = dts, dts + shift
            if pts is not None:
                packet.pts = pts + shift
            yield cast(Packet, packet)


def header_duration(path: str) -> float:
    """What the header says of the video stream, or 0. Quick, and now and then wrong."""
    stream = Stream(path)
    video = stream.video
    with stream.container as container:
        if stream.clock_may_jump:
            return 0
        if video.duration:
            return video.duration * stream.tick
        if tag := re.fullmatch(r"(\d+):(\d+):(\d+\.?\d*)", video.metadata.get("DURATION", "")):
            end = 3600 * int(tag[1]) + 60 * int(tag[2]) + float(tag[3])
        else:  # the sound may outlast the picture
            end = (container.duration or 0) / av.time_base if len(container.streams) == 1 else 0
        # Matroska's duration counts from zero, also when the first frame comes later.
        return max(end - max(video.start_time or 0, 0) * stream.tick, 0)
