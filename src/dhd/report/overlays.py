"""Attention maps: a clip's frames under the heat of each word, with the frames' weights."""

import math
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dhd.base.errors import DhdError
from dhd.encoders.identity import Identity
from dhd.media.preprocessing import Preprocessing
from dhd.media.thumbnails import as_strip, encoder_frames
from dhd.predict.results import Explanation
from dhd.search.words.encoded import KINDS

_HEIGHT = 160
_HEAT = np.array([[40, 40, 90], [120, 50, 110], [230, 70, 30], [255, 220, 40]])  # weak to strong
_OPACITY = 0.5


class Overlay(NamedTuple):
    """One word's response in one clip."""

    name: str
    role: str
    word: str
    weights: list[float]
    """For each frame that is shown, from 0 to 1."""
    jpeg_base64: str
    """Empty without the media and without a grid."""


def overlays(
    path: str,
    start: float | None,
    end: float | None,
    identity: Identity | None,
    explanations: Sequence[Explanation],
    most_frames: int = 12,
) -> list[Overlay]:
    """Of the predicted pair's words, and then of those in which any true pair differs."""
    if identity is None or not explanations:
        return []
    shown = np.unique(np.linspace(0, identity.frames - 1, most_frames).round().astype(int))
    frames = _frames(path, start, end, identity)
    shown = shown[:1] if len(frames) == 1 else shown
    # A clip encoder's time step stands for several frames.
    frames = frames and [
        frames[int((step + 0.5) * len(frames) / identity.frames)] for step in shown
    ]
    found: dict[tuple[str, str], Overlay] = {}
    for role, explanation in zip(("Predicted", "True"), explanations, strict=False):
        for kind, word in zip(KINDS, (explanation.condition, explanation.object), strict=True):
            pictures = frames
            if explanation.regions is not None:
                above_mean = np.array(explanation.regions[kind]).clip(0)
                heat = _scaled(above_mean)[shown]
                blank = [Image.new("RGB", (_HEIGHT, _HEIGHT), "grey")] * len(shown)
                pictures = list(map(_heated, frames or blank, heat))
            weights = _scaled(np.array(explanation.frames[kind]))[shown].tolist()
            strip = as_strip(pictures) if pictures else ""
            overlay = Overlay(Path(path).name, f"{role} {kind}", word, weights, strip)
            found.setdefault((kind, word), overlay)
    return [overlay for overlay in found.values() if overlay.jpeg_base64 or overlay.weights[1:]]


def _frames(
    path: str, start: float | None, end: float | None, identity: Identity
) -> list[Image.Image]:
    """No frames where the media are not at hand."""
    start, end = (math.nan if time is None else time for time in (start, end))
    settings = Preprocessing(**identity.preprocessing) if identity.preprocessing else None
    with suppress(DhdError, OSError):
        return encoder_frames(path, start, end, identity.sampled_frames, settings, _HEIGHT)
    return []


def _scaled(responses: NDArray[np.float64]) -> NDArray[np.float64]:
    """From 0 to 1, or a half throughout where they differ by no more than rounding."""
    spread = np.ptp(responses)
    return (responses - responses.min()) / spread if spread > 1e-4 else np.full_like(responses, 0.5)


def _heated(frame: Image.Image, heat: NDArray[np.float64]) -> Image.Image:
    smooth = Image.fromarray(heat.astype(np.float32)).resize(frame.size, Image.Resampling.BICUBIC)
    stops = np.linspace(0, 1, len(_HEAT))
    colours = np.stack([np.interp(np.array(smooth), stops, channel) for channel in _HEAT.T], -1)
    return Image.blend(frame, Image.fromarray(colours.astype(np.uint8)), _OPACITY)
