"""Choosing a frame for each step of a timeline, and sharing it while the scene stays still.

A stretch of steps depends on nothing outside it, so it comes out the same whoever extracts it.
"""

import math
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

from dhd.base.errors import DhdError
from dhd.media.change import Change, Thumbnail, change, thumbnail
from dhd.media.decoders.base import Frame, Video
from dhd.media.segments import TIME_TOLERANCE_SECONDS

_LOOK_SECONDS = 0.25  # between looks at a calm scene, as far as four a step allow
_CALM_SHARE = 0.1  # of the picture, which may change from step to step
_LONGEST_GROUP = 4  # in steps. With keyframes further apart, most frames are decoded anyway
_MOST_DRIFT = 0.02  # in steps, by which keyframes may be off their beat


class _Step(NamedTuple):
    usual: Frame | DhdError
    others: Iterable[Frame | DhdError]
    """Its other looks. Those after the usual frame are decoded only when they are taken."""


class StepSampler:
    """Reads stretches of a video's steps, in ascending order, from `start` on."""

    def __init__(self, video: Video, start: float, step: float) -> None:
        self._video, self._step = video, step
        self._upcoming = video.keyframes(start - (_LONGEST_GROUP + 1) * step)
        self._keyframes: deque[float] = deque()
        looks = 0 if step <= _LOOK_SECONDS else 2 if step <= 2 * _LOOK_SECONDS else 4
        self._offsets = [step * i / looks for i in range(looks)]
        self._was_calm = True

    def stretch(self, start: float, count: int) -> Iterator[Frame | DhdError]:
        """Each step's frame. One that shows nothing new gets the very object of the step before.

        In a calm scene each step is looked at several times, and a brief event takes the place
        of the usual frame.
        """
        self._was_calm = True
        steps = (self._read(start + number * self._step) for number in range(count))
        opening = [step._replace(others=list(step.others)) for step in islice(steps, 2)]
        # Nothing comes before the first step, so the second tells an event in it from the scene.
        taken, after = None, opening[-1].usual
        last = None if isinstance(after, DhdError) else thumbnail(after)
        for usual, others in chain(opening, steps):
            if isinstance(usual, DhdError):
                yield usual
                continue
            seen = thumbnail(usual)
            last = seen if last is None else last
            moved = change(last, seen)
            self._was_calm = moved.cells.mean() <= _CALM_SHARE
            if self._was_calm and (event := _event(others, usual, last, moved)):
                taken, last = event
            elif taken is None or moved.cells.any() or moved.light > 1:
                taken, last = usual, seen
            yield taken

    def _read(self, start: float) -> _Step:
        frame_at, aligned = self._video.frame_at, self._aligned_time(start)
        time = start + self._step / 2 if aligned is None else aligned
        times = [start + offset for offset in self._offsets]
        # Before a keyframe, looks would undo what it saves. Elsewhere they lie on the way.
        earlier = [frame_at(t) for t in times if t < time and (self._was_calm or aligned is None)]
        return _Step(frame_at(time), chain(earlier, (frame_at(t) for t in times if t > time)))

    def _aligned_time(self, start: float) -> float | None:
        """Where keyframes keep the steps' beat, the time a whole number of steps after one.

        Decoding then stops early in each group of frames, and the steps stay evenly spaced.
        """
        step, keyframes = self._step, self._keyframes
        while not keyframes or keyframes[-1] < start + 2 * step:
            keyframes.append(next(self._upcoming, math.inf) + TIME_TOLERANCE_SECONDS)
        middle = start + step / 2
        while len(keyframes) > 1 and keyframes[1] < start + step:
            if keyframes[0] >= start and abs(keyframes[0] - middle) <= abs(keyframes[1] - middle):
                break
            keyframes.popleft()
        if keyframes[0] >= start + step:
            return None
        group = min((keyframes[1] - keyframes[0]) / step, _LONGEST_GROUP + 0.5)
        if group > 0.5 + _MOST_DRIFT and abs(group - round(group)) > _MOST_DRIFT:
            return None
        return start + (keyframes[0] - start) % step


def _event(
    looks: Iterable[Frame | DhdError],
    usual: Frame,
    last: Thumbnail,
    moved: Change,
) -> tuple[Frame, Thumbnail] | None:
    """The look that shows most which neither the `last` frame nor the usual one does.

    That must outweigh what has `moved` between those two, be it a clock or a passer-by.
    """
    best, most = None, moved.cells.sum()
    for look in looks:
        if not (isinstance(look, DhdError) or look is usual):
            picture = thumbnail(look)
            found = change(last, picture)
            is_flash = found.light > 1 + moved.light
            size = found.cells.size if is_flash else (found.cells & ~moved.cells).sum()
            if size > most:
                best, most = (look, picture), size
    return best
