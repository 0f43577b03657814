"""Sth-com: compositional splits of Something-Something V2. EK100-com uses its format too."""

import re
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.datasets.importers.common import ImportedDataset, existing_folder, find_folder
from dhd.manifest.rows import SPLITS, normalize_label
from dhd.manifest.table import read_table

JSON_LISTS = {split: f"{split}_pairs.json" for split in SPLITS}
_MEDIA_FOLDERS = ("", "20bn-something-something-v2", "videos", "frames")


def import_sth_com(source: Path, media: Path | None) -> ImportedDataset:
    names = JSON_LISTS.values()
    lists = find_folder(source, names, is_sth_com) or find_folder(source, names)
    if lists is None:
        raise DhdError(f"{source} has none of {', '.join(names)}. Give the folder that holds them.")
    root = existing_folder(media or source)
    folders = [root / name for name in _MEDIA_FOLDERS if (root / name).is_dir()]
    imported = ImportedDataset([lists / name for name in names])
    for entry in read_json_lists(lists):
        name = entry["id"]
        places = [f / (name + suffix) for suffix in (".webm", ".mp4", "") for f in folders]
        imported.samples.append(
            {
                "path": imported.media_at(places),
                "condition": re.sub(r"[\[\]]", "", entry["verb"]).lower(),
                "object": entry["object"],
                "split": entry["split"],
                "id": name,
                "text": entry.get("action", ""),
            }
        )
    return imported


def read_json_lists(folder: Path) -> list[dict[str, str]]:
    """The entries of the Sth-com or EK100-com lists in `folder`, each with its `split`."""
    entries = []
    for split, name in JSON_LISTS.items():
        if not (folder / name).is_file():
            log.warning("%s has no %s, so the manifest has no %s rows.", folder, name, split)
            continue
        table = read_table(folder / name, ["id"])
        columns = {normalize_label(key): table.column(key) for key in table.columns}
        for key in ("id", "verb", "object"):
            if "" in table.column(key):
                raise table.error(columns[key].index(""), f"no {key}. Download the list again.")
        for cells in zip(*columns.values(), strict=True):
            entries.append(dict(zip(columns, cells, strict=True), split=split))
    return entries


def is_sth_com(folder: Path) -> bool:
    """The two data sets name their lists alike, but only Sth-com's verbs are [templates]."""
    path = next(path for name in JSON_LISTS.values() if (path := folder / name).is_file())
    with path.open("rb") as file:
        return b"[some" in file.read(100_000).lower()
