"""Checking a cache's checksums, and renaming damaged files so that they are rebuilt."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from dhd.base.errors import some
from dhd.base.progress import log, progress
from dhd.cache.changed_media import changed_paths
from dhd.cache.checksummed_hdf5 import is_intact, list_files
from dhd.cache.fingerprint_cache import KnownSources
from dhd.cache.layout import ROWS, SHARDS, TEXT, read_header
from dhd.cache.replace_rows import kept_rows
from dhd.cache.reports import read_failures
from dhd.cache.shards import Catalogue
from dhd.cache.stored_rows import read_rows
from dhd.cache.text import texts_to_add
from dhd.cache.timeline import are_stored

_DAMAGED_SUFFIX = ".damaged"


@dataclass(frozen=True)
class Verification:
    """The result of `verify`."""

    files: int
    damaged: list[str]
    missing: int
    """Rows without features."""
    unreadable: int
    """Those of them whose media could not be read, which is no fault of the cache."""
    changed: list[str]
    """Media files that have other content than their rows' features are of."""

    @property
    def ok(self) -> bool:
        return not self.damaged and not self.changed and self.missing == self.unreadable

    def to_json(self) -> dict[str, object]:
        return {name: getattr(self, name) for name in ("ok", "damaged", "missing", "changed")}

    def error_message(self) -> str:
        lines = [f"{path} is damaged or lost." for path in self.damaged]
        if self.changed:
            lines.append(f"These files have changed since their extraction: {some(self.changed)}.")
        if self.missing:
            lines.append(f"{self.missing:,} rows have no features.")
        return "\n".join([*lines, "Run the command that made the cache again to rebuild it."])


def verify(cache: Path) -> Verification:
    """Check every checksum and media file. A damaged shard is renamed, so that nothing reads it."""
    header = read_header(cache)
    identity = header.identity
    files = [*list_files(cache / SHARDS), *list_files(cache / TEXT)]
    damaged = {path.with_suffix("") for path in _marked_files(cache)} - set(files)
    with ThreadPoolExecutor(4) as threads, progress("Checking files", len(files)) as advance:
        for path, intact in zip(files, threads.map(is_intact, files), strict=True):
            advance(1)
            if not intact:
                damaged.add(path)
                try:
                    _mark_damaged(path)
                except OSError as error:
                    log.warning("%s stays in use (%s). Delete it.", path, error.strerror)
    catalogue, missing, changed = Catalogue(cache), [], []
    if (cache / ROWS).exists() and is_intact(cache / ROWS):
        keyed = read_rows(cache)
        is_stored = are_stored(keyed, header.fps, catalogue)
        rows, missing = keyed.rows, keyed.keys[~is_stored].tolist()
        stored = keyed.take(np.flatnonzero(is_stored).tolist())
        changed = changed_paths(header, stored, KnownSources(cache).by_path)
        text_files_intact = identity.text_encoder and all(p.parent.name != TEXT for p in damaged)
        if text_files_intact and texts_to_add(cache, rows, with_pairs=identity.aligned):
            damaged.add(cache / TEXT)
    else:
        damaged.add(cache / ROWS)
    replaced = (cache / name for name in kept_rows(cache).values())
    damaged.update(path for path in replaced if not is_intact(path))
    failures = read_failures(cache)
    unreadable = sum(key in failures for key in missing)
    damaged.update(catalogue.lost)
    return Verification(
        len(files) + 1, sorted(map(str, damaged)), len(missing), unreadable, changed
    )


def set_aside_damaged_files(cache: Path) -> None:
    """The part of `verify` that is quick enough to run before every extraction."""
    text = [path for path in list_files(cache / TEXT) if not is_intact(path)]
    for path in Catalogue(cache).damaged + text:
        log.warning("%s is damaged, and will be made again.", path)
        with suppress(FileNotFoundError):  # another process was quicker
            _mark_damaged(path)


def discard_damaged_files(cache: Path) -> None:
    for path in _marked_files(cache):
        path.unlink(missing_ok=True)


def _mark_damaged(path: Path) -> None:
    path.replace(path.with_name(path.name + _DAMAGED_SUFFIX))


def _marked_files(cache: Path) -> list[Path]:
    return [p for folder in (SHARDS, TEXT) for p in (cache / folder).glob(f"*.h5{_DAMAGED_SUFFIX}")]
