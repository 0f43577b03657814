"""Telling a change in a scene from a camera's noise, on thumbnails."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dhd.media.decoders.base import Frame

_SIDE = 112  # a pixel is two of a usual encoder's
_CELL = 4
_SCALES = ((1, 7, 16), (_CELL, 3, 5), (16, 3, 1.5))
"""A block's side and, in 8-bit levels, the least change that counts and the most that is noise."""
_LEAST_LIGHT = 7
_NOISE_FACTOR = 3  # compressed noise peaks at about this many times its 90th percentile
_RINGING = 0.1  # of an edge's contrast, by which each keyframe draws it differently

Thumbnail = NDArray[np.float32]


class Change(NamedTuple):
    """How two pictures differ by more than noise."""

    cells: NDArray[np.bool_]
    """Where, on a grid."""
    light: float
    """Over 1 if the whole has grown brighter, darker or another colour."""


def thumbnail(frame: Frame) -> Thumbnail:
    """(3, side, side) in YCbCr, whose channels differ much in their noise."""
    return np.asarray(frame.thumbnail(_SIDE).convert("YCbCr")).transpose(2, 0, 1).astype("f4", "C")


def change(before: Thumbnail, after: Thumbnail) -> Change:
    """Small blocks show what is small, and large ones, where noise averages out, what is faint."""
    difference = after - before
    light = difference.mean((1, 2), keepdims=True)
    difference -= light  # or it would pass for noise
    cells = np.zeros((_SIDE // _CELL,) * 2, bool)
    for side, least, most_noise in _SCALES:
        rows = difference.reshape(3, -1, side, _SIDE).mean(2)
        sizes = np.abs(rows.reshape(3, len(rows[0]), -1, side).mean(3))
        sample = np.sort(sizes.reshape(3, -1)[:, :: 5 if side == 1 else 1])
        noise = sample[:, sample.shape[1] * 9 // 10, None, None].clip(max=most_noise)
        if side == 1:
            sizes -= _RINGING * _edges(before[0])
        pixels = (sizes > least + _NOISE_FACTOR * noise).any(0).repeat(side, 0).repeat(side, 1)
        cells |= pixels.reshape(len(cells), _CELL, -1, _CELL).any((1, 3))
    return Change(cells, float(np.abs(light).max()) / _LEAST_LIGHT)


def _edges(luma: Thumbnail) -> Thumbnail:
    """The range of the 3 x 3 pixels around each."""
    padded = np.pad(luma, 1, "edge")
    around = np.stack([padded[y : y + _SIDE, x : x + _SIDE] for y in range(3) for x in range(3)])
    return np.ptp(around, axis=0)
