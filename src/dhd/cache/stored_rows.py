"""rows.h5: the manifest's rows, each with the key of its features."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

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


def write_rows(cache: Path, keyed: KeyedRows, file: str = ROWS) -> None:
    rows = keyed.rows
    stored = {
        "source": [full_source(rows)],
        "source_folder": [keyed.folder],
        "cache_folder": [str(cache.resolve())],
    } | {"key": keyed.keys, "line": rows.lines, "start": rows.start, "end": rows.end}
    if keyed.seconds is not None:
        stored["seconds"] = keyed.seconds

    def put_column(name: str, cells: Sequence[str]) -> None:
        """Store each distinct text once: most columns have few, and HDF5 reads strings slowly."""
        codes = {text: code for code, text in enumerate(dict.fromkeys(cells))}
        stored[f"{name}/values"] = list(codes)
        stored[f"{name}/codes"] = np.fromiter(map(codes.__getitem__, cells), np.int32, len(cells))

    for name in TEXT_COLUMNS:
        put_column(name, getattr(rows, name))
    stored["extra/names"] = list(rows.extra)
    for number, cells in enumerate(rows.extra.values()):
        put_column(f"extra/{number}", cells)
    stored["pairs/splits"] = list(rows.pairs)
    for number, pairs in enumerate(rows.pairs.values()):
        put_column(f"pairs/{number}/condition", [condition for condition, _ in pairs])
        put_column(f"pairs/{number}/object", [object_ for _, object_ in pairs])
    checksummed_hdf5.write(cache / file, stored)


def read_rows(cache: Path, name: str = ROWS) -> KeyedRows:
    if not (cache / name).exists():
        raise DhdError(
            f"{cache} is unfinished: it has no {name}. Run the command that made it again."
        )
    stored = checksummed_hdf5.read(cache / name)

    def column(name: str) -> Any:
        return np.array(stored[f"{name}/values"], object)[stored[f"{name}/codes"]].tolist()

    def pairs(group: str) -> list[tuple[str, str]]:
        return list(zip(column(f"{group}/condition"), column(f"{group}/object"), strict=True))

    rows = Rows(
        source=stored["source"][0],
        lines=stored["line"],
        start=stored["start"],
        end=stored["end"],
        extra={name: column(f"extra/{i}") for i, name in enumerate(stored["extra/names"])},
        pairs={name: pairs(f"pairs/{i}") for i, name in enumerate(stored["pairs/splits"])},
        **{name: column(name) for name in TEXT_COLUMNS},
    )
    (folder,), (written_at,) = stored["source_folder"], stored["cache_folder"]
    rows, folder = _relocate_media(rows, folder, written_at, str(cache.resolve()))
    return KeyedRows(rows, stored["key"], folder, stored.get("seconds"))


def describe_row(rows: Rows, row: int) -> str:
    return f"{rows.path[row]} (row {rows.lines[row]} of {rows.source})"


def place_of(rows: Rows, row: int) -> str:
    return f"{rows.source}, row {rows.lines[row]} ({rows.path[row]})"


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
