"""Finding each file of a manifest, its fingerprint and its length."""

import math
import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import some
from dhd.base.progress import log, progress
from dhd.cache.fingerprint_cache import KnownSources
from dhd.cache.shards import Catalogue
from dhd.extract.launch import Launch
from dhd.extract.settings import Settings
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import (
    Kind,
    Source,
    check_unchanged,
    clip_keys,
    fingerprint,
    hash64,
    look_at,
    redone_keys,
)
from dhd.media.formats import content_kind
from dhd.media.frame_folders import SeveralSeriesError
from dhd.media.misread import MisreadTask
from dhd.media.pool import DecodePool
from dhd.media.sampling import error_reason
from dhd.media.worker import DurationTask

_FILES_PER_STEP = 4096
_READ_THREADS = 8  # a network file system answers many requests at once
_SECONDS_BETWEEN_SHARING = 10


class Sources:
    """What is known of a manifest's files, by path, and what the cache holds of them."""

    def __init__(
        self, rows: Rows, cache: Path, frames: int, settings: Settings, launch: Launch
    ) -> None:
        self.frames, self.settings, self.launch = frames, settings, launch
        self.known = KnownSources(cache)
        self.by_path: dict[str, Source] = {}
        self.unsaved: dict[str, Source] = {}
        self.kinds: dict[str, Kind] = {}
        """Of the readable files that were inspected, by content."""
        self.unreadable: dict[str, str] = {}
        """Reasons by path."""
        self.absent: set[str] = set()
        for paths in self._chunks("Checking files", list(dict.fromkeys(rows.path))):
            self._identify(paths)
        self.catalogue = Catalogue(cache)

    def inspect(self, needed: dict[str, float]) -> None:
        """Find the files' kinds, and measure videos not known to last the needed seconds."""

        def find_kind(path: str) -> None:
            self.kinds[path] = content_kind(path, self.by_path[path].kind)

        for paths in self._chunks("Checking clips", list(needed)):
            self._read_each(paths, find_kind)
            self._measure({path: needed[path] for path in paths if self.kinds.get(path) == "video"})

    def find_misread(self) -> None:
        """In a cache of release 0.1, give the files that it misread other keys. Asks only once."""
        unknown = [path for path, source in self.by_path.items() if source.misread < 0]
        for paths in self._chunks("Checking how files were read", unknown):
            tasks = [MisreadTask(path, self.by_path[path].kind, self.frames) for path in paths]
            for path, answer in self._answers(tasks):
                if isinstance(answer, bool):
                    source = self.by_path[path]._replace(misread=int(answer))
                    source = source._replace(duration=math.nan) if answer else source
                    self.by_path[path] = self.unsaved[path] = source
        if misread := [path for path in unknown if self.by_path[path].misread > 0]:
            log.info(
                "Release 0.1, which made this cache, misread files such as %s, so they are "
                "extracted anew. Train and index again afterwards.",
                some(misread),
            )

    def keys(self, rows: Rows) -> NDArray[np.uint64]:
        """The key under which each row's features are stored, or will be."""
        prints = {path: source.fingerprint for path, source in self.by_path.items()}
        for path in self.unreadable.keys() - prints:  # features outlive their media
            earlier = self.known.by_path.get(path)
            prints[path] = earlier.fingerprint if earlier else hash64([ascii(path).encode()])
        keys = clip_keys([prints[path] for path in rows.path], rows.start, rows.end)
        misread = {path for path, source in self.by_path.items() if source.misread > 0}
        is_redone = self.catalogue.locate(redone_keys(keys)) >= 0
        return np.where(is_redone | [p in misread for p in rows.path], redone_keys(keys), keys)

    def save(self) -> None:
        if self.unsaved:
            self.known.share(self.unsaved)
            self.unsaved = {}

    def _chunks(self, description: str, paths: list[str]) -> Iterator[list[str]]:
        """Processes begin at different files and share their findings, so each is read once."""
        rank, size = self.launch.rank, self.launch.size
        first, last_shared = len(paths) * rank // size, time.monotonic()
        paths = paths[first:] + paths[:first]
        step = _FILES_PER_STEP if size == 1 else _FILES_PER_STEP // 16
        with progress(description, len(paths)) as advance:
            for chunk in (paths[i : i + step] for i in range(0, len(paths), step)):
                yield chunk
                advance(len(chunk))
                if time.monotonic() - last_shared > _SECONDS_BETWEEN_SHARING:
                    self.save()
                    self.known.refresh()
                    last_shared = time.monotonic()

    def _identify(self, paths: list[str]) -> None:
        """Take the fingerprints of the files that are new or changed."""
        new = {}
        for path in paths:
            try:
                source = look_at(path, self.frames)
            except (OSError, ValueError) as error:
                self._note(path, error)
                continue
            earlier = self.known.by_path.get(path)
            if earlier is not None and earlier[:3] == source[:3]:
                self.by_path[path] = earlier
            else:
                new[path] = source

        def read(path: str) -> None:
            source = new[path]._replace(fingerprint=fingerprint(path, new[path], self.frames))
            source = check_unchanged(path, source, self.frames)
            earlier = self.known.by_path.get(path)
            if earlier is not None and earlier.fingerprint == source.fingerprint:
                source = source._replace(duration=earlier.duration, misread=earlier.misread)
            self.by_path[path] = self.unsaved[path] = source

        self._read_each(list(new), read)

    def _measure(self, needed: dict[str, float]) -> None:
        tasks = []
        for path, seconds in needed.items():
            source, shared = self.by_path[path], self.known.by_path.get(path)
            # Another process may have measured it since.
            if shared and shared[:4] == source[:4] and shared.misread == source.misread:
                source = self.by_path[path] = shared
            is_too_short = source.duration < seconds < math.inf
            if seconds > 0 and (math.isnan(source.duration) or is_too_short):
                tasks.append(DurationTask(path, seconds))
        for path, answer in self._answers(tasks):
            if isinstance(answer, float):
                source = self.by_path[path]._replace(duration=answer)
                self.by_path[path] = self.unsaved[path] = source
            elif self.settings.timeline:  # a clip may yet be decoded, or else fails with a reason
                self.unreadable[path] = answer

    def _answers(self, tasks: Sequence[DurationTask | MisreadTask]) -> Iterator[tuple[str, Any]]:
        """With their paths. A file that has changed meanwhile is unreadable, and gets none."""
        if not tasks:
            return
        workers = self.settings.workers or min(self.launch.cores, 1 + len(tasks) // 32)
        with DecodePool(tasks, workers=workers, timeout=self.settings.timeout, backlog=64) as pool:
            for task, answer in pool.answers():
                try:
                    check_unchanged(task.path, self.by_path[task.path], self.frames)
                except (OSError, ValueError) as error:
                    self.unreadable[task.path] = error_reason(error)
                else:
                    yield task.path, answer

    def _read_each(self, paths: list[str], read: Callable[[str], None]) -> None:
        """Call `read` in threads. A file for which it fails is noted as unreadable."""

        def read_all(share: list[str]) -> None:
            for path in share:
                try:
                    read(path)
                except (OSError, ValueError) as error:
                    self._note(path, error)

        if paths:
            with ThreadPoolExecutor(_READ_THREADS) as threads:
                list(threads.map(read_all, (paths[i::_READ_THREADS] for i in range(_READ_THREADS))))

    def _note(self, path: str, error: Exception) -> None:
        self.unreadable[path] = error_reason(error)
        if isinstance(error, FileNotFoundError | NotADirectoryError):
            self.absent.add(path)
            if os.path.islink(path):  # noqa: PTH114
                self.unreadable[path] = f"it links to {os.path.realpath(path)}, which is not there"
        elif isinstance(error, SeveralSeriesError):  # any features of it are of both, mixed
            self.known.by_path.pop(path, None)
