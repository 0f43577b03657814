"""Cutting a span out of a video, as an MP4 file that any player shows."""

import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from fractions import Fraction
from pathlib import Path

import av
from av.container import OutputContainer
from PIL import Image

from dhd.base.errors import DhdError
from dhd.base.files import replacing
from dhd.media.clips import checked_files
from dhd.media.decoders import open_video
from dhd.media.decoders.streams import open_stream
from dhd.media.formats import sniff
from dhd.media.sampling import Clip, sample

_MOST_FPS, _USUAL_FPS = 60, 25
_STILL_FRAMES, _STILL_FPS = 32, 8
_SOUND_RATE = 48_000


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
    Frames larger than a given `longest_side` are scaled down. `heartbeat` is called between a
    video's frames, and may raise to abandon the work, which leaves no file.
    """
    (file,) = checked_files([(path, start, end)], warn=False)
    with (
        replacing(output) as partial,
        av.open(str(partial), "w", "mp4", {"movflags": "+faststart"}) as container,
    ):
        if file.kind != "video":
            stills = sample(file._replace(clips=[Clip(0, math.nan, math.nan)]), _STILL_FRAMES)
            pictures = (image for image, _ in stills)
            _write(container, pictures, Fraction(_STILL_FPS), iter(()), longest_side)
            return
        with closing(open_video(path, heartbeat=heartbeat)) as video:
            start, end = start if start > 0 else 0, file.clips[0].end
            end = video.duration() if math.isnan(end) else end
            is_animation = sniff(path, "video") == "animation"
            rate = Fraction(_USUAL_FPS) if is_animation else _frame_rate(path)
            count = max(1, round((end - start) * rate))
            images = video.frames_at([start + (i + 0.5) / rate for i in range(count)])
            sound = iter(()) if is_animation else _sound(path, start, end)
            _write(container, images, rate, sound, longest_side)


def _frame_rate(path: str) -> Fraction:
    container, stream = open_stream(path)
    with container:
        rate = Fraction(stream.average_rate or stream.guessed_rate or _USUAL_FPS)
    return min(rate.limit_denominator(1001), Fraction(_MOST_FPS))


def _write(
    container: OutputContainer,
    images: Iterable[Image.Image | DhdError],
    rate: Fraction,
    sound: Iterator[av.AudioFrame],
    longest_side: int,
) -> None:
    stream = container.add_stream("libx264", rate, {"preset": "veryfast", "crf": "20"})
    assert isinstance(stream, av.VideoStream)
    pending = next(sound, None)
    track = None if pending is None else container.add_stream("aac", _SOUND_RATE)
    for number, image in enumerate(images):
        if isinstance(image, DhdError):
            raise image
        if not number:  # players need even sizes
            scale = min(longest_side / max(image.size), 1) or 1
            stream.width, stream.height = (2 * math.ceil(size * scale / 2) for size in image.size)
            stream.pix_fmt = "yuv420p"
            stream.codec_context.colorspace = 6  # BT.601, by which the frames are converted
        frame = av.VideoFrame.from_image(image)
        frame.pts, frame.time_base = number, 1 / rate
        container.mux(stream.encode(frame))
        while track and pending and (pending.time or 0) <= (number + 1) / rate:
            container.mux(track.encode(pending))
            pending = next(sound, None)
    container.mux(stream.encode(None))
    if track is not None:
        container.mux(track.encode(None))


def _sound(path: str, start: float, end: float) -> Iterator[av.AudioFrame]:
    """The span's stereo sound, timed from its start. It ends where it cannot be decoded."""
    with av.open(path, metadata_errors="ignore") as container, suppress(av.FFmpegError, ValueError):
        if not container.streams.audio:
            return
        origin = (container.start_time or 0) / av.time_base
        resampler, played = av.AudioResampler("fltp", "stereo", _SOUND_RATE), None
        if start > 1:
            container.seek(int((origin + start - 1) * av.time_base))
        for frame in container.decode(audio=0):
            if frame.time is None or frame.time - origin >= end:
                return
            if (offset := frame.time - origin - start) >= 0:
                played = round(offset * _SOUND_RATE) if played is None else played
                for part in resampler.resample(frame):
                    part.pts, part.time_base = played, Fraction(1, _SOUND_RATE)
                    played += part.samples
                    yield part
