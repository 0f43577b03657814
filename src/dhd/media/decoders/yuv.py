"""Making frames ready for a video encoder, without a detour through RGB where that can be."""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from fractions import Fraction
from itertools import chain, groupby
from typing import cast

import av
from av.filter import Graph
from av.video.frame import PictureType
from PIL.Image import Transpose

from dhd.media.decoders.base import Frame
from dhd.media.decoders.rgb import BT709, HDR_TRANSFERS, PyAvFrame, usual_matrix

TICK = Fraction(1, 120_000)  # in which the usual frame rates, NTSC's too, are exact
COLOUR_TAGS = ("colorspace", "color_range", "color_primaries", "color_trc")

_NO_TAG = (0, 2, 3)  # reserved or unspecified
_TURNS = {
    None: [],
    Transpose.ROTATE_270: ["transpose=clock"],
    Transpose.ROTATE_90: ["transpose=cclock"],
    Transpose.ROTATE_180: ["hflip", "vflip"],
    Transpose.FLIP_LEFT_RIGHT: ["hflip"],
    Transpose.FLIP_TOP_BOTTOM: ["vflip"],
    Transpose.TRANSPOSE: ["transpose=cclock_flip"],
    Transpose.TRANSVERSE: ["transpose=clock_flip"],
}


def yuv_frames(frames: Iterable[tuple[float, Frame]], longest_side: int) -> Iterator[av.VideoFrame]:
    """Progressive, upright, tagged 8-bit 4:2:0 in limited range, at the times that they come with.

    All get the first one's size, scaled down to any `longest_side`, and its YUV matrix. A later
    frame of another shape gets black bars.
    """
    size, matrix, last_form = None, BT709, None
    for time, frame in _deinterlaced(frames):
        picture, aspect, turn = _in_standard_range(frame, longest_side)
        if (form := (_form(picture), aspect, turn)) != last_form:
            order = -1 if any("transpose" in step for step in _TURNS[turn]) else 1
            shown = (picture.width * aspect, picture.height)[::order]
            if size is None:
                size = _even(shown, min(longest_side / max(shown), 1) or 1)
                matrix = BT709 if picture.format.is_rgb else picture.colorspace
            fitted = _even(shown, min(size[0] / shown[0], size[1] / shown[1]))
            if math.dist(fitted, size) < 5:  # which is only rounding
                fitted = size
            width, height = fitted[::order]
            steps = [
                f"scale={width}:{height}:flags=bilinear:out_range=tv:out_color_matrix={matrix}",
                "format=yuv420p",
                *_TURNS[turn],
                *([] if fitted == size else [f"pad={size[0]}:{size[1]}:-1:-1"]),
            ]
            graph, last_form = _graph(_form(picture), steps), form
        (ready,) = _filtered(graph, picture)
        ready.pts, ready.time_base = round(time / TICK), TICK
        ready.pict_type = PictureType.NONE  # or the encoder would copy the source's keyframes
        for tag in COLOUR_TAGS:
            if getattr(ready, tag) in _NO_TAG:
                setattr(ready, tag, BT709)
        yield ready


def _even(size: tuple[float, ...], scale: float) -> tuple[int, ...]:
    """Players need even sizes."""
    return tuple(2 * math.ceil(max(round(side * scale), 1) / 2) for side in size)


def _in_standard_range(
    frame: Frame, longest_side: int
) -> tuple[av.VideoFrame, float, Transpose | None]:
    """The picture, with the stretch and the turn that it still needs."""
    least_side = None
    if isinstance(frame, PyAvFrame):
        picture = frame.decoded
        if picture.color_trc not in HDR_TRANSFERS:
            picture.colorspace = usual_matrix(picture)
            return picture, frame.pixel_aspect, frame.converter.turn
        shorter, longer = sorted((picture.width, picture.height))
        least_side = longest_side * shorter // longer
    return av.VideoFrame.from_image(frame.image(least_side)), 1, None


def _deinterlaced(frames: Iterable[tuple[float, Frame]]) -> Iterator[tuple[float, Frame]]:
    def interlaced_form(timed: tuple[float, Frame]) -> str | None:
        if isinstance(frame := timed[1], PyAvFrame) and frame.decoded.interlaced_frame:
            return _form(frame.decoded)
        return None

    for form, run in groupby(frames, interlaced_form):
        if form is None:
            yield from run
            continue
        graph = _graph(form, ["yadif"])
        waiting: deque[tuple[float, PyAvFrame]] = deque()  # the filter looks a frame ahead
        for timed in chain(cast(Iterator[tuple[float, PyAvFrame]], run), [None]):
            waiting.extend([timed] if timed else [])
            for picture in _filtered(graph, timed[1].decoded if timed else None):
                time, frame = waiting.popleft()
                yield time, replace(frame, decoded=picture)


def _form(picture: av.VideoFrame) -> str:
    """What a filter graph has to be built for."""
    return (
        f"video_size={picture.width}x{picture.height}:pix_fmt={picture.format.name}"
        f":colorspace={picture.colorspace}:range={picture.color_range}"
    )


def _graph(form: str, steps: list[str]) -> Graph:
    graph = Graph()
    graph.threads = 1
    steps = [f"buffer={form}:time_base={TICK}", *steps, "buffersink"]
    graph.link_nodes(*(graph.add(*step.split("=", 1)) for step in steps)).configure()
    return graph


def _filtered(graph: Graph, picture: av.VideoFrame | None) -> Iterator[av.VideoFrame]:
    graph.vpush(picture)
    with suppress(av.BlockingIOError, av.EOFError):
        while True:
            yield graph.vpull()
