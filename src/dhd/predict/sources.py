"""The timeline to predict on: a stored one, or one extracted for the purpose."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.layout import HEADER
from dhd.cache.reader import FeatureCache
from dhd.cache.reports import list_unreadable
from dhd.extract.launch import Launch, detect_launch
from dhd.extract.pipeline import extract
from dhd.extract.settings import Settings
from dhd.runs.trained import CacheSource, TrainedRun

_MOST_FPS = 30


@contextmanager
def timeline_of(
    run: TrainedRun, source: CacheSource | None, seconds: float, fps: float | None
) -> Iterator[FeatureCache]:
    """A timeline cache as it is, or else a temporary one of a video or a folder of videos."""
    if source is None or isinstance(source, FeatureCache) or (Path(source) / HEADER).is_file():
        cache = run.open_footage(source)
        if cache.timeline is None:
            raise DhdError(
                f"{cache.path} holds clips, not a timeline. Give a video, or a cache made with "
                f"`dhd extract VIDEOS -o CACHE --timeline --like {run.path}`."
            )
        if fps is not None:
            raise DhdError(f"--fps is for media files. {cache.path} has its own rate.")
        yield cache
        return
    if not os.path.exists(source):  # noqa: PTH110 (Path("") would be the working folder)
        raise DhdError(f"There is no file or folder {os.fspath(source)!r}. Check the path.")
    settings = Settings(
        timeline=True,
        fps=_rate(run, seconds) if fps is None else fps,
        device=str(run.device),
        precision="float32" if run.device.type == "cpu" else None,  # the same on every CPU
    )
    media = source if Path(source).is_dir() else [{"path": source}]
    with TemporaryDirectory(prefix="dhd-") as folder:
        alone = Launch(cores=detect_launch().cores)
        summary = extract(media, Path(folder), settings, run.home, alone)
        if summary.unreadable:
            complaint = f"Some media could not be read:\n{list_unreadable(summary.unreadable)}"
            if not summary.extracted:
                raise DhdError(complaint)
            log.warning("%s", complaint)
        yield run.open_cache(FeatureCache(folder))


def _rate(run: TrainedRun, seconds: float) -> float:
    """The run's own if it trained on a timeline, or else enough for each frame of a window."""
    with suppress(DhdError):
        if (timeline := run.open_cache().timeline) is not None:
            return timeline.fps
    steps = 4 if run.identity.clip_frames else max(run.identity.frames, 4)
    return min(steps / seconds, _MOST_FPS)
