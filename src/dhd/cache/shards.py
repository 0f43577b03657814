"""Writing feature shards, and looking up a clip's shard and position by its key."""

import os
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from dhd.cache import checksummed_hdf5
from dhd.cache.layout import INDEX, SHARDS

SHARD_BYTES = 64 << 20
SAVE_EVERY_SECONDS = 30

_FLOAT16_EXPONENT = 0x7C00
_INDEX_COLUMNS = ("size", "offset", "frames", "grid_offset")


@dataclass(frozen=True, eq=False)
class Shard:
    """The layout of one shard file, and the keys of its clips."""

    name: str
    size: int
    offset: int
    """Where the features begin in the file. They are contiguous, so no HDF5 call reads them."""
    frames: int
    """1 for images, whatever the cache's number of frames."""
    grid_offset: int
    """Like `offset`, or 0. The grid lies apart, so that a head which ignores it never reads it."""
    keys: NDArray[np.uint64]


def to_float16(features: NDArray[np.floating]) -> tuple[NDArray[np.float16], NDArray[np.bool_]]:
    """The features as they are stored, and whether each clip's are all finite in that form."""
    with np.errstate(over="ignore", invalid="ignore"):
        half = np.ascontiguousarray(features, dtype="<f2")
    exponents = half.view(np.uint16) & _FLOAT16_EXPONENT  # much faster than isfinite on float16
    return half, exponents.max(axis=tuple(range(1, half.ndim))) != _FLOAT16_EXPONENT


def write_shard(
    cache: Path,
    keys: Sequence[int] | NDArray[np.uint64],
    features: NDArray[np.float16],
    grid: NDArray[np.float16] | None = None,
) -> Path:
    arrays = {"key": np.asarray(keys, dtype="<u8"), "features": features, "grid": grid}
    return checksummed_hdf5.add(cache / SHARDS, {n: a for n, a in arrays.items() if a is not None})


class ShardWriter:
    """Collects finished clips and saves them often enough that a kill loses little."""

    def __init__(self, cache: Path, grid: int = 0) -> None:
        self._cache, self._grid = cache, grid
        self._clips: dict[int, dict[int, NDArray[np.float16]]] = {}  # by frames, then by key
        self._bytes = 0
        self._last_saved = time.monotonic()
        self.seconds = 0.0
        """Time spent writing."""

    def __enter__(self) -> "ShardWriter":
        return self

    def __exit__(self, *_: object) -> None:
        self.save()  # also after Ctrl-C

    def add(self, key: int, features: NDArray[np.float16]) -> None:
        self._clips.setdefault(len(features), {})[key] = features
        self._bytes += features.nbytes

    def save_if_due(self) -> None:
        is_time = time.monotonic() - self._last_saved >= SAVE_EVERY_SECONDS
        if self._bytes >= SHARD_BYTES or (is_time and self._bytes):
            self.save()

    def save(self) -> None:
        self._last_saved = time.monotonic()
        for frames, clips in list(self._clips.items()):
            if clips:  # Ctrl-C may have come inside `add`
                self._write(list(clips), np.stack(list(clips.values())))
            del self._clips[frames]
        self._bytes = 0
        self.seconds += time.monotonic() - self._last_saved

    def _write(self, keys: list[int], steps: NDArray[np.float16]) -> None:
        """Each of the (clips, frames) steps holds its features, and then any grid's cells."""
        size, parts = self._grid, steps.reshape(*steps.shape[:2], 1 + self._grid**2, -1)
        grid = parts[:, :, 1:].reshape(*steps.shape[:2], size, size, -1) if size else None
        write_shard(self._cache, keys, parts[:, :, 0], grid)


class Catalogue:
    """A snapshot of the shards on disk, which maps clip keys to positions.

    index.h5 only saves opening each of them. A shard's name fixes its content, so an old index is
    never wrong, merely incomplete.
    """

    def __init__(self, cache: Path) -> None:
        self._cache = cache
        self.shards: list[Shard] = []
        self.damaged: list[Path] = []
        """Shards that are cut short or cannot be opened."""
        indexed = _read_index(cache)
        for path in checksummed_hdf5.list_files(cache / SHARDS):
            with suppress(FileNotFoundError):  # `verify` has just renamed it
                known = indexed.get(path.name)
                shard = known if known and known.size == path.stat().st_size else _inspect(path)
                if shard is None:
                    self.damaged.append(path)
                else:
                    self.shards.append(shard)
        names = {shard.name for shard in self.shards}
        self._index_is_current = indexed.keys() == names
        self.lost = [cache / SHARDS / name for name in indexed.keys() - names]
        """Shards that the index lists, but that are gone or damaged."""

        self.size = sum(shard.size for shard in self.shards)
        self.starts = np.cumsum([0, *(len(shard.keys) for shard in self.shards)])
        """Shard i holds the positions from starts[i] up to starts[i + 1]."""
        self.keys = np.concatenate([np.empty(0, np.uint64), *(s.keys for s in self.shards)])
        self._sorted_keys, self._positions = np.unique(self.keys, return_index=True)

    def locate(self, keys: NDArray[np.uint64]) -> NDArray[np.int64]:
        """Each key's position among all stored clips, or -1."""
        if not len(self._sorted_keys):
            return np.full(len(keys), -1, np.int64)
        nearest = np.searchsorted(self._sorted_keys, keys).clip(max=len(self._sorted_keys) - 1)
        return np.where(self._sorted_keys[nearest] == keys, self._positions[nearest], -1)

    def save_index(self) -> None:
        if not self._index_is_current:
            index = {"name": [s.name for s in self.shards], "start": self.starts, "key": self.keys}
            for column in _INDEX_COLUMNS:
                index[column] = np.array([getattr(s, column) for s in self.shards], np.int64)
            checksummed_hdf5.write(self._cache / INDEX, index)


def _inspect(path: Path) -> Shard | None:
    with path.open("rb") as raw:
        try:
            with h5py.File(raw, "r") as file:
                features, keys = file["features"], file["key"][()]
                offset, size = features.id.get_offset(), os.fstat(raw.fileno()).st_size
                arrays = [features, *([file["grid"]] if "grid" in file else [])]
                if any(len(a) != len(keys) or a.id.get_offset() + a.nbytes > size for a in arrays):
                    return None
                grid_offset = arrays[1].id.get_offset() if arrays[1:] else 0
                return Shard(path.name, size, offset, features.shape[1], grid_offset, keys)
        except Exception:  # HDF5 reports damage with any kind of exception
            return None


def _read_index(cache: Path) -> dict[str, Shard]:
    try:
        index = checksummed_hdf5.read(cache / INDEX)
    except (FileNotFoundError, checksummed_hdf5.DamagedFileError):
        return {}
    index.setdefault("grid_offset", np.zeros_like(index["size"]))
    columns = (index[column].tolist() for column in _INDEX_COLUMNS)
    keys = np.split(index["key"], index["start"][1:-1])
    return {shard.name: shard for shard in map(Shard, index["name"], *columns, keys)}
