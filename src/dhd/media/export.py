"""Cutting a span out of a video, as an MP4 file that any player shows."""

import math
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

import av
from av.container import OutputContainer

from dhd.base.errors import DhdError
from dhd.base.files import replacing
from dhd.media.clips import checked_files
from dhd.media.decoders import open_video
from dhd.media.decoders.base import Frame, ImageFrame, Video
from dhd.media.decoders.sound import SAMPLE_RATE, span_sound
from dhd.media.decoders.yuv import COLOUR_TAGS, TICK, yuv_frames
from dhd.media.formats import sniff
from dhd.media.sampling import Clip, MediaFile, sample

_STILL_FRAMES, _STILL_FPS = 32, 8
_LEAST_FRAME_SECONDS, _LEAST_PREVIEW_FRAME_SECONDS = 0.001, 1 / 75
_LONGEST_LAST_FRAME_SECONDS = 0.25
# With B-frames, MP4 misstates the length of a video whose frames vary in length.
_X264 = {"preset": "veryfast", "crf": "20", "bf": "0"}
PREVIEW_X264 = _X264 | {"preset": "superfast", "crf": "23"}


def export_clip(
    path: str,
    start: float,
    end: float,
    output: Path,
    longest_side: int = 0,
    heartbeat: Callable[[], None] = lambda: None,
) -> None:
    """Frames are encoded again, so the cut is exact, upright and in standard range.

    NaN stands for the file's own start or end. An image or a folder of frames has no clock.
    A `longest_side` asks for a preview, which is no larger and is made quickly. `heartbeat` is
    called between frames, and may raise to abandon the work, which leaves no file.
    """
    (file,) = checked_files([(path, start, end)], warn=False)
    with (
        replacing(output) as partial,
        av.open(str(partial), "w", "mp4", {"movflags": "+faststart"}) as container,
    ):
        if file.kind != "video":
            _write(container, _stills(file, heartbeat), iter(()), None, longest_side)
            return
        with closing(open_video(path, heartbeat=heartbeat)) as video:
            start, end = start if start > 0 else 0, file.clips[0].end
            end = video.duration() if math.isnan(end) else end
            least = _LEAST_PREVIEW_FRAME_SECONDS if longest_side else _LEAST_FRAME_SECONDS
            is_mute = sniff(path, "video") == "animation"
            sound = iter(()) if is_mute else span_sound(path, start, end, video.start, heartbeat)
            _write(container, _frames(video, start, end, least), sound, end - start, longest_side)


def _stills(file: MediaFile, heartbeat: Callable[[], None]) -> Iterator[tuple[float, Frame]]:
    whole = file._replace(clips=[Clip(0, math.nan, math.nan)])
    for number, (image, _) in enumerate(sample(whole, _STILL_FRAMES, heartbeat=heartbeat)):
        if isinstance(image, DhdError):
            raise image
        yield number / _STILL_FPS, ImageFrame(image)


def _frames(
    video: Video, start: float, end: float, least_seconds: float
) -> Iterator[tuple[float, Frame]]:
    """Each frame of the span, with its time in it. Over damage, the last good one stays on show."""
    time, last, shown = start, max(start, end - _LEAST_FRAME_SECONDS), None
    while time <= last:
        if not isinstance(frame := video.frame_at(time), DhdError):
            shown = time - start if shown else 0.0, frame
            yield shown
        time = max(video.next_start(), time + least_seconds)
    frame = video.frame_at(last)
    if isinstance(frame, DhdError):
        if not shown or video.next_start() == math.inf:
            raise frame
    elif not shown:
        yield 0, frame
    if shown and end - start - shown[0] > _LONGEST_LAST_FRAME_SECONDS:
        yield end - start - 1 / 25, shown[1]  # some players stop as soon as they reach the last


def _write(
    container: OutputContainer,
    frames: Iterator[tuple[float, Frame]],
    sound: Iterator[av.AudioFrame],
    seconds: float | None,
    longest_side: int,
) -> None:
    options = PREVIEW_X264 if longest_side else _X264
    stream = container.add_stream("libx264", 60, options, time_base=TICK)  # the rate is nominal
    assert isinstance(stream, av.VideoStream)
    pending = next(sound, None)
    track = None if pending is None else container.add_stream("aac", SAMPLE_RATE)

    def encode(frame: av.VideoFrame | None) -> None:
        nonlocal pending
        for packet in stream.encode(frame):
            # Only the last frame's length counts. The others end where the next begins.
            left = 1 / _STILL_FPS if seconds is None else seconds - (packet.pts or 0) * TICK
            packet.duration = round(left / TICK)
            container.mux(packet)
        while track and pending and (frame is None or (pending.time or 0) <= frame.time):
            container.mux(track.encode(pending))
            pending = next(sound, None)

    for frame in yuv_frames(frames, longest_side):
        if not stream.codec_context.is_open:
            for name in ("width", "height", *COLOUR_TAGS):
                setattr(stream.codec_context, name, getattr(frame, name))
        encode(frame)
    encode(None)
    if track is not None:
        container.mux(track.encode(None))
