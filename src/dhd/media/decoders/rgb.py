"""Turning PyAV's frames into upright RGB, also with colour tags that FFmpeg refuses or ignores.

The tags' numbers are ITU-T H.273's.
"""

from dataclasses import dataclass
from functools import cache

import av
import numpy as np
from av.video.reformatter import Interpolation, VideoReformatter
from PIL import Image, ImageFilter

from dhd.media.decoders.streams import Stream

_TURNS = {  # by the signs of a, b, c and d in the display matrix
    (0, 1, -1, 0): Image.Transpose.ROTATE_270,
    (0, -1, 1, 0): Image.Transpose.ROTATE_90,
    (-1, 0, 0, -1): Image.Transpose.ROTATE_180,
    (-1, 0, 0, 1): Image.Transpose.FLIP_LEFT_RIGHT,
    (1, 0, 0, -1): Image.Transpose.FLIP_TOP_BOTTOM,
    (0, 1, 1, 0): Image.Transpose.TRANSPOSE,
    (0, -1, -1, 0): Image.Transpose.TRANSVERSE,
}
# Tone mapping magnifies the rounding of the usual, quicker conversion.
_ACCURATE = Interpolation.BILINEAR | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT

_PQ, _HLG = 16, 18
HDR_TRANSFERS = (_PQ, _HLG)

BT709, UNSPECIFIED, BT601, _BT2020 = 1, 2, 6, 9
_USUAL_MATRICES = (1, 4, 5, 6, 7, 9)
_MATRIX_OF_PRIMARIES = {1: BT709, 5: BT601, 6: BT601, 9: _BT2020}
_DERIVED_FROM_PRIMARIES = (12, 13)
_LIKE_BT2020 = (10, 11, 14, 15)

_WHITE_NITS = 203  # of SDR's white within HDR, by ITU-R BT.2408
_KNEE = 0.85  # of white; brighter light is compressed rather than clipped
_BT2020_LUMINANCE = (0.2627, 0.6780, 0.0593)
_BT2020_TO_BT709 = (
    (1.6605, -0.5876, -0.0728),
    (-0.1246, 1.1329, -0.0083),
    (-0.0182, -0.1006, 1.1187),
)
_TABLE_SIZE = 52  # a node at every fifth 8-bit value


class Converter:
    """What one video's frames share. Each scaler is slow to set up for another size."""

    def __init__(self, first: av.VideoFrame, stream: Stream) -> None:
        self._stream, self.turn = stream, None
        self._first_aspect = stream.codec.sample_aspect_ratio
        self.for_images, self.for_thumbnails = VideoReformatter(), VideoReformatter()
        # Read once: a flag in the bitstream may come with the first frame only.
        if (side_data := first.side_data.get("DISPLAYMATRIX")) is not None:
            matrix = np.frombuffer(bytes(side_data), np.int32)[[0, 1, 3, 4]].astype(float)
            signs = np.rint(matrix / max(np.abs(matrix).max(), 1) * 0.7).astype(int)
            self.turn = _TURNS.get(tuple(signs.tolist()))

    def frame(self, decoded: av.VideoFrame) -> "PyAvFrame":
        """The header overrules the frames' shape, until that changes, as a broadcast's does."""
        is_unchanged = self._stream.codec.sample_aspect_ratio == self._first_aspect
        return PyAvFrame(decoded, self, self._stream.pixel_aspect(by_header=is_unchanged))


@dataclass(frozen=True, eq=False)
class PyAvFrame:
    """A `Frame` as PyAV decoded it."""

    decoded: av.VideoFrame
    converter: Converter
    pixel_aspect: float

    def image(self, least_side: int | None = None) -> Image.Image:
        frame, converter = self.decoded, self.converter
        shorter = min(frame.width, frame.height)
        factor = max(1, shorter // (least_side or shorter))
        is_hdr = frame.color_trc in HDR_TRANSFERS
        size = frame.width // factor, frame.height // factor
        image = self._rgb(converter.for_images, size, _ACCURATE if is_hdr else None)
        if is_hdr:
            is_bt2020 = frame.color_primaries in (_BT2020, UNSPECIFIED)
            image = image.filter(_tone_map(frame.color_trc, is_bt2020))
        if (aspect := self.pixel_aspect) != 1:
            image = image.resize((max(1, round(image.width * aspect)), image.height))
        return image if converter.turn is None else image.transpose(converter.turn)

    def thumbnail(self, side: int) -> Image.Image:
        return self._rgb(self.converter.for_thumbnails, (side, side), Interpolation.AREA)

    def _rgb(
        self, scaler: VideoReformatter, size: tuple[int, int], flags: int | None
    ) -> Image.Image:
        frame = self.decoded
        frame.colorspace = usual_matrix(frame)
        rgb = scaler.reformat(frame, *size, format="rgb24", interpolation=flags, threads=1)
        plane = rgb.planes[0]
        if plane.line_size > 0:
            return Image.frombytes("RGB", size, memoryview(plane), "raw", "RGB", plane.line_size)  # type: ignore[arg-type]
        return Image.fromarray(rgb.to_ndarray())


def usual_matrix(tags: av.VideoFrame | av.VideoCodecContext) -> int:
    """The nearest YUV matrix that FFmpeg converts, or a player's guess where none is named."""
    if tags.colorspace in _USUAL_MATRICES:
        return tags.colorspace
    if tags.colorspace in _LIKE_BT2020:
        return _BT2020
    # FFmpeg alone takes all for BT.601. Browsers go by this height, and mpv by this width too.
    is_hd = tags.height >= 720 or tags.width >= 1280
    by_size = BT709 if is_hd or tags.colorspace in _DERIVED_FROM_PRIMARIES else BT601
    return _MATRIX_OF_PRIMARIES.get(tags.color_primaries, by_size)


@cache
def _tone_map(transfer: int, is_bt2020: bool) -> ImageFilter.Color3DLUT:
    """PQ or HLG to BT.709, by ITU-R BT.2100. FFmpeg's own table takes 3 s for each file."""
    signal = np.indices([_TABLE_SIZE] * 3).reshape(3, -1).T[:, ::-1] / (_TABLE_SIZE - 1)
    if transfer == _PQ:
        power = signal ** (1 / 78.84375)
        ratio = np.maximum(power - 0.8359375, 0) / (18.8515625 - 18.6875 * power)
        nits = 10_000 * ratio ** (1 / 0.1593017578125)
    else:  # on the reference display of 1,000 nits
        upper = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
        scene = np.where(signal <= 0.5, signal**2 / 3, upper)
        nits = 1000 * scene * (scene @ _BT2020_LUMINANCE)[:, None] ** 0.2
    light = (
        np.maximum(nits @ np.transpose(_BT2020_TO_BT709) if is_bt2020 else nits, 0) / _WHITE_NITS
    )
    highlights = _KNEE + (1 - _KNEE) * np.tanh((light - _KNEE) / (1 - _KNEE))
    table = np.where(light > _KNEE, highlights, light) ** (1 / 2.4)
    return ImageFilter.Color3DLUT(_TABLE_SIZE, table.astype(np.float32))
