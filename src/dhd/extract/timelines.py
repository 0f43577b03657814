"""Checks before extracting timelines, and cutting whole videos into stretches of work."""

import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from dhd.base.errors import DhdError
from dhd.cache.shards import Catalogue
from dhd.cache.stored_rows import KeyedRows, source_folder
from dhd.cache.timeline import Timeline, check_segments, misfits
from dhd.extract.keys import current_keys
from dhd.extract.launch import Launch
from dhd.extract.preflight import Preflight, refuse_absent_files, taken_whole
from dhd.extract.settings import Settings
from dhd.extract.sources import Sources
from dhd.manifest.rows import Rows
from dhd.media.sampling import Clip, MediaFile

_STEPS_IN_A_STRETCH = 64  # of which a still scene encodes one


def preflight_timelines(
    rows: Rows, cache: Path, frames: int, settings: Settings, launch: Launch, *, windows: bool
) -> Preflight:
    """With `windows`, for a clip encoder, each step is a clip. Otherwise it is one frame."""
    assert settings.fps
    sources, catalogue = Sources.of(rows, cache, frames, launch), Catalogue(cache)
    keys = current_keys(rows.without_times(), sources, catalogue, frames, settings.redo)
    unmeasured = [path for path, source in sources.by_path.items() if math.isnan(source.duration)]
    kinds = sources.inspect(dict.fromkeys(unmeasured, math.inf), settings, launch)
    for path in (path for path, kind in kinds.items() if kind == "frames"):
        raise DhdError(
            f"{path} is a folder of frames, which has no clock to make a timeline by. "
            "Give the video, or use --no-timeline."
        )
    known = sources.known.by_path | sources.by_path  # features outlive their media
    measured = (*sources.known.by_path.values(), *sources.by_path.values())
    lengths = {s.fingerprint: s.duration for s in measured if not math.isnan(s.duration)}
    prints = (known[path].fingerprint if path in known else None for path in rows.path)
    seconds = np.array([math.nan if p is None else lengths.get(p, math.nan) for p in prints])
    # Under its own key, a video of unknown length would pass for an image with its one step.
    unknown = np.isnan(seconds) & [kinds.get(path) == "video" for path in rows.path]
    keys = np.where(unknown, ~keys, keys)
    if rows.may_be_cut_already and 2 * len(misfits(rows, seconds, settings.fps)) > len(rows):
        rows = taken_whole(rows)
    check_segments(rows, seconds, settings.fps)
    keyed = KeyedRows(rows, keys, source_folder(rows), seconds)
    timeline = Timeline(keyed, settings.fps, catalogue)
    videos = timeline.videos_of(keys)
    pending = np.flatnonzero(~timeline.is_whole[videos])
    if not settings.skip_missing:
        refuse_absent_files(rows, pending, sources)

    files, failures, row_keys = [], {}, dict[int, int]()
    for video, row in dict(zip(videos[pending].tolist(), pending.tolist(), strict=True)).items():
        path, key = rows.path[row], int(keys[row])
        if path in sources.unreadable:
            failures[key] = sources.unreadable[path]
        elif clips := list(_stretches(timeline, video, windows, launch)):
            files.append(MediaFile(path, kinds.get(path, "video"), clips))
            row_keys |= {clip.key: key for clip in clips}
    return Preflight(keyed, sources, catalogue, kinds, files, failures, row_keys)


def _stretches(timeline: Timeline, video: int, windows: bool, launch: Launch) -> Iterator[Clip]:
    """The video's missing steps among this process's, which are an equal run of all steps."""
    size, fps = 1 if windows else _STEPS_IN_A_STRETCH, timeline.fps
    origin, count = int(timeline.starts[video]), int(timeline.counts[video])
    seconds, firsts = float(timeline.seconds[video]), np.arange(0, count, size)
    is_stored = timeline.positions[origin : origin + count] >= 0
    is_missing = ~np.logical_and.reduceat(is_stored, firsts)
    is_own = (origin + firsts) * launch.size // len(timeline) == launch.rank
    for first in firsts[is_missing & is_own].tolist():
        last = min(first + size, count)
        # Only a window's frames, or those of a video shorter than a step, could fall past its end.
        end = min(seconds, last / fps) if windows or count == 1 else last / fps
        key = (int(timeline.keys[video]) + first) % 2**64
        stored = tuple(np.flatnonzero(is_stored[first:last]).tolist())
        yield Clip(key, first / fps, end, 0 if windows else last - first, stored)
