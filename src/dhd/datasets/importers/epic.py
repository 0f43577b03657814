"""EPIC-KITCHENS-100, with its own splits or those of EK100-com."""

from pathlib import Path

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.datasets.importers.common import ImportedDataset, existing_folder, find_folder
from dhd.datasets.importers.sth_com import JSON_LISTS, is_sth_com, read_json_lists
from dhd.manifest.table import Table, read_table
from dhd.manifest.times import read_times

_ANNOTATIONS = {"train": "EPIC_100_train.csv", "val": "EPIC_100_validation.csv"}


def import_epic(source: Path, annotations: Path | None, media: Path | None) -> ImportedDataset:
    """EK100-com if `source` holds its lists, else all of EPIC-KITCHENS-100's labelled segments."""
    lists = find_folder(source, JSON_LISTS.values(), lambda folder: not is_sth_com(folder))
    folder = find_folder(annotations or source, _ANNOTATIONS.values())
    if folder is None:
        raise DhdError(
            f"{annotations or source} has neither {' nor '.join(_ANNOTATIONS.values())}, which "
            "give the segments' times. Name their folder with --annotations."
        )
    root = existing_folder(media or source)
    imported = ImportedDataset(list(folder.glob("EPIC_100_*.csv")))
    for split, name in _ANNOTATIONS.items():
        if (folder / name).is_file():
            _add_segments(imported, folder / name, split, root)
        else:
            log.warning("%s has no %s, so its segments are not imported.", folder, name)
    return _with_ek100_com_labels(imported, lists) if lists else imported


def readable_verb(key: str) -> str:
    return key.replace("-", " ")


def readable_noun(key: str) -> str:
    """EPIC puts the head first, `board:chopping`, and EK100-com spells that `board or chopping`."""
    head, *modifiers = key.replace(" or ", ":").split(":")
    return " ".join([*modifiers, head])


def _add_segments(imported: ImportedDataset, path: Path, split: str, root: Path) -> None:
    table = read_table(path, ["narration_id", "video_id", "narration"], verbatim=True)
    for name in ("start_timestamp", "stop_timestamp"):
        if "" in table.column(name):
            raise table.error(table.column(name).index(""), f"no {name}. Download the file again.")
    starts, ends = read_times(table, ["start_timestamp", "stop_timestamp"])
    names, videos, texts = map(table.column, ("narration_id", "video_id", "narration"))
    verbs, nouns = (_classes(table, kind, path.parent) for kind in ("verb", "noun"))
    files = {video: imported.media_at(_places(root, video)) for video in set(videos)}
    for row, (video, start, end) in enumerate(zip(videos, starts, ends, strict=True)):
        if end <= start:
            imported.left_out["segment has no length"] += 1
            continue
        imported.samples.append(
            {
                "path": files[video],
                "start": float(start),
                "end": float(end),
                "condition": readable_verb(verbs[row]),
                "object": readable_noun(nouns[row]),
                "split": split,
                "id": names[row],
                "text": texts[row],
                "participant": video.partition("_")[0],
                "video": video,
            }
        )


def _classes(table: Table, kind: str, folder: Path) -> list[str]:
    """Each segment's class, which gathers synonyms. Without the class list, the narrated word."""
    path = folder / f"EPIC_100_{kind}_classes.csv"
    if not path.is_file():
        log.warning("%s is missing, so synonyms of a %s stay separate labels.", path, kind)
        return table.column(kind)
    classes = read_table(path, ["key", "id"])
    keys = dict(zip(classes.column("id"), classes.column("key"), strict=True))
    numbers = table.column(f"{kind}_class")
    for index, number in enumerate(numbers):
        if number not in keys:
            raise table.error(index, f"{path} has no class {number!r}. Download both files again.")
    return [keys[number] for number in numbers]


def _with_ek100_com_labels(epic: ImportedDataset, lists: Path) -> ImportedDataset:
    log.info("Labels and splits are EK100-com's, from %s.", lists)
    segments = {sample["id"]: sample for sample in epic.samples}
    imported = ImportedDataset([*epic.inputs, *(lists / name for name in JSON_LISTS.values())])
    pairs: dict[str, dict[tuple[str, str], None]] = {}
    for entry in read_json_lists(lists):
        condition, noun = readable_verb(entry["verb"]), readable_noun(entry["object"])
        pairs.setdefault(entry["split"], {})[condition, noun] = None
        # The test list counts in `id`, and has the narration's id in `vid`.
        segment = segments.get(entry.get("vid") or entry["id"])
        if segment is None:
            imported.left_out["narration id is not in the EPIC annotation files"] += 1
        else:
            labels = {"condition": condition, "object": noun, "split": entry["split"]}
            imported.samples.append(segment | labels)
    imported.pairs = {split: list(found) for split, found in pairs.items()}
    return imported


def _places(root: Path, video: str) -> list[Path]:
    person = video.partition("_")[0]
    folders = (f"{person}/videos", f"EPIC-KITCHENS/{person}/videos", person, "")
    # Where EPIC-KITCHENS-55 kept the videos that the two releases share.
    folders_55 = (f"videos/train/{person}", f"videos/test/{person}")
    return [root / f / f"{video}.{s}" for f in folders + folders_55 for s in ("MP4", "mp4")]
