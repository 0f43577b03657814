"""Storing new rows. Rows that they replace are kept, and can be restored."""

import os
import shlex
from collections.abc import Iterator
from contextlib import nullcontext
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.base.files import replacing
from dhd.base.locks import file_lock
from dhd.base.progress import log
from dhd.cache.checksummed_hdf5 import DamagedFileError
from dhd.cache.layout import REPLACED, ROWS, read_header
from dhd.cache.merge import merged
from dhd.cache.relabel import clips_of, moved_files
from dhd.cache.stored_rows import KeyedRows, full_source, read_rows, write_rows
from dhd.cache.timeline import check_segments
from dhd.manifest.rows import Rows

_LOCK = ".rows.lock"


def store_rows(cache: Path, new: KeyedRows, fps: float | None, *, add: bool) -> int:
    """Make `new` the cache's rows or, with `add`, put them beside its own. Returns their number."""
    with file_lock(cache / _LOCK, wait=True) if add else nullcontext():
        old = _present_rows(cache, is_needed=add)
        if old is not None and add:
            new = merged(old, new, str(cache.resolve()), moved_files(cache))
            if fps is not None and new.seconds is not None:  # a file may have become shorter
                check_segments(new.rows, new.seconds, fps, warn=False)
            _keep(cache, _lost(old, new, by_path=False) & _is_annotated(old.rows))
        # What a user takes out of their own manifest is meant to go.
        elif old is not None and not _is_same_file(old.rows, new.rows):
            lost, advice = _lost(old, new, by_path=True), " --add puts new rows beside the old."
            # A timeline's labels are usually in other files, which need its videos.
            if fps is not None or (lost & _is_annotated(old.rows)).any():
                _keep(cache, lost, advice)
            elif lost.any():
                log.warning("This replaces %s rows of %s.%s", f"{lost.sum():,}", cache, advice)
        write_rows(cache, new)
    return len(new.rows)


def kept_rows(cache: Path) -> dict[int, str]:
    """The files of replaced rows within the cache, by their numbers, oldest first."""
    stems = [path.stem for path in (cache / REPLACED).glob("*.h5") if path.stem.isdecimal()]
    return {int(stem): f"{REPLACED}/{stem}.h5" for stem in sorted(stems, key=int)}


def restore(cache: Path, number: int | None) -> int:
    """Put replaced rows back, before the cache's others. Returns how many they are."""
    read_header(cache)
    kept = kept_rows(cache)
    if not kept:
        raise DhdError(f"{cache} keeps no replaced rows, so there is nothing to restore.")
    if (name := kept.get(max(kept) if number is None else number)) is None:
        raise DhdError(f"{cache} has no replaced rows {number}. Choose among: {some(list(kept))}.")
    with file_lock(cache / _LOCK, wait=True):
        restored, current = read_rows(cache, name), read_rows(cache)
        source = str(cache.resolve())
        # The first merge gives the restored rows their places, and the second their cells.
        both = merged(merged(restored, current, source), restored, source)
        _keep(cache, _lost(current, both, by_path=False))
        write_rows(cache, both)
        (cache / name).unlink()
    return len(restored.rows)


def _present_rows(cache: Path, *, is_needed: bool) -> KeyedRows | None:
    try:
        return read_rows(cache) if (cache / ROWS).exists() else None
    except DamagedFileError as error:
        if not is_needed:
            return None
        raise DhdError(
            f"{cache / ROWS} is damaged, so nothing can be added to it. Give the cache's first "
            "manifest without --add, and then add the others. Their features are still stored."
        ) from error


def _is_same_file(old: Rows, new: Rows) -> bool:
    return full_source(new) == old.source and os.path.lexists(old.source)


def _is_annotated(rows: Rows) -> NDArray[np.bool_]:
    """By row, whether it says more than a folder's listing would."""
    others = (cells for name, cells in rows.extra.items() if name != "folder")
    columns = (rows.condition, rows.object, rows.split, rows.id, *others)
    return np.array(list(map(any, zip(*columns, strict=True)))) | (rows.start > 0) | (rows.end > 0)


def _lost(old: KeyedRows, new: KeyedRows, *, by_path: bool) -> NDArray[np.bool_]:
    """By old row, whether its clip or a label of it is gone. A clip is its key or also its path."""
    labels: dict[tuple[object, ...], list[tuple[str, ...]]] = {}
    for names, own in _named_labels(new, by_path):
        for name in names:
            labels.setdefault(name, []).append(own)
    if new.seconds is not None:  # a video stays, whichever of its segments are listed
        for key in new.keys.tolist():
            labels.setdefault((key, 0, -1), [("", "", "")])

    def stays(names: list[tuple[object, ...]], own: tuple[str, ...]) -> bool:
        found = (other for name in names for other in labels.get(name, ()))
        return any(all(a in ("", b) for a, b in zip(own, other, strict=True)) for other in found)

    return np.array([not stays(*row) for row in _named_labels(old, by_path)])


def _named_labels(
    keyed: KeyedRows, by_path: bool
) -> Iterator[tuple[list[tuple[object, ...]], tuple[str, ...]]]:
    rows = keyed.rows
    labels = zip(rows.condition, rows.object, rows.split, strict=True)
    for key, clip, own in zip(keyed.keys.tolist(), clips_of(rows), labels, strict=True):
        yield [(key, *clip[1:]), *[clip] * by_path], own


def _keep(cache: Path, lost: NDArray[np.bool_], advice: str = "") -> None:
    """Keep a copy of the present rows, if any of them is about to be lost."""
    if not lost.any():
        return
    content, kept = (cache / ROWS).read_bytes(), kept_rows(cache)
    number = max(kept, default=0)
    if not kept or (cache / kept[number]).read_bytes() != content:  # else a rerun, or another rank
        number += 1
        with replacing(cache / REPLACED / f"{number}.h5") as partial:
            partial.write_bytes(content)
    log.warning(
        "This replaces %s rows of %s, or their labels or features. `dhd cache restore %s %d` "
        "brings them back.%s",
        *(f"{lost.sum():,}", cache, shlex.quote(str(cache)), number, advice),
    )
