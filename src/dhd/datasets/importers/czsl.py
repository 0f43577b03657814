"""The layout of the CZSL image benchmarks: UT-Zappos, C-GQA and MIT-States."""

from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.datasets.importers.common import ImportedDataset, existing_folder
from dhd.manifest.lists import read_pairs, spaced
from dhd.manifest.rows import SPLITS, normalize_label

_KEYS = ("image", "attr", "obj", "set")


def import_czsl(source: Path, lists: str) -> ImportedDataset:
    source = existing_folder(source)
    metadata = source / f"metadata_{lists}.t7"
    pair_files = {split: source / lists / f"{split}_pairs.txt" for split in SPLITS}
    inputs = [metadata, *pair_files.values()]
    for path in inputs:
        if not path.is_file():
            raise DhdError(
                f"{path} is missing. Give the folder that holds images/, {lists}/ and "
                f"{metadata.name}, or name other lists with --lists."
            )
    imported = ImportedDataset(inputs, pairs={s: read_pairs(pair_files[s]) for s in SPLITS})
    listed = {split: set(pairs) for split, pairs in imported.pairs.items()}
    for entry in _read_metadata(metadata):
        image, attr, obj, split = (str(entry[key]) for key in _KEYS)
        labels = {"condition": spaced(attr), "object": spaced(obj)}
        pair = tuple(map(normalize_label, labels.values()))
        if "NA" in (attr, split):
            imported.left_out["attribute or set is NA"] += 1
        elif split not in SPLITS:
            raise DhdError(f"{metadata}: {image} is in the set {split!r}, not train, val or test.")
        elif not any(pair in pairs for pairs in listed.values()):
            imported.left_out["pair is in no list"] += 1
        elif pair not in listed[split] and pair not in listed["train"]:
            imported.left_out["pair is listed only as unseen in another split"] += 1
        else:
            path = imported.media_at(_places(source, image, entry.get("_image")))
            imported.samples.append({"path": path, **labels, "split": split})
    return imported


def _places(source: Path, image: str, catalogue_path: object) -> list[Path]:
    """Where the usual set-up script puts an image, then where its archive unpacks it."""
    path = source / "images" / image
    mit_states = Path(image).parent.as_posix().replace("_", " ") + "/" + path.name
    places = [path, *(source / f / mit_states for f in ("images", "release_dataset/images"))]
    if isinstance(catalogue_path, str):  # UT-Zappos
        places += [source / f / catalogue_path for f in ("_images", "ut-zap50k-images")]
    return places


def _read_metadata(path: Path) -> list[dict[str, Any]]:
    import torch

    try:
        entries = torch.load(path, weights_only=True)
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise DhdError(
            f"{path} is damaged, or holds more than plain lists and strings, which dhd does not "
            "load because it could run code. Download it again."
        ) from error
    if not isinstance(entries, list) or not all(
        isinstance(entry, dict) and entry.keys() >= set(_KEYS) for entry in entries
    ):
        raise DhdError(f"{path} is not a list of dicts with {', '.join(_KEYS)}. Download it again.")
    return entries
