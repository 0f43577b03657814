"""The files of `dhd search --export`, and of `dhd predict --timeline -o`."""

import html
import math
import re
from collections.abc import Sequence
from pathlib import Path

import av

from dhd.base.checkpoints import checkpoint
from dhd.base.errors import DhdError
from dhd.base.files import WriteError, refuse_overwrite, write_text
from dhd.base.progress import log, progress
from dhd.cache.reader import FeatureCache
from dhd.manifest.table import write_table
from dhd.media.export import export_clip
from dhd.media.sampling import error_reason
from dhd.predict.results import Event
from dhd.report.outputs import check_not_input
from dhd.search.results import Hit

_EVENT_COLUMNS = ("path", "start", "end", "condition", "object", "score", "seen")


def export_hits(folder: Path, cache: FeatureCache, hits: Sequence[Hit]) -> None:
    """An MP4 file for each hit, named by its rank, file and start. Goes on past bad media."""
    outputs = [folder / _file_name(hit, rank, len(hits)) for rank, hit in enumerate(hits, 1)]
    refuse_overwrite(outputs, [Path(path) for path in {hit.path for hit in hits}])
    if others := sorted(set(folder.glob("[0-9][0-9]*-*.mp4")) - set(outputs)):
        log.warning("%s also holds hits of another search, such as %s.", folder, others[0].name)
    faults = []
    with progress("Cutting hits", len(hits)) as advance:
        for hit, output in zip(hits, outputs, strict=True):
            start, end = (math.nan if time is None else time for time in (hit.start, hit.end))
            try:
                cache.check_media(hit.row)
                export_clip(hit.path, start, end, output, heartbeat=checkpoint)
            except WriteError:
                raise
            except (DhdError, OSError, av.FFmpegError) as error:
                reason = str(error) if isinstance(error, DhdError) else error_reason(error)
                faults.append(reason if hit.path in reason else f"{hit.path}: {reason}")
            advance(1)
    if faults:
        raise DhdError(
            f"{len(faults):,} of {len(hits):,} hits could not be cut into {folder}. {faults[0]}"
        )
    log.info("Wrote %s clips to %s.", f"{len(hits):,}", folder)


def _file_name(hit: Hit, rank: int, count: int) -> str:
    stem = re.sub(r"[^\w.-]+", "_", Path(hit.path).stem)[:50]
    start = "" if hit.start is None else f"-{hit.start:.1f}s"
    return f"{rank:0{max(2, len(str(count)))}}-{stem}{start}.mp4"


def check_events_output(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".tsv", ".vtt"):
        raise DhdError(f"Cannot write spans as {path}. End its name in .csv, .tsv or .vtt.")
    check_not_input(path)


def write_events(path: Path, events: Sequence[Event]) -> None:
    if path.suffix.lower() == ".vtt":
        write_text(path, _subtitles(events))
    else:
        rows = [
            (e.path, e.start, e.end, best.condition, best.object, round(best.score, 4), best.seen)
            for e in events
            for best in e.predictions[:1]
        ]
        write_table(path, _EVENT_COLUMNS, rows)
    log.info("Wrote %s.", path)


def _subtitles(events: Sequence[Event]) -> str:
    if len(videos := {event.path for event in events}) > 1:
        raise DhdError(
            f"WebVTT is for one video, and these spans are in {len(videos):,}. Choose one with "
            "--where path=NAME, or write a .csv."
        )
    cues = [
        f"{_timestamp(e.start)} --> {_timestamp(e.end)}\n"
        + html.escape(f"{e.predictions[0].condition} {e.predictions[0].object}", quote=False)
        for e in events
        if e.start is not None and e.end is not None
    ]
    return "\n\n".join(["WEBVTT", *cues]) + "\n"


def _timestamp(seconds: float) -> str:
    minutes, milliseconds = divmod(round(1000 * seconds), 60_000)
    return f"{minutes // 60:02}:{minutes % 60:02}:{milliseconds / 1000:06.3f}"
