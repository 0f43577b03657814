"""rows.h5: the manifest's rows, each with the key of its features."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.cache import checksummed_hdf5
from dhd.cache.layout import ROWS
from dhd.manifest.rows import TEXT_COLUMNS, Rows


@dataclass(frozen=True, eq=False)
class KeyedRows:
    """Rows, each with the key of its clip or, in a timeline, of its whole video."""

    rows: Rows
    keys: NDArray[np.uint64]
    folder: str
    """The folder that the manifest's paths were relative to."""
    seconds: NDArray[np.float64] | None = None
    """In a timeline, the length of each row's video. NaN for an image."""

    def take(self, numbers: Sequence[int]) -> "KeyedRows":
        seconds = None if self.seconds is None else self.seconds[list(numbers)]
        return KeyedRows(self.rows.take(numbers), self.keys[list(numbers)], self.folder, seconds)

    def followed_by(self, other: "KeyedRows") -> "KeyedRows":
        seconds = None
        if self.seconds is not None and other.seconds is not None:
            seconds = np.append(self.seconds, other.seconds)
        rows, keys = self.rows.followed_by(other.rows), np.append(self.keys, other.keys)
        return KeyedRows(rows, keys, self.folder, seconds)


def write_rows(cache: Path, keyed: KeyedRows) -> None:
    rows = keyed.rows

    def fill(file: h5py.File) -> None:
        checksummed_hdf5.put_strings(file, "source", [full_source(rows)])
        checksummed_hdf5.put_strings(file, "source_folder", [keyed.folder])
        checksummed_hdf5.put_strings(file, "cache_folder", [str(cache.resolve())])
        file["key"], file["line"] = keyed.keys, rows.lines
        file["start"], file["end"] = rows.start, rows.end
        if keyed.seconds is not None:
            file["seconds"] = keyed.seconds
        for name in TEXT_COLUMNS:
            _put_column(file.create_group(name), getattr(rows, name))
        checksummed_hdf5.put_strings(file, "extra/names", list(rows.extra))
        for number, values in enumerate(rows.extra.values()):
            _put_column(file.create_group(f"extra/{number}"), values)
        checksummed_hdf5.put_strings(file, "pairs/splits", list(rows.pairs))
        for number, pairs in enumerate(rows.pairs.values()):
            _put_column(file.create_group(f"pairs/{number}/condition"), [c for c, _ in pairs])
            _put_column(file.create_group(f"pairs/{number}/object"), [o for _, o in pairs])

    checksummed_hdf5.write(cache / ROWS, fill)


def read_rows(cache: Path, name: str = ROWS) -> KeyedRows:
    if not (cache / name).exists():
        raise DhdError(
            f"{cache} is unfinished: it has no {name}. Run the command that made it again."
        )
    with checksummed_hdf5.read(cache / name) as file:
        path, condition, object_, split, id_ = (_get_column(file[n]) for n in TEXT_COLUMNS)
        extra = {
            name: _get_column(file[f"extra/{number}"])
            for number, name in enumerate(checksummed_hdf5.get_strings(file, "extra/names"))
        }
        pairs = {
            name: _get_pairs(file[f"pairs/{number}"])
            for number, name in enumerate(checksummed_hdf5.get_strings(file, "pairs/splits"))
        }
        source, folder, written_at = (
            checksummed_hdf5.get_strings(file, name)[0]
            for name in ("source", "source_folder", "cache_folder")
        )
        rows = Rows(
            source=source,
            lines=file["line"][()],
            path=path,
            start=file["start"][()],
            end=file["end"][()],
            condition=condition,
            object=object_,
            split=split,
            id=id_,
            extra=extra,
            pairs=pairs,
        )
        keys, seconds = file["key"][()], file["seconds"][()] if "seconds" in file else None
    rows, folder = _relocate_media(rows, folder, written_at, str(cache.resolve()))
    return KeyedRows(rows, keys, folder, seconds)


def describe_row(rows: Rows, row: int) -> str:
    return f"{rows.path[row]} (row {rows.lines[row]} of {rows.source})"


def full_source(rows: Rows) -> str:
    """In full, so that the same rows give the same file from any working directory."""
    return str(Path(rows.source).resolve()) if os.path.lexists(rows.source) else rows.source


def source_folder(rows: Rows) -> str:
    source = Path(rows.source)
    return str((source if source.is_dir() else source.parent).resolve())


def _relocate_media(rows: Rows, folder: str, old_cache: str, new_cache: str) -> tuple[Rows, str]:
    """Update the media's paths when they were moved together with the cache."""
    if old_cache == new_cache or not len(rows) or os.path.lexists(rows.path[0]):
        return rows, folder

    def moved(path: str) -> str:
        return os.path.normpath(f"{new_cache}/{os.path.relpath(path, old_cache)}")

    if not os.path.lexists(moved(rows.path[0])):
        return rows, folder
    old = os.path.commonpath([old_cache, rows.path[0]]).rstrip(os.sep) + os.sep
    new = moved(old).rstrip(os.sep) + os.sep
    paths = [new + path[len(old) :] if path.startswith(old) else path for path in rows.path]
    return replace(rows, path=paths), moved(folder)


def _put_column(group: h5py.Group, cells: Sequence[str]) -> None:
    """Store each distinct text once: most columns have few, and HDF5 reads strings slowly."""
    codes = {text: code for code, text in enumerate(dict.fromkeys(cells))}
    checksummed_hdf5.put_strings(group, "values", list(codes))
    group["codes"] = np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells))


def _get_column(group: h5py.Group) -> list[str]:
    values = np.array(checksummed_hdf5.get_strings(group, "values"), dtype=object)
    return values[group["codes"][()]].tolist()


def _get_pairs(group: h5py.Group) -> list[tuple[str, str]]:
    return list(zip(_get_column(group["condition"]), _get_column(group["object"]), strict=True))
