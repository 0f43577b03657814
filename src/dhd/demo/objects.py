"""The demo's six objects, drawn in any colour so that only shape tells them apart."""

from PIL import Image
from PIL.ImageDraw import Draw, ImageDraw

Colour = tuple[int, int, int]
CANVAS = 200
_INK, _PAPER, _LEAF = (40, 36, 44), (250, 248, 240), (70, 150, 70)


def _mug(pen: ImageDraw, colour: Colour) -> None:
    pen.ellipse((112, 66, 192, 156), outline=colour, width=15)
    pen.rounded_rectangle((26, 44, 146, 190), 22, colour, corners=(False, False, True, True))
    pen.ellipse((26, 26, 146, 62), _PAPER, colour, 5)
    pen.ellipse((40, 39, 132, 57), (92, 58, 36))
    pen.line((44, 78, 44, 160), _PAPER, 6)


def _umbrella(pen: ImageDraw, colour: Colour) -> None:
    pen.line((100, 4, 100, 170), _INK, 7)
    pen.arc((62, 148, 104, 194), 0, 190, _INK, 7)
    pen.pieslice((4, 16, 196, 190), 180, 360, colour)
    for left in range(4, 196, 48):
        pen.pieslice((left, 88, left + 48, 120), 180, 360, (0, 0, 0, 0))
    pen.arc((52, 16, 148, 190), 180, 360, _INK, 3)
    pen.line((100, 16, 100, 110), _INK, 4)


def _clock(pen: ImageDraw, colour: Colour) -> None:
    for left in (22, 122):
        pen.ellipse((left, 10, left + 56, 66), colour)
    pen.line((44, 194, 100, 110, 156, 194), _INK, 9)
    pen.ellipse((24, 32, 176, 184), _PAPER, colour, 13)
    for hour in range(0, 360, 30):
        pen.arc((42, 50, 158, 166), hour - 2, hour + 2, _INK, 11)
    pen.line((100, 66, 100, 108, 130, 124), _INK, 6, "curve")


def _key(pen: ImageDraw, colour: Colour) -> None:
    pen.rounded_rectangle((88, 70, 110, 196), 6, colour)
    for top, length in ((136, 30), (156, 20), (176, 36)):
        pen.rectangle((106, top, 110 + length, top + 13), colour)
    pen.ellipse((58, 4, 140, 86), colour, _INK, 3)
    pen.ellipse((84, 22, 114, 52), (0, 0, 0, 0), _INK, 3)


def _flower(pen: ImageDraw, colour: Colour) -> None:
    pen.line((100, 80, 100, 160), _LEAF, 8)
    pen.chord((98, 104, 156, 138), 160, 340, _LEAF)
    pen.polygon((66, 146, 134, 146, 122, 196, 78, 196), (186, 98, 60))
    for x, y in ((100, 24), (128, 40), (128, 72), (100, 88), (72, 72), (72, 40)):
        pen.ellipse((x - 20, y - 20, x + 20, y + 20), colour, _INK, 2)
    pen.ellipse((82, 38, 118, 74), (250, 210, 60), _INK, 2)


def _book(pen: ImageDraw, colour: Colour) -> None:
    pen.rounded_rectangle((36, 10, 166, 194), 9, colour)
    pen.rectangle((46, 172, 166, 188), _PAPER)
    pen.line((54, 10, 54, 170), _INK, 3)
    pen.rectangle((70, 40, 150, 100), _PAPER)
    for y, right in ((55, 140), (70, 140), (85, 120)):
        pen.line((80, y, right, y), _INK, 5)


OBJECTS = {
    "mug": _mug,
    "umbrella": _umbrella,
    "clock": _clock,
    "key": _key,
    "flower": _flower,
    "book": _book,
}


def draw_object(name: str, colour: Colour) -> Image.Image:
    image = Image.new("RGBA", (CANVAS, CANVAS))
    OBJECTS[name](Draw(image), colour)
    return image
