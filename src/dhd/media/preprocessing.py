"""An encoder's own evaluation transform, split so that workers need no torch.

Workers resize to uint8; the encoder's device scales and normalises.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, get_args

from PIL import Image

from dhd.base.errors import DhdError, check_choice

ResizeMode = Literal["crop", "squash", "pad"]


@dataclass(frozen=True, kw_only=True)
class Preprocessing:
    """How a frame becomes an encoder's input.

    Attributes:
        height: Of the input, in pixels.
        width: Of the input, in pixels.
        mean: Subtracted from the red, green and blue values, which run from 0 to 1.
        std: What those are then divided by.
        resize: "crop" keeps the middle; "squash" and "pad" keep the whole frame.
        crop_fraction: Resize to the input's size over this, and keep the middle.
        crop_rounds_down: Round a crop's offset down as transformers does, not to the nearest
            pixel as torchvision does.
        interpolation: One of Pillow's filters, such as "bicubic" or "bilinear".
        fill: The colour of padding, from 0 to 255.
    """

    resize: str = "crop"
    height: int
    width: int
    crop_fraction: float = 1.0
    crop_rounds_down: bool = False
    interpolation: str = "bicubic"
    fill: Sequence[int] = (0, 0, 0)
    mean: Sequence[float]
    std: Sequence[float]

    def __post_init__(self) -> None:
        check_choice("resize mode", self.resize, get_args(ResizeMode))
        filters = [known.name.lower() for known in Image.Resampling]
        check_choice("interpolation", self.interpolation, filters)
        for name, kind in (("fill", int), ("mean", float), ("std", float)):
            values = getattr(self, name)
            if not hasattr(values, "__len__") or len(values) != 3:
                raise DhdError(f"{name} needs values for red, green and blue, not {values!r}.")
            object.__setattr__(self, name, [kind(value) for value in values])  # as JSON has them

    @property
    def least_side(self) -> int:
        """A frame whose shorter side is first shrunk to this gives almost the same input."""
        return math.ceil(1.5 * max(self.height, self.width) / self.crop_fraction)

    def with_resize(self, resize: str | None) -> "Preprocessing":
        if resize is None or resize == self.resize:
            return self
        # Whoever asks to squash or pad wants the whole frame.
        fraction = self.crop_fraction if resize == "crop" else 1
        return replace(self, resize=resize, crop_fraction=fraction)

    def apply(self, image: Image.Image) -> Image.Image:
        width, height = self._resized(*image.size)
        left, top = self._margin(width, self.width), self._margin(height, self.height)
        # Resizing only the part that the crop keeps halves the time, and changes only rounding.
        x0, x1 = max(left, 0), min(left + self.width, width)
        y0, y1 = max(top, 0), min(top + self.height, height)
        (w, h), size = image.size, (x1 - x0, y1 - y0)
        box = x0 * w / width, y0 * h / height, x1 * w / width, y1 * h / height
        resized = image.resize(size, Image.Resampling[self.interpolation.upper()], box)
        if size == (self.width, self.height):
            return resized
        padded = Image.new("RGB", (self.width, self.height), tuple(self.fill))
        padded.paste(resized, (max(-left, 0), max(-top, 0)))
        return padded

    def _resized(self, width: int, height: int) -> tuple[int, int]:
        """The size before cropping or padding, rounded as torchvision and timm round it."""
        to_width = math.floor(self.width / self.crop_fraction)
        to_height = math.floor(self.height / self.crop_fraction)
        if self.resize == "squash":
            return to_width, to_height
        if self.resize == "crop" and to_width == to_height:
            shorter = min(width, height)
            return int(to_width * width / shorter), int(to_height * height / shorter)
        ratio = (max if self.resize == "pad" else min)(width / to_width, height / to_height)
        return max(1, round(width / ratio)), max(1, round(height / ratio))

    def _margin(self, have: int, want: int) -> int:
        """Pixels to cut before the kept part; negative for padding."""
        if have < want:
            return -((want - have) // 2)
        return (have - want) // 2 if self.crop_rounds_down else round((have - want) / 2)
