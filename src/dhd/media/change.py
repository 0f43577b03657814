"""Telling a change in a scene from a camera's noise, on thumbnails."""

import numpy as np
from numpy.typing import NDArray

from dhd.media.decoders.base import Frame

_SIDE = 112  # a pixel is two of a usual encoder's
_SCALES = ((1, 7, 16), (4, 3, 5), (16, 3, 1.5))
"""A cell's side and, in 8-bit levels, the least change that counts and the most that is noise."""
_NOISE_FACTOR = 3  # compressed noise peaks at about this many times its 90th percentile
_RINGING = 0.1  # of an edge's contrast, by which each keyframe draws it differently

Thumbnail = NDArray[np.float32]


def thumbnail(frame: Frame) -> Thumbnail:
    """(3, side, side) in YCbCr, whose channels differ much in their noise."""
    return np.asarray(frame.thumbnail(_SIDE).convert("YCbCr")).transpose(2, 0, 1).astype("f4", "C")


def change(before: Thumbnail, after: Thumbnail) -> float:
    """Over 1 if they differ anywhere by more than noise.

    The greatest difference counts, so that a small thing is not lost in the mean. Small cells show
    what is small, and large ones, in which noise averages out, what is faint.
    """
    difference, ratios = after - before, []
    light = difference.mean((1, 2), keepdims=True)
    for side, least, most_noise in _SCALES:
        cells = difference.reshape(3, -1, side, _SIDE).mean(2)
        cells = cells.reshape(3, len(cells[0]), -1, side).mean(3)
        # A change of light counts at the last scale. At the others it would pass for noise.
        sizes = np.abs(cells if side == _SCALES[-1][0] else cells - light).reshape(3, -1)
        sample = np.sort(sizes[:, :: 5 if side == 1 else 1])
        noise = sample[:, sample.shape[1] * 9 // 10].clip(max=most_noise)
        if side == 1:
            sizes -= _RINGING * _edges(before[0]).ravel()
        ratios.append((sizes.max(1) / (least + _NOISE_FACTOR * noise)).max())
    return float(max(ratios))


def _edges(luma: Thumbnail) -> Thumbnail:
    """The range of the 3 x 3 pixels around each."""
    padded = np.pad(luma, 1, "edge")
    around = np.stack([padded[y : y + _SIDE, x : x + _SIDE] for y in range(3) for x in range(3)])
    return np.ptp(around, axis=0)
