"""Which files release 0.1 read wrongly, so that a cache of that release extracts them again."""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass
from itertools import pairwise

from PIL import ExifTags, Image, UnidentifiedImageError

from dhd.media.decoders import open_video
from dhd.media.fingerprints import Kind
from dhd.media.formats import content_kind, sniff
from dhd.media.frame_folders import sampled_frame_files
from dhd.media.sampling import error_reason


@dataclass(frozen=True)
class MisreadTask:
    """Answers whether 0.1 misread a file, or with the reason why that cannot be told.

    A frame folder that it sampled wrongly needs no asking: its fingerprint has changed.
    """

    path: str
    kind: Kind
    frames: int

    def run(self, heartbeat: Callable[[], None]) -> Iterator[bool | str]:
        path, kind = self.path, self.kind
        try:
            if kind == "frames":
                yield any(map(_is_deep_image, sampled_frame_files(path, self.frames)))
            elif content_kind(path, kind) != kind or sniff(path, kind) == "animation":
                yield True
            else:
                yield _is_deep_image(path) if kind == "image" else _is_odd_video(path, heartbeat)
        except Exception as error:  # decoders raise anything
            yield error_reason(error)

    def failed(self, reason: str) -> str:
        return reason


def _is_deep_image(path: str) -> bool:
    """Floats, or a TIFF of over 8 bits, whose white 0.1 guessed."""
    try:
        with Image.open(path) as image:
            bits = getattr(image, "tag_v2", {}).get(ExifTags.Base.BitsPerSample, (8,))
            return image.mode == "F" or max(bits) > 8
    except UnidentifiedImageError:  # such as HEIC, which 0.1 did not read at all
        return False


def _is_odd_video(path: str, heartbeat: Callable[[], None]) -> bool:
    """HDR, non-square pixels, a clock that jumps, or a picture that starts after the sound."""
    from dhd.media.decoders.rgb import HDR_TRANSFERS
    from dhd.media.decoders.streams import Stream

    stream = Stream(path)
    with stream.container as container:
        if stream.codec.color_trc in HDR_TRANSFERS or stream.pixel_aspect() != 1:
            return True
        packets = container.demux(stream.video) if stream.clock_may_jump else ()
        for earlier, later in pairwise(p.dts * stream.tick for p in packets if p.dts is not None):
            heartbeat()
            if not -0.5 <= later - earlier <= 10:
                return True
    with closing(open_video(path, "av", heartbeat)) as video:
        return video.start > 0
