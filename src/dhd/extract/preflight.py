"""Checks before extraction: which rows lack features, and that their files and segments fit."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.cache.stored_rows import KeyedRows, place_of, source_folder
from dhd.cache.timeline import Timeline, check_segments, misfits
from dhd.extract.launch import Launch, own_files
from dhd.extract.sources import Sources
from dhd.manifest.rows import Rows
from dhd.media.sampling import Clip, MediaFile
from dhd.media.segments import needed_seconds, overshoots, segment_error, warn_of_overshoots

_STEPS_IN_A_STRETCH = 64  # of which a still scene encodes one


@dataclass(frozen=True, eq=False)
class Preflight:
    """The work that a manifest leaves to do in a cache."""

    keyed: KeyedRows
    files: list[MediaFile]
    """This process's share of the clips to extract."""
    failures: dict[int, str]
    """Why others of its share cannot be read, by the key of their rows."""
    row_keys: dict[int, int] = field(default_factory=dict)
    """For a stretch of a timeline, the key of its video."""


def preflight(rows: Rows, sources: Sources) -> Preflight:
    keys, launch = sources.keys(rows), sources.launch
    pending = np.flatnonzero(sources.catalogue.locate(keys) < 0)
    ends, errors, shortened = _fitted_ends(rows, pending, sources)
    if rows.may_be_cut_already and 2 * len(errors) > len(rows):
        sources.kinds.clear()  # other rows may be pending without the times
        return preflight(_taken_whole(rows), sources)
    if errors:
        row, *others = errors
        origin = f" The times are those of {some(rows.inferred_times)}." * bool(rows.inferred_times)
        raise DhdError(f"{place_of(rows, row)}: {errors[row]}.{_other_rows(rows, others)}{origin}")
    if shortened and launch.rank == 0:
        warn_of_overshoots(len(shortened), place_of(rows, shortened[0]))
    _refuse_absent_files(rows, pending, sources)

    _, first_rows = np.unique(keys[pending], return_index=True)
    to_do = pending[np.sort(first_rows)]
    own = own_files(rows, launch) if len(to_do) else set()
    files: dict[str, MediaFile] = {}
    failures = {}
    columns = (column[to_do].tolist() for column in (keys, rows.start, ends))
    for row, clip in zip(to_do.tolist(), map(Clip, *columns), strict=True):
        if (path := rows.path[row]) not in own:
            continue
        if path in sources.unreadable:
            failures[clip.key] = sources.unreadable[path]
        else:
            files.setdefault(path, MediaFile(path, sources.kinds[path], [])).clips.append(clip)
    return Preflight(KeyedRows(rows, keys, source_folder(rows)), list(files.values()), failures)


def preflight_timelines(rows: Rows, sources: Sources, fps: float, *, windows: bool) -> Preflight:
    """With `windows`, for a clip encoder, each step is a clip. Otherwise it is one frame."""
    keys, kinds = sources.keys(rows.without_times()), sources.kinds
    unmeasured = [path for path, source in sources.by_path.items() if math.isnan(source.duration)]
    sources.inspect(dict.fromkeys(unmeasured, math.inf))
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
    if rows.may_be_cut_already and 2 * len(misfits(rows, seconds, fps)) > len(rows):
        rows = _taken_whole(rows)
    check_segments(rows, seconds, fps)
    keyed = KeyedRows(rows, keys, source_folder(rows), seconds)
    timeline = Timeline(keyed, fps, sources.catalogue)
    videos = timeline.videos_of(keys)
    pending = np.flatnonzero(~timeline.is_whole[videos])
    _refuse_absent_files(rows, pending, sources)

    files, failures, row_keys = [], {}, dict[int, int]()
    for video, row in dict(zip(videos[pending].tolist(), pending.tolist(), strict=True)).items():
        path, key = rows.path[row], int(keys[row])
        if path in sources.unreadable:
            failures[key] = sources.unreadable[path]
        elif clips := list(_stretches(timeline, video, windows, sources.launch)):
            files.append(MediaFile(path, kinds.get(path, "video"), clips))
            row_keys |= {clip.key: key for clip in clips}
    return Preflight(keyed, files, failures, row_keys)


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


def _taken_whole(rows: Rows) -> Rows:
    log.warning(
        "%s: most times in %s do not fit their files, so each file is taken whole.",
        *(rows.source, some(rows.inferred_times)),
    )
    return rows.without_times()


def _fitted_ends(
    rows: Rows, pending: NDArray[np.int64], sources: Sources
) -> tuple[NDArray[np.float64], dict[int, str], list[int]]:
    """Each row's end, the errors by row, and the rows that were shortened to their video."""
    columns = (pending.tolist(), rows.start[pending].tolist(), rows.end[pending].tolist())
    needed: dict[str, float] = {}
    for row, start, end in zip(*columns, strict=True):
        if (path := rows.path[row]) in sources.by_path:
            needed[path] = max(needed.get(path, 0), needed_seconds(start, end))
    sources.inspect(needed)
    ends, errors, shortened = rows.end.copy(), {}, []
    for row, start, end in zip(*columns, strict=True):
        if kind := sources.kinds.get(rows.path[row]):
            duration = sources.by_path[rows.path[row]].duration
            if error := segment_error(kind, start, end, duration):
                errors[row] = error
            elif overshoots(end, duration):
                ends[row] = duration
                shortened.append(row)
    return ends, errors, shortened


def _refuse_absent_files(rows: Rows, pending: NDArray[np.int64], sources: Sources) -> None:
    absent = [row for row in pending.tolist() if rows.path[row] in sources.absent]
    if absent and not sources.settings.skip_missing:
        raise DhdError(
            f"{rows.source}, row {rows.lines[absent[0]]}: there is no file {rows.path[absent[0]]}."
            f"{_other_rows(rows, absent[1:])} Paths are relative to the manifest. Correct them, "
            "or pass --skip-missing to extract the rest."
        )


def _other_rows(rows: Rows, others: list[int]) -> str:
    if not others:
        return ""
    return f" Likewise row{'s' * (len(others) > 1)} {some(rows.lines[others].tolist())}."
