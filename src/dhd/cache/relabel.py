"""Finding the stored features of another manifest's clips."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.cache.fingerprint_cache import KnownSources
from dhd.cache.layout import Header
from dhd.cache.shards import Catalogue
from dhd.cache.stored_rows import KeyedRows, source_folder
from dhd.cache.timeline import check_segments
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import clip_keys, fingerprint, look_at, microseconds, redone_keys


def match_rows(
    path: Path, header: Header, stored: KeyedRows, catalogue: Catalogue, rows: Rows
) -> KeyedRows:
    """`rows` with the keys of their stored clips or, in a timeline, of their videos."""
    rows, folder = _timed_like(path, header, stored.rows, rows), source_folder(rows)
    if header.fps is None:
        keys = _match_keys(path, header, stored, rows, lambda keys: catalogue.locate(keys) >= 0)
        return KeyedRows(_with_moves(path, rows, keys, stored), keys, folder)
    assert stored.seconds is not None
    videos = replace(stored, rows=stored.rows.without_times())
    keys = _match_keys(
        path, header, videos, rows.without_times(), lambda k: np.isin(k, stored.keys)
    )
    order = np.argsort(stored.keys)
    seconds = stored.seconds[order[np.searchsorted(stored.keys, keys, sorter=order)]]
    check_segments(rows, seconds, header.fps)
    return KeyedRows(_with_moves(path, rows, keys, stored), keys, folder, seconds)


def _with_moves(path: Path, rows: Rows, keys: NDArray[np.uint64], stored: KeyedRows) -> Rows:
    """`rows` with the cache's path for each file that has moved since the manifest was written."""
    paths = dict(zip(stored.keys.tolist(), stored.rows.path, strict=True))
    found = zip(rows.path, map(paths.get, keys.tolist()), strict=True)
    others = {old: new for old, new in found if new and new != old}
    exists = os.path.exists
    moves = {old: new for old, new in others.items() if exists(new) and not exists(old)}
    if not np.isin(keys, stored.keys).all():  # features outlive the cache's rows
        moves = moved_files(path) | moves
    return replace(rows, path=[moves.get(file, file) for file in rows.path])


def moved_files(path: Path) -> dict[str, str]:
    """The new path of each file that is gone, if the cache has read its content elsewhere."""
    copies = defaultdict(list)
    for file, source in KnownSources(path).by_path.items():
        copies[source.fingerprint].append(file)
    moves: dict[str, str] = {}
    for files in copies.values():
        if files[1:] and (here := list(filter(os.path.exists, files))):
            moves |= dict.fromkeys(set(files).difference(here), here[-1])
    return moves


def moved_with_media(path: Path, file: str) -> Path | None:
    """Where a file is that has moved together with the media which the cache has found again."""
    moves = {(Path(old).parent, Path(new).parent) for old, new in moved_files(path).items()}
    guesses = ((new / os.path.relpath(file, old)).resolve() for old, new in sorted(moves))
    return next((guess for guess in guesses if guess.is_file()), None)


def _timed_like(path: Path, header: Header, stored: Rows, rows: Rows) -> Rows:
    """`rows` without their inferred times, if the cache took such columns' files whole."""
    names = set(rows.inferred_times)
    if not (names and names <= stored.extra.keys() and np.isnan([stored.start, stored.end]).all()):
        return rows
    if rows.may_be_cut_already:
        return rows.without_times()
    if header.fps is None:  # a timeline can be cut anywhere
        raise DhdError(
            f"{path} was made without the times in {some(rows.inferred_times)}, so the rows of one "
            f"file would share its features. Extract or import {rows.source} again."
        )
    return rows


def _match_keys(
    path: Path,
    header: Header,
    stored: KeyedRows,
    rows: Rows,
    is_stored: Callable[[NDArray[np.uint64]], NDArray[np.bool_]],
) -> NDArray[np.uint64]:
    """A key for each of `rows`, found by path, by content, or by path relative to the manifest."""
    by_clip = dict(zip(clips_of(stored.rows), stored.keys.tolist(), strict=True))
    clips = clips_of(rows)
    keys = [by_clip.get(clip) for clip in clips]

    unmatched = [row for row, key in enumerate(keys) if key is None]
    if unmatched and not header.imported:
        by_content = _keys_by_content(path, header.identity.sampled_frames, rows, unmatched)
        redone = redone_keys(by_content)
        by_content = np.where(is_stored(redone), redone, by_content)
        listed = is_stored(by_content) | np.isin(by_content, stored.keys)
        for row, key in zip(np.array(unmatched)[listed], by_content[listed].tolist(), strict=True):
            keys[row] = key

    folder = source_folder(rows)

    @cache
    def former_path(file: str) -> str:
        if not header.imported and os.path.lexists(file):
            return file  # it exists, and its content matched no stored clip
        return os.path.normpath(f"{stored.folder}/{os.path.relpath(file, folder)}")

    for row in unmatched:
        if keys[row] is None:
            keys[row] = by_clip.get((former_path(rows.path[row]), *clips[row][1:]))

    unknown = [row for row in unmatched if keys[row] is None]
    if unknown:
        first = unknown[0]
        others = f" and {len(unknown) - 1:,} more" if len(unknown) > 1 else ""
        cure = (
            "Import them with --add"
            if header.imported
            else f"Run `dhd extract {rows.source} -o {path} --add`"
        )
        raise DhdError(
            f"{rows.source} lists clips that were never extracted into {path}: "
            f"row {rows.lines[first]} ({rows.path[first]}){others}. {cure}, or take the rows out."
        )
    return np.array(keys, np.uint64)


def clips_of(rows: Rows) -> list[tuple[str, int, int]]:
    return list(zip(rows.path, *microseconds(rows.start, rows.end).T.tolist(), strict=True))


def _keys_by_content(
    path: Path, frames: int, rows: Rows, chosen: Sequence[int]
) -> NDArray[np.uint64]:
    known = KnownSources(path).by_path

    @cache
    def content(file: str) -> int:
        if file in known:
            return known[file].fingerprint
        try:
            return fingerprint(file, look_at(file, frames), frames)
        except (OSError, DhdError):
            return 0

    return clip_keys([content(rows.path[i]) for i in chosen], rows.start[chosen], rows.end[chosen])
