"""What a browser needs to know to show a media file."""

import os
from contextlib import closing
from functools import lru_cache
from typing import Literal, NamedTuple

from dhd.base.errors import DhdError
from dhd.media.decoders import open_video
from dhd.media.decoders.rgb import HDR_TRANSFERS
from dhd.media.decoders.streams import open_stream
from dhd.media.fingerprints import Kind, look_at
from dhd.media.formats import content_kind, sniff

# RFC 6381's names, by codec and bit depth. Browsers tell profiles apart, so the levels are nominal.
_PICTURE_CODECS = {
    ("h264", 8): "avc1.640028",
    ("hevc", 8): "hvc1.1.6.L120.90",
    ("hevc", 10): "hvc1.2.4.L120.90",
    ("vp8", 8): "vp8",
    ("vp9", 8): "vp09.00.40.08",
    ("vp9", 10): "vp09.02.40.10",
    ("av1", 8): "av01.0.08M.08",
    ("av1", 10): "av01.0.08M.10",
}
_BIT_DEPTHS = {"yuv420p": 8, "yuvj420p": 8, "yuv420p10le": 10}
_SOUND_CODECS = {"aac": "mp4a.40.2"} | {name: name for name in ("mp3", "opus", "vorbis", "flac")}
_NEGLIGIBLE_SECONDS = 0.05
_PROGRESSIVE = 1  # FFmpeg's later field orders are interlaced


class Playback(NamedTuple):
    """How a video plays."""

    seconds: float
    media_type: str | None
    """With its codecs, for `canPlayType` too. None if it must be converted for any browser."""


def media_kind(path: str) -> Kind | Literal["missing"]:
    if os.path.isdir(path):  # noqa: PTH112 (never raises)
        return "frames"
    try:
        return content_kind(path, look_at(path, 1).kind)
    except (OSError, DhdError):
        return "missing"


def playback(path: str) -> Playback:
    return _playback(path, look_at(path, 1).changed)


@lru_cache(maxsize=256)
def _playback(path: str, _changed: int) -> Playback:
    with closing(open_video(path)) as video:
        seconds = video.duration()
    return Playback(seconds, None if sniff(path, "video") == "animation" else _media_type(path))


def _media_type(path: str) -> str | None:
    container, stream = open_stream(path)
    with container:
        codec, formats = stream.codec_context, container.format.name.split(",")
        name, depth = codec.codec.canonical_name, _BIT_DEPTHS.get(codec.pix_fmt or "", 0)
        sounds = [audio.codec_context for audio in container.streams.audio]
        codecs = [_PICTURE_CODECS.get((name, depth), "")]
        codecs += [_SOUND_CODECS.get(s.codec.canonical_name, "") if s else "" for s in sounds]
        if (
            not all(codecs)
            # Browsers disagree about which track to play, and the clock of a file that starts late.
            or len(container.streams.video) > 1
            or len(sounds) > 1
            or abs(container.start_time or 0) > _NEGLIGIBLE_SECONDS * 1e6
            # They do not deinterlace, and not all of them tone-map.
            or codec.field_order > _PROGRESSIVE
            or codec.color_trc in HDR_TRANSFERS
        ):
            return None
        if codec.codec_tag == "hev1":  # which Safari does not play
            codecs[0] = codecs[0].replace("hvc1", "hev1")
        if "mp4" in formats or ("webm" in formats and name in ("vp8", "vp9", "av1")):
            return f'video/{"mp4" if "mp4" in formats else "webm"}; codecs="{", ".join(codecs)}"'
        return None
