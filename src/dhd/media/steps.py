"""Choosing a frame for each step of a timeline, and sharing it while the scene stays still.

A stretch of steps depends on nothing before it, so it comes out the same whoever extracts it.
"""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from dhd.base.errors import DhdError
from dhd.media.change import Thumbnail, change, thumbnail
from dhd.media.decoders.base import Frame, Video
from dhd.media.segments import TIME_TOLERANCE_SECONDS

_LOOK_SECONDS = 0.25  # between looks at a still scene, as far as four a step allow
_LONGEST_GROUP = 4  # in steps. With keyframes further apart, most frames are decoded anyway
_WATCHED_STEPS = 3  # after a calm one, since an event changes two: as it comes, and as it goes
_SLIGHT_CHANGE, _STANDS_OUT = 3, 2  # of a step's usual frame, and by how much another must beat it


class _Look(NamedTuple):
    frame: Frame
    thumbnail: Thumbnail


class StepSampler:
    """Reads stretches of a video's steps, in ascending order, from `start` on."""

    def __init__(self, video: Video, start: float, step: float) -> None:
        self._video, self._step = video, step
        self._upcoming = video.keyframes(start - _LONGEST_GROUP * step)
        self._keyframes: deque[float] = deque()
        looks = 1 if step <= _LOOK_SECONDS else 2 if step <= 2 * _LOOK_SECONDS else 4
        self._offsets = [step * i / looks for i in range(looks)] if looks > 1 else [step / 2]
        self._recent: dict[float, _Look | DhdError] = {}

    def stretch(self, start: float, count: int) -> Iterator[Frame | DhdError]:
        """Each step's frame. One that shows nothing new gets the very object of the step before."""
        # What came just before tells an event in the first step from the scene around it.
        before = self._look(start - self._step + self._offsets[-1])
        taken, calm_steps = None, 1
        for number in range(count):
            chosen, is_new, is_calm = self._choose(
                start + number * self._step,
                taken or (None if isinstance(before, DhdError) else before),
                # The last step's looks are ready for the next stretch, which cannot go back.
                calm_steps > 0 or number == count - 1,
            )
            calm_steps = _WATCHED_STEPS if is_calm else calm_steps - 1
            if isinstance(chosen, DhdError):
                yield chosen
                continue
            taken = chosen if is_new or taken is None else taken
            yield taken.frame

    def _choose(
        self, start: float, last: _Look | None, was_still: bool
    ) -> tuple[_Look | DhdError, bool, bool]:
        """The step's look, whether it is new, and whether the usual frame has hardly changed.

        In motion only the usual frame is decoded. In a still scene the step is looked at several
        times, so that a brief event takes the usual frame's place.
        """
        self._recent.clear()
        time, times = self._usual_time(start), [start + offset for offset in self._offsets]
        others = [self._look(t) for t in times if t < time and was_still]
        usual = self._look(time)
        if was_still:
            others += [self._look(t) for t in times if t > time]
        if last is None or isinstance(usual, DhdError):
            return usual, True, False
        moved = change(last.thumbnail, usual.thumbnail)
        if not was_still and moved <= _SLIGHT_CHANGE:
            others = [self._look(t) for t in times if t > time]
        # Light that has drifted changes the usual frame too, and must not hide an event.
        chosen, least = usual, 1 if moved <= 1 else _STANDS_OUT * moved
        for look in others if moved <= _SLIGHT_CHANGE else ():
            if isinstance(look, _Look) and (size := change(last.thumbnail, look.thumbnail)) > least:
                chosen, least = look, size
        return chosen, moved > 1 or chosen is not usual, moved <= _SLIGHT_CHANGE

    def _usual_time(self, start: float) -> float:
        """The step's middle or, where keyframes are frequent, a whole number of steps after one.

        So decoding stops early in each group of frames, and the steps stay evenly spaced.
        """
        step, keyframes = self._step, self._keyframes
        while not keyframes or keyframes[-1] < start + 2 * step:
            keyframes.append(next(self._upcoming, math.inf) + TIME_TOLERANCE_SECONDS)
        middle = start + step / 2
        while len(keyframes) > 1 and keyframes[1] < start + step:
            if keyframes[0] >= start and abs(keyframes[0] - middle) <= abs(keyframes[1] - middle):
                break
            keyframes.popleft()
        if (
            keyframes[0] >= start + step
            or keyframes[1] - keyframes[0] > _LONGEST_GROUP * step + 0.1
        ):
            return middle
        return start + (keyframes[0] - start) % step

    def _look(self, time: float) -> _Look | DhdError:
        if (key := round(time, 6)) not in self._recent:
            frame = self._video.frame_at(max(time, 0))
            seen = (look for look in self._recent.values() if isinstance(look, _Look))
            if isinstance(frame, DhdError):
                self._recent[key] = frame
            else:
                same = next((look for look in seen if look.frame is frame), None)
                self._recent[key] = same or _Look(frame, thumbnail(frame))
        return self._recent[key]
