"""Stored fingerprints of media files, so that an unchanged file is not read again."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import numpy as np

from dhd.cache import checksummed_hdf5
from dhd.cache.layout import SOURCES
from dhd.media.fingerprints import Kind, Source

_KINDS: tuple[Kind, ...] = ("image", "video", "frames")


class KnownSources:
    """Media fingerprints and durations by path, shared by all processes. Rebuilt if lost."""

    def __init__(self, cache: Path) -> None:
        self._folder = cache / SOURCES
        self._loaded: set[Path] = set()
        self.by_path: dict[str, Source] = {}
        self.refresh()

    def refresh(self) -> None:
        """Load the files that other processes have added."""
        new = set(checksummed_hdf5.list_files(self._folder)) - self._loaded
        self._loaded |= new
        for path in sorted(new, key=_written_at):
            with suppress(OSError, checksummed_hdf5.DamagedFileError):
                stored = checksummed_hdf5.read(path)
                stored.setdefault("misread", np.full(len(stored["path"]), -1))
                kinds, *numbers = (stored[name].tolist() for name in Source._fields)
                sources = map(Source, [_KINDS[kind] for kind in kinds], *numbers)
                self.by_path.update(zip(stored["path"], sources, strict=True))

    def share(self, sources: Mapping[str, Source]) -> Path:
        """Add `sources`, and write them to a new file."""
        kinds = np.array([_KINDS.index(source.kind) for source in sources.values()], np.uint8)
        columns = {"path": list(sources), "kind": kinds}
        for name, dtype in zip(Source._fields[1:], ("<i8", "<i8", "<u8", "<f8", "i1"), strict=True):
            columns[name] = np.array([getattr(s, name) for s in sources.values()], dtype)
        self.by_path.update(sources)
        path = checksummed_hdf5.add(self._folder, columns)
        self._loaded.add(path)
        return path

    def merge_files(self) -> None:
        if len(self._loaded) > 1:
            self._rewrite()

    def forget(self, paths: set[str]) -> None:
        if self._loaded:
            self.by_path = {path: s for path, s in self.by_path.items() if path not in paths}
            self._rewrite()

    def _rewrite(self) -> None:
        merged = self.share(dict(self.by_path))
        for path in self._loaded - {merged}:
            path.unlink(missing_ok=True)
        self._loaded = {merged}


def _written_at(path: Path) -> int:
    try:
        return path.stat().st_mtime_ns
    except FileNotFoundError:  # another worker merged it
        return 0
