"""Ego-Exo4D's atomic descriptions, as captioned clips: the first step towards C-EgoExo."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.datasets.importers.common import ImportedDataset, existing_folder
from dhd.manifest.rows import normalize_label
from dhd.manifest.table import read_json

_TIMESTAMP_ERROR_SECONDS = 2.0

_Json = dict[str, Any]


def import_egoexo(
    source: Path, window_seconds: float, prefer_448: bool, features: str | None
) -> ImportedDataset:
    """With `features`, a folder in `source`/features, paths lead there and not to the videos."""
    source = existing_folder(source)
    if not 0.01 <= window_seconds < math.inf:
        raise DhdError(f"The window is {window_seconds} s. Give at least 0.01.")
    files = sorted(source.glob("annotations/atomic_descriptions_*.json"))
    if not files or not (source / "takes.json").is_file():
        raise DhdError(
            f"{source} needs takes.json and annotations/atomic_descriptions_train.json. "
            "Download Ego-Exo4D's parts 'metadata' and 'annotations' into it."
        )
    for split in ("train", "val"):
        if (path := source / f"annotations/atomic_descriptions_{split}.json") not in files:
            log.warning("%s is missing, so its takes are not imported.", path)
    feature_folder = existing_folder(source / "features" / features) if features else None
    with _expected_layout(source / "takes.json"):
        takes = {take["take_uid"]: take for take in read_json(source / "takes.json")}
    imported = ImportedDataset([source / "takes.json", *files])
    rows: list[dict[str, object]] = []
    for path in files:
        with _expected_layout(path):
            annotations = read_json(path)["annotations"].items()
        origin = {"source_split": path.stem.rpartition("_")[2]}
        for uid, passes in annotations:
            with _expected_layout(f"{path} or takes.json, take {uid}"):
                if described := _descriptions(passes, takes.get(uid), imported):
                    cameras = _cameras(source, takes[uid], prefer_448, feature_folder)
                    found = _rows(takes[uid], described, cameras, window_seconds, imported)
                    rows += (row | origin for row in found)
    # With the annotations alone, one can still label, split and count before the big download.
    on_disk = {path for path in {row["path"] for row in rows} if Path(str(path)).is_file()}
    for row in rows:
        if row["path"] in on_disk or not on_disk:
            imported.samples.append(row)
        else:
            imported.left_out[f"{row['view']} view: file is not on disk"] += 1
    return imported


@contextmanager
def _expected_layout(place: Path | str) -> Iterator[None]:
    try:
        yield
    except DhdError:
        raise
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        cause = f"no key {error}" if isinstance(error, KeyError) else error
        raise DhdError(f"{place}: not Ego-Exo4D's format ({cause}). Download it again.") from error


def _flag(value: object) -> bool:
    """Flags are booleans, null, or the strings "0" and "1"."""
    return str(value).strip().lower() in ("true", "1")


def _descriptions(
    passes: list[_Json], take: _Json | None, imported: ImportedDataset
) -> list[_Json]:
    """A take's usable descriptions, each with its `seconds` and the number of its `event`."""
    kept: list[_Json] = []
    events: list[_Json] = []
    for annotation in passes:
        described = []
        for entry in annotation.get("descriptions") or []:
            if reason := _reason_to_leave_out(entry, annotation, take):
                imported.left_out[reason] += 1
            else:
                described.append(entry | {"seconds": float(entry["timestamp"]), "event": None})
        _number_events(described, events)
        kept += described
    return kept


def _reason_to_leave_out(entry: _Json, annotation: _Json, take: _Json | None) -> str | None:
    if take is None:
        return "take is not in takes.json"
    if _flag(take.get("is_dropped")):
        return "take is dropped"
    if _flag(annotation.get("rejected")):
        return "annotation pass is rejected"
    if _flag(entry.get("unsure")):
        return "annotator was unsure"
    if not (entry.get("text") or "").strip():
        return "no text"
    seconds = entry.get("timestamp")
    if seconds is None or not 0 <= float(seconds) <= _duration(take):
        return "timestamp is missing or outside the take"
    return None


