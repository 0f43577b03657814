"""Drawn pictures to calibrate on, so that int8 needs no data and is the same for every user."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFilter

_SMOOTH = Image.Resampling.BILINEAR


def drawn_pictures(count: int, height: int, width: int) -> NDArray[np.uint8]:
    """(count, height, width, 3), from nearly empty to cluttered and from grey to garish."""
    random = np.random.default_rng(0)
    pictures = (_draw(random, 2 * max(height, width)) for _ in range(count))
    return np.stack([np.asarray(picture.resize((width, height), _SMOOTH)) for picture in pictures])


def _draw(random: np.random.Generator, side: int) -> Image.Image:
    """Ever smaller shapes that hide each other, under clouds: both as in photographs."""
    saturation = random.uniform(5, 70)

    def colour() -> tuple[int, ...]:
        return tuple(
            int(c) for c in random.normal(random.integers(256), saturation, 3).clip(0, 255)
        )

    image = Image.new("RGB", (side, side), "white" if random.random() < 0.2 else colour())
    draw = ImageDraw.Draw(image)
    for number in range(int(2 ** random.uniform(1, 9))):
        size, centre = (
            side * random.uniform(0.15, 0.5) / (1 + number) ** 0.5,
            random.random(2) * side,
        )
        reach = size * np.array([1, random.uniform(0.2, 1)])
        box, corners = [*centre - reach, *centre + reach], random.normal(centre, size, (4, 2))
        match random.integers(5):
            case 0:
                draw.ellipse(box, colour())
            case 1:
                draw.rectangle(box, colour())
            case 2:
                draw.polygon(corners.ravel().tolist(), colour())
            case 3:
                draw.line(corners[:2].ravel().tolist(), colour(), int(random.integers(1, 12)))
            case _:
                letters = "".join(map(chr, random.integers(65, 123, 6)))
                draw.text(tuple(centre), letters, colour(), font_size=max(8, size / 3))
    pixels = np.array(image.filter(ImageFilter.GaussianBlur(random.uniform(0, 2.5))), np.float32)
    strength = random.random()
    for cells in (3, 9, 30, 100, 300):
        cloud = Image.fromarray(random.normal(0, 50, (cells, cells)).astype(np.float32))
        pixels += strength * cells**-0.4 * np.asarray(cloud.resize(image.size))[..., None]
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
