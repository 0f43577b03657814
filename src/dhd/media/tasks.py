"""Cutting a process's files into tasks for its decode workers."""

import math
from collections.abc import Iterator

import numpy as np

from dhd.media.sampling import Clip, MediaFile
from dhd.media.worker import DecodeTask, Resizer

_STILLS_PER_TASK = 16
_FEWEST_CLIPS_IN_A_PART = 8


def plan_tasks(
    files: list[MediaFile],
    frames: int,
    resizer: Resizer,
    decoder: str,
    workers: int,
    least_side: int | None = None,
) -> list[DecodeTask]:
    """Videos with the most clips come first, so that the workers finish together."""
    fair_share = math.ceil(sum(len(file.clips) for file in files) / workers)
    videos = [
        part for file in files if file.kind == "video" for part in _split_video(file, fair_share)
    ]
    groups = [[video] for video in sorted(videos, key=lambda file: -len(file.clips))]
    for kind, size in (("frames", max(1, _STILLS_PER_TASK // frames)), ("image", _STILLS_PER_TASK)):
        stills = [file for file in files if file.kind == kind]
        groups += [stills[i : i + size] for i in range(0, len(stills), size)]
    return [DecodeTask(group, frames, resizer, decoder, least_side) for group in groups]


def _split_video(file: MediaFile, most_clips: int) -> Iterator[MediaFile]:
    """Split a video with more clips than one worker's share, at times that no clip spans."""
    if not file.clips[0].steps:  # a stretch of a timeline is worth a task by itself
        most_clips = max(most_clips, _FEWEST_CLIPS_IN_A_PART)
    if len(file.clips) <= most_clips:
        yield file
        return
    starts = np.nan_to_num([clip.start for clip in file.clips])
    part: list[Clip] = []
    reach = 0.0
    for number in np.argsort(starts, kind="stable").tolist():
        clip = file.clips[number]
        if len(part) >= most_clips and starts[number] >= reach:
            yield file._replace(clips=part)
            part = []
        part.append(clip)
        reach = math.inf if math.isnan(clip.end) else max(reach, clip.end)
    yield file._replace(clips=part)
