"""A cache's features as an array that reads from disk on demand."""

import io
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.cache.layout import REBUILD, SHARDS
from dhd.cache.shards import Catalogue, Shard
from dhd.cache.stored_rows import describe_row
from dhd.manifest.rows import Rows


class ShardReader:
    """Reads stored clips by their positions in the catalogue.

    `shape` is (frames, dim) for their features, or (frames, N, N, dim) for their grids.

    Plain reads rather than a memory map keep what was read out of the process's memory. No file
    stays open, so the object can be shared between threads, forked and pickled.
    """

    def __init__(self, cache: Path, catalogue: Catalogue, shape: tuple[int, ...]) -> None:
        self.cache, self.catalogue, self.shape = cache, catalogue, shape
        self._folder = f"{(cache / SHARDS).absolute()}/"

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        result = np.empty((len(positions), *self.shape), np.float16)
        order = np.argsort(positions, kind="stable")
        wanted, starts = positions[order], self.catalogue.starts
        bounds = np.searchsorted(wanted, starts)
        for number in np.flatnonzero(np.diff(bounds)).tolist():
            shard = self.catalogue.shards[number]
            part = slice(bounds[number], bounds[number + 1])
            targets, slots = order[part], wanted[part] - starts[number]
            if shard.frames == self.shape[0] and (len(targets) == 1 or _consecutive(targets)):
                self._read_shard(shard, slots, result[targets[0] : targets[-1] + 1])
            else:
                block = np.empty((len(slots), shard.frames, *self.shape[1:]), np.float16)
                self._read_shard(shard, slots, block)
                result[targets] = block  # repeats an image over the frames
        return result

    def _read_shard(self, shard: Shard, slots: NDArray[np.int64], out: NDArray[np.float16]) -> None:
        clip_bytes = out[0].nbytes
        target = out.reshape(-1).view(np.uint8).data
        firsts = np.flatnonzero(np.append(True, slots[1:] - slots[:-1] != 1))
        if not (start := shard.offset if len(self.shape) == 2 else shard.grid_offset):
            raise DhdError(f"{self._folder}{shard.name} has no grid. Delete it. {REBUILD}")
        offsets = (start + slots[firsts] * clip_bytes).tolist()
        bounds = pairwise([*(firsts * clip_bytes).tolist(), len(target)])
        try:
            file = io.FileIO(self._folder + shard.name)
        except FileNotFoundError as error:
            raise DhdError(
                f"{self._folder}{shard.name} is gone. If the cache was compacted since it was "
                "opened, open it again or repeat the command."
            ) from error
        with file:
            for offset, (done, end) in zip(offsets, bounds, strict=True):
                file.seek(offset)
                while done < end:
                    count = file.readinto(target[done:end])
                    if not count:
                        raise DhdError(f"{self._folder}{shard.name} is cut short. {REBUILD}")
                    done += count


class JoinedReader(ShardReader):
    """Reads each time step's features followed by its grid, as `Identity.width` values."""

    def __init__(self, features: ShardReader, grid: ShardReader) -> None:
        frames, size, _, dim = grid.shape
        super().__init__(features.cache, features.catalogue, (frames, dim * (1 + size**2)))
        self._features, self._grid = features, grid

    def read(self, positions: NDArray[np.int64]) -> NDArray[np.float16]:
        features, grid = self._features.read(positions), self._grid.read(positions)
        cells = grid.reshape(*features.shape[:2], self.shape[1] - features.shape[2])
        return np.concatenate([features, cells], 2)


class Features:
    """Float16 (rows, frames, dim). Index the rows with an int, a slice, integers or a mask.

    `positions` is (rows,) for stored clips. For segments of a timeline it is (rows, frames, n),
    and each frame is the mean of n steps.
    """

    dtype = np.dtype(np.float16)

    def __init__(self, reader: ShardReader, rows: Rows, positions: NDArray[np.int64]) -> None:
        frames = reader.shape[0] if positions.ndim == 1 else positions.shape[1]
        self.shape = (len(rows), frames, *reader.shape[1:])
        self.ndim = len(self.shape)
        self._reader, self._rows, self._positions = reader, rows, positions
        self._numbers = np.arange(len(rows))
        self.first_positions = positions.reshape(len(rows), -1).min(1)
        """Where each row's features begin on disk, or -1 if any of them is missing."""

    def __len__(self) -> int:
        return self.shape[0]

    def __iter__(self) -> Iterator[NDArray[np.float16]]:
        return (self[row] for row in range(len(self)))

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return self[:].astype(dtype or self.dtype, copy=False)

    def __getitem__(self, index: Any) -> NDArray[np.float16]:
        index, *within = index if isinstance(index, tuple) else (index,)
        if not isinstance(index, slice):
            index = np.asarray(index)
            index = index if index.size else index.astype(np.int64)
        numbers = np.asarray(self._numbers[index])
        features = self._read(numbers.ravel()).reshape(*numbers.shape, *self.shape[1:])
        return features[(*[slice(None)] * numbers.ndim, *within)] if within else features

    def _read(self, numbers: NDArray[np.int64]) -> NDArray[np.float16]:
        for row in numbers[self.first_positions[numbers] < 0][:1].tolist():
            raise DhdError(
                f"{self._reader.cache} has no features for {describe_row(self._rows, row)}. "
                "Run `dhd extract` or `dhd cache import` again."
            )
        positions = self._positions[numbers]
        if positions.ndim == 1:
            return self._reader.read(positions)
        distinct, places = np.unique(positions.ravel(), return_inverse=True)
        steps = self._reader.read(distinct)[places.reshape(positions.shape), 0]
        return steps[:, :, 0] if positions.shape[2] == 1 else steps.mean(2)


def _consecutive(numbers: NDArray[np.int64]) -> bool:
    return bool((numbers[1:] - numbers[:-1] == 1).all())
