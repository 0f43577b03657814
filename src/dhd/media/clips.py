"""Reading a few clips outside an extraction, where any unreadable one is an error."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from dhd.base.errors import DhdError
from dhd.media.fingerprints import Kind, look_at
from dhd.media.formats import content_kind
from dhd.media.pool import TIMEOUT_SECONDS, DecodePool, Task
from dhd.media.sampling import Clip, FrameSlot, MediaFile, error_reason
from dhd.media.segments import (
    needed_seconds,
    overshoots,
    segment_error,
    warn_of_long_videos,
    warn_of_overshoots,
)
from dhd.media.tasks import plan_tasks
from dhd.media.worker import DurationTask, Resizer


def checked_files(
    clips: Sequence[tuple[str, float, float]], *, warn: bool = True
) -> list[MediaFile]:
    """The clips by file, each under its number as key, and ending no later than its video."""
    by_path: dict[str, list[Clip]] = {}
    for number, (path, start, end) in enumerate(clips):
        check_times(path, start, end)
        by_path.setdefault(os.path.abspath(path), []).append(Clip(number, start, end))  # noqa: PTH100
    files = [MediaFile(path, _kind(path), own) for path, own in by_path.items()]
    durations, shortened = _durations(files), []
    for path, kind, own in files:
        duration = durations.get(path, math.nan)
        for place, clip in enumerate(own):
            if error := segment_error(kind, clip.start, clip.end, duration):
                raise DhdError(f"{path}: {error}.")
            if overshoots(clip.end, duration):
                own[place] = clip._replace(end=duration)
                shortened.append(path)
    if shortened and warn:
        warn_of_overshoots(len(shortened), shortened[0])
    return files


def check_times(path: str, start: float, end: float) -> None:
    if start < 0 or end <= (start if start > 0 else 0) or math.inf in (start, end):
        raise DhdError(f"{path}: a clip cannot run from {start:g} s to {end:g} s.")


@contextmanager
def read_frames(
    files: list[MediaFile], frames: int, resizer: Resizer, *, warn: bool = True
) -> Iterator[Iterator[tuple[bytes, list[FrameSlot]]]]:
    """Resized RGB frames with their slots. Decoding begins at once; an image fills every slot."""
    file_of = {clip.key: file for file in files for clip in file.clips}

    def decoded() -> Iterator[tuple[bytes, list[FrameSlot]]]:
        for _, answer in pool.answers():
            for key, reason in answer.failures.items():
                raise _unreadable(file_of[key].path, reason)
            if warn:
                warn_of_long_videos(answer.whole_seconds, frames)
            for pixels, uses in zip(answer.pixels, answer.uses, strict=True):
                if file_of[uses[0][0]].kind == "image":
                    uses = [(key, place) for key, _ in uses for place in range(frames)]
                yield pixels, uses

    with _pool(plan_tasks(files, frames, resizer, "av", 1)) as pool:
        yield decoded()


def _kind(path: str) -> Kind:
    try:
        return content_kind(path, look_at(path, 1).kind)
    except FileNotFoundError as error:
        raise DhdError(
            f"{path} is not there. If it has moved, `dhd extract NEW -o CACHE --add` gives a cache "
            "the new place of a folder or manifest."
        ) from error
    except (OSError, ValueError) as error:
        raise _unreadable(path, error_reason(error)) from error


def _durations(files: list[MediaFile]) -> dict[str, float]:
    """Of the videos that have segments."""
    tasks = [
        DurationTask(path, needed)
        for path, kind, clips in files
        if kind == "video" and (needed := max(needed_seconds(c.start, c.end) for c in clips))
    ]
    durations = {}
    with _pool(tasks) as pool:
        for task, answer in pool.answers():
            if isinstance(answer, str):
                raise _unreadable(task.path, answer)
            durations[task.path] = answer
    return durations


def _pool(tasks: Sequence[Task]) -> DecodePool:
    return DecodePool(tasks, workers=1, timeout=TIMEOUT_SECONDS, backlog=4, keep_worker=True)


def _unreadable(path: str, reason: str) -> DhdError:
    return DhdError(f"Cannot read {path}: {reason}. Give a video, image or frame folder.")
