"""Whether an extraction makes clips or timelines, and at which rate."""

from dataclasses import replace
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.base.progress import log, progress
from dhd.cache import layout
from dhd.cache.steps import check_step_rate
from dhd.extract.folder import is_video
from dhd.extract.settings import Settings
from dhd.media.pool import DecodePool
from dhd.media.segments import LONGEST_CLIP_SECONDS, TIME_TOLERANCE_SECONDS
from dhd.media.worker import DurationTask

_DEFAULT_FPS = 1


def with_rate(
    settings: Settings,
    cache: Path,
    header: layout.Header | None,
    like: layout.Header | None,
    loose_paths: list[str],
    cores: int,
) -> Settings:
    """Settings with `fps` if, and only if, they make timelines. A cache remembers both.

    `loose_paths` are the media of a plain folder or file. A manifest says itself what a clip is.
    """
    is_timeline, inherited = settings.timeline, header.fps if header else None
    if is_timeline is None and header:
        is_timeline = inherited is not None
    elif is_timeline is None and loose_paths and not settings.frame_folders:
        is_timeline = bool(settings.fps) or _has_long_video(loose_paths, settings, cores)
    fps = None
    if is_timeline:
        inherited = like.fps if like and not header else inherited
        fps = float(settings.fps or inherited or _DEFAULT_FPS)
        check_step_rate(fps)
    elif settings.fps and header and inherited is None:
        header.check_rate(cache, settings.fps)
    elif settings.fps:
        raise DhdError("--fps is the rate of a timeline. Add --timeline, or use --frames.")
    if header:
        header.check_rate(cache, fps)
    return replace(settings, timeline=bool(is_timeline), fps=fps)


def _has_long_video(paths: list[str], settings: Settings, cores: int) -> bool:
    """By their headers, where those give a length."""
    tasks = [DurationTask(p, TIME_TOLERANCE_SECONDS) for p in paths if is_video(p)]
    workers = settings.workers or min(cores, 1 + len(tasks) // 32)
    with (
        progress("Checking the videos' lengths", len(tasks)) as advance,
        DecodePool(tasks, workers=workers, timeout=settings.timeout, backlog=64) as pool,
    ):
        for task, seconds in pool.answers():
            if isinstance(seconds, float) and seconds > LONGEST_CLIP_SECONDS:
                log.info(
                    "Making a timeline, as %s is too long for a clip. --no-timeline gives clips.",
                    Path(task.path).name,
                )
                return True
            advance(1)
    return False
