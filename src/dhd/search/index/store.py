"""The files of a stored index. docs/search.md describes the format.

An index is a table with a row for each clip, named by its key in the cache. Files never change:
an update writes new ones, replaces index.json and then removes those that it no longer lists.
"""

import json
import mmap
import re
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32  # zlib's checksum, several times as fast

from dhd.base.errors import DhdError
from dhd.base.files import read_versioned_json, replacing, write_json

FORMAT_VERSION = 1
DESCRIPTION = "index.json"
SEGMENT_BYTES = 128 << 20

Columns = dict[str, NDArray[Any]]
Files = dict[str, dict[str, Any]]
"""By column, the "name", "size" and "crc32" of its file."""

_FILE_NAME = re.compile(r"[a-z_]+\.[0-9a-f]{12}\.npy")
_STORED_TOGETHER = (
    {"words", "likeness_map"},
    {"condition_words", "condition_factors", "object_words", "object_factors"},
    {"words_faiss", "words_made_for"},
    {"likeness_faiss", "likeness_made_for"},
    {"features_faiss", "features_made_for"},
)


class DamagedIndexError(DhdError):
    """A file of an index is unusable. Search then scans the cache, and a build starts afresh."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is missing or damaged. `dhd index` builds the index again.")
        self.path = path


def read_description(folder: Path) -> dict[str, Any]:
    """Raises a plain DhdError only for a later release's index, which must be left alone."""
    path = folder / DESCRIPTION
    try:
        stored = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise DamagedIndexError(path) from error
    match stored:
        case {"format_version": int(version)} if version > FORMAT_VERSION:
            return read_versioned_json(path, FORMAT_VERSION)
        case {
            "format_version": int(),
            "weights_digest": str(),
            "cache": {"relative": str(), "absolute": str()},
        }:
            return stored
    raise DamagedIndexError(path)


class StoredIndex:
    """An index's memory-mapped arrays. An entry is a clip's position in `keys`.

    An array's checksum is tested when it is first used, so a search reads only those it needs.
    """

    def __init__(self, folder: Path, description: dict[str, Any]) -> None:
        self.folder, self.description = folder, description
        self._verified: set[str] = set()
        try:
            self._arrays = {file["name"]: self._map(file) for file in _files(description)}
            keys = self.column("keys")
            self.keys: NDArray[np.uint64] = np.concatenate(keys)
            is_consistent = self._is_consistent()
        except DamagedIndexError:
            raise
        except (KeyError, TypeError, ValueError, AttributeError):
            is_consistent = False
        if not is_consistent:
            raise DamagedIndexError(folder / DESCRIPTION)
        self.starts = np.cumsum([0, *map(len, keys)])

    @classmethod
    def open(cls, folder: Path) -> "StoredIndex":
        """The index as it is now, even while a build replaces its files."""
        while True:
            description = read_description(folder)
            try:
                return cls(folder, description)
            except DamagedIndexError:
                if read_description(folder) == description:
                    raise

    def __len__(self) -> int:
        return len(self.keys)

    def has(self, name: str) -> bool:
        return name in self.description["segments"][0] or name in self.description["shared"]

    def column(self, name: str) -> list[NDArray[Any]]:
        """A column's array in each segment."""
        return [self._array(files[name]) for files in self.description["segments"]]

    def shared(self, name: str) -> NDArray[Any]:
        return self._array(self.description["shared"][name])

    def last_segment(self) -> Columns:
        return {name: self._array(file) for name, file in self.description["segments"][-1].items()}

    def is_mostly_among(self, keys: NDArray[np.uint64]) -> bool:
        return 2 * int(np.isin(self.keys, keys).sum()) > len(self)

    def take(self, column: str, entries: NDArray[np.int64]) -> NDArray[Any]:
        """A column's values at sorted entries."""
        bounds = np.searchsorted(entries, self.starts)
        return np.concatenate(
            [
                array.take(entries[bounds[i] : bounds[i + 1]] - self.starts[i], axis=0)
                for i, array in enumerate(self.column(column))
            ]
        )

    def trained_size(self, column: str) -> int:
        """For how many clips a column's quantiser was trained; 0 if it has none."""
        name = f"{column}_made_for"
        return int(self.shared(name)[0]) if self.has(name) else 0

    def release(self) -> None:
        """Give back the memory of what was read, which would else grow to the index's size."""
        for array in self._arrays.values():
            _release(array)

    def verify(self) -> None:
        for file in _files(self.description):
            self._array(file)

    def size_bytes(self) -> int:
        return sum(file["size"] for file in _files(self.description))

    def _is_consistent(self) -> bool:
        """Whether index.json still lists every array that the others need."""
        first, *others = self.description["segments"]
        names = {*first, *self.description["shared"]}
        return (
            not names.isdisjoint(("likeness", "features_faiss"))
            and all(files.keys() == first.keys() for files in others)
            and all(group <= names or group.isdisjoint(names) for group in _STORED_TOGETHER)
            and all(map(self._fits_its_faiss_index, ("words", "likeness", "features")))
        )

    def _fits_its_faiss_index(self, column: str) -> bool:
        if (file := self.description["shared"].get(f"{column}_faiss")) is None:
            return True
        count = int.from_bytes(self._arrays[file["name"]][8:16], "little")  # its header's `ntotal`
        may_lag = self.has(column)  # its stored vectors then serve for the rest
        is_in_step = count == len(self) or (may_lag and count < len(self))
        return is_in_step and self.has(f"{column}_maps") == (self.trained_size(column) > 0)

    def _array(self, file: dict[str, Any]) -> NDArray[Any]:
        array = self._arrays[file["name"]]
        if file["name"] not in self._verified:
            # The checksum covers the values, not the header that says how to read them.
            is_plain = array.dtype.isnative and array.flags.c_contiguous
            if not is_plain or crc32(array.data) != file["crc32"]:
                raise DamagedIndexError(self.folder / file["name"])
            self._verified.add(file["name"])
            _release(array)
        return array

    def _map(self, file: dict[str, Any]) -> NDArray[Any]:
        if not (isinstance(file["size"], int) and isinstance(file["crc32"], int)):
            raise DamagedIndexError(self.folder / DESCRIPTION)
        path = self.folder / Path(file["name"]).name
        try:
            return np.asarray(np.lib.format.open_memmap(path, mode="r"))
        except (OSError, ValueError, SyntaxError, TokenError) as error:
            raise DamagedIndexError(path) from error


