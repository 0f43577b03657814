"""What importers share: finding a download's files, and writing its rows as a manifest."""

import os
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError, some
from dhd.base.files import refuse_overwrite
from dhd.base.progress import log
from dhd.datasets.previous import keeping_previous
from dhd.manifest.paths import folder_of, path_cell
from dhd.manifest.read_write import pair_lists_beside, write_manifest
from dhd.manifest.rows import SPLITS


@dataclass
class ImportedDataset:
    """The rows and pair lists that an importer found, and what it left out."""

    inputs: list[Path]
    """The annotation files, which the manifest must not replace."""
    samples: list[dict[str, object]] = field(default_factory=list)
    """Manifest rows, all with the same keys. `path` is absolute."""
    left_out: Counter[str] = field(default_factory=Counter)
    """How many annotations gave no row, by reason."""
    pairs: dict[str, list[tuple[str, str]]] = field(default_factory=dict)
    _listings: dict[Path, set[str]] = field(default_factory=dict)

    def media_at(self, places: Sequence[Path]) -> Path:
        """The first of `places` that exists, or else the first. Each folder is listed once."""
        for place in places:
            if (folder := place.parent) not in self._listings:
                self._listings[folder] = {path.name for path in folder.glob("*")}
            if place.name in self._listings[folder]:
                return place
        return places[0]


def write_imported(imported: ImportedDataset, output: Path) -> dict[str, Any]:
    """Write the manifest, and its pair lists if it has any. Returns a summary."""
    outputs = [output, pair_lists_beside(output)] if imported.pairs else [output]
    refuse_overwrite(outputs, imported.inputs)
    samples = imported.samples
    if not samples:
        reasons = "; ".join(f"{why}: {count:,}" for why, count in imported.left_out.items())
        raise DhdError(f"No sample to import ({reasons or 'no annotations'}). Check the download.")
    columns = {name: [sample[name] for sample in samples] for name in samples[0]}
    paths = list(map(str, columns["path"]))
    missing = [path for path in dict.fromkeys(paths) if not Path(path).exists()]
    if missing:
        log.warning(
            "%s media files are not on disk, such as %s. Their rows are in the manifest; "
            "`dhd extract` will need the files.",
            *(f"{len(missing):,}", missing[0]),
        )
    folder = folder_of(output)
    columns["path"] = [path_cell(path, folder) for path in paths]
    with keeping_previous(output), keeping_previous(pair_lists_beside(output)):
        write_manifest(output, columns, imported.pairs)
    splits = Counter(columns.get("split", []))
    return {
        "manifest": str(output),
        "samples": len(samples),
        "splits": {split: splits[split] for split in SPLITS if splits[split]},
        "listed_pairs": {split: len(pairs) for split, pairs in imported.pairs.items()},
        "left_out": dict(imported.left_out.most_common()),
        "missing_media": len(missing),
    }


def existing_folder(path: Path) -> Path:
    if not path.is_dir():
        raise DhdError(f"{path} is not a folder. Give the folder that holds the data set.")
    return path.resolve()


def find_folder(
    source: Path, names: Collection[str], accept: Callable[[Path], bool] = lambda folder: True
) -> Path | None:
    """The folder that holds one of the files `names`: `source`, or the nearest one below it."""
    level = [existing_folder(source)]
    for _ in range(4):
        found = [f for f in level if any((f / name).is_file() for name in names) and accept(f)]
        if len(found) > 1:
            raise DhdError(
                f"{source} has annotations in several folders: {some(list(map(str, found)))}. "
                "Give the one that you mean."
            )
        if found:
            return found[0]
        level = [
            Path(entry.path)
            for folder in level
            for entry in sorted(os.scandir(folder), key=lambda entry: entry.name)
            # Numbered folders are frames, and there are 220,000 of them.
            if entry.is_dir() and not entry.name.isdigit() and not entry.name.startswith(".")
            if os.access(entry.path, os.R_OK)
        ]
    return None