def _duration(take: _Json) -> float:
    return float(take.get("duration_sec") or math.inf)


def _number_events(described: list[_Json], events: list[_Json]) -> None:
    """Match one pass's descriptions to the events of earlier passes; add the rest to `events`.

    Matches are one to one. Joining all that lie close would chain a busy take into one event.
    """
    earlier = sorted(events, key=lambda event: event["seconds"])
    times = [event["seconds"] for event in earlier]
    matches = []
    for index, description in enumerate(described):
        # Two timestamps of one event can err in opposite directions.
        low = bisect_left(times, description["seconds"] - 2 * _TIMESTAMP_ERROR_SECONDS)
        high = bisect_right(times, description["seconds"] + 2 * _TIMESTAMP_ERROR_SECONDS)
        for event in earlier[low:high]:
            gap = abs(event["seconds"] - description["seconds"])
            reworded = normalize_label(event["text"]) != normalize_label(description["text"])
            if not reworded or gap <= _TIMESTAMP_ERROR_SECONDS:
                matches.append((reworded, gap, index, event["event"]))
    taken = set()
    for _, _, index, number in sorted(matches):
        if described[index]["event"] is None and number not in taken:
            described[index]["event"] = number
            taken.add(number)
    for description in described:
        if description["event"] is None:
            description["event"] = len(events)
            events.append(description)


def _cameras(source: Path, take: _Json, prefer_448: bool, features: Path | None) -> dict[str, Path]:
    """Each camera's file."""
    cameras = {}
    root = Path(take.get("root_dir") or take["take_name"])
    # In v2, root_dir is "takes/NAME". In v1 it is "NAME", relative to takes/.
    root = source / ("takes" / root if len(root.parts) == 1 else root)
    for name, streams in (take.get("frame_aligned_videos") or {}).items():
        stream = "rgb" if _is_ego(name) else "0"
        relative = ((streams or {}).get(stream) or {}).get("relative_path")
        if relative and name not in ("collage", "best_exo"):
            full = root / relative
            sizes = [full, full.parent / "downscaled" / "448" / full.name]
            sizes = sizes[::-1] if prefer_448 else sizes
            if features:
                sizes = [features / f"{take['take_uid']}_{name}_{stream}.pt"]
            cameras[name] = next(filter(Path.is_file, sizes), sizes[0])
    return cameras


def _is_ego(camera: str) -> bool:
    return "aria" in camera.lower()


def _rows(
    take: _Json,
    described: list[_Json],
    cameras: dict[str, Path],
    window_seconds: float,
    imported: ImportedDataset,
) -> Iterator[dict[str, object]]:
    """For each description, a row for its best exo camera and one for the ego camera."""
    ego, participant = next(filter(_is_ego, cameras), None), take.get("participant_uid")
    for number, entry in enumerate(described):
        best = entry.get("best_exo") or {}
        surest_first = map(str, (best.get("cam_id"), best.get("raw_cam_id"), take.get("best_exo")))
        exo = next((name for name in surest_first if name in cameras and not _is_ego(name)), None)
        views = [("exo", exo, "no best camera"), ("ego", ego, "take has no ego camera")]
        if not _flag(entry.get("ego_visible")):
            views[1] = ("ego", None, "action is not visible in it")
        for view, camera, why_none in views:
            if camera is None:
                imported.left_out[f"{view} view: {why_none}"] += 1
                continue
            yield {
                "path": cameras[camera],
                "start": round(max(0.0, entry["seconds"] - window_seconds / 2), 3),
                "end": min(round(entry["seconds"] + window_seconds / 2, 3), _duration(take)),
                "id": f"{take['take_uid']}_{number}_{view}",
                "text": entry["text"].strip(),
                "domain": take.get("parent_task_name") or "",
                "view": view,
                "event": f"{take['take_uid']}_{entry['event']}",
                "take": take["take_name"],
                "participant": "" if participant is None else participant,
                "subject": entry.get("subject") or entry.get("narration_subject") or "",
                "camera": camera,
            }