class IndexWriter:
    """Extends the index `stored`, which is copied if it lies elsewhere, or starts a new one."""

    def __init__(
        self, folder: Path, stored: StoredIndex | None, digest: str, cache: dict[str, str]
    ) -> None:
        self.folder, self.stored = folder, stored
        self._header = {"format_version": FORMAT_VERSION, "weights_digest": digest, "cache": cache}
        if stored is not None and stored.folder.resolve() != folder.resolve():
            folder.mkdir(parents=True, exist_ok=True)
            for name in (Path(file["name"]).name for file in _files(stored.description)):
                shutil.copyfile(stored.folder / name, folder / name)

    def save(self, segment: Columns | None, shared: Columns) -> None:
        """Add clips, and replace shared arrays, in one step."""
        old = self.stored.description if self.stored else {"segments": [], "shared": {}}
        segments = list(old["segments"])
        if segment is not None:
            if self.stored and size_of(last := self.stored.last_segment()) < SEGMENT_BYTES // 8:
                segment = concatenated([last, segment])
                segments.pop()
            segments.append(_write_arrays(self.folder, segment))
        files = old["shared"] | _write_arrays(self.folder, shared)
        description = self._header | {"segments": segments, "shared": files}
        self.stored = StoredIndex(self.folder, description)
        write_json(self.folder / DESCRIPTION, description)
        listed = {file["name"] for file in _files(description)}
        for path in self.folder.iterdir():
            if _FILE_NAME.search(path.name) and path.name not in listed:
                with suppress(OSError):  # Windows keeps a file that a search has mapped
                    path.unlink()


def _release(array: NDArray[Any]) -> None:
    if hasattr(mmap, "MADV_DONTNEED"):  # Windows trims mapped files by itself
        array.base._mmap.madvise(mmap.MADV_DONTNEED)  # type: ignore[union-attr]


def size_of(columns: Columns) -> int:
    return sum(array.nbytes for array in columns.values())


def concatenated(parts: list[Columns]) -> Columns:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _write_arrays(folder: Path, arrays: Mapping[str, NDArray[Any]]) -> Files:
    files: Files = {}
    for column, array in arrays.items():
        array = np.ascontiguousarray(array)
        path = folder / f"{column}.{uuid.uuid4().hex[:12]}.npy"
        with replacing(path) as partial, partial.open("wb") as file:
            np.save(file, array, allow_pickle=False)
        size = path.stat().st_size
        files[column] = {"name": path.name, "size": size, "crc32": crc32(array.data)}
    return files


def _files(description: dict[str, Any]) -> Iterator[dict[str, Any]]:
    groups = (*description["segments"], description["shared"])
    return (file for files in groups for file in files.values())
