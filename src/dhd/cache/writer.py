"""Making a cache from features that are already computed."""

import os
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import chain
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.base.locks import folder_lock
from dhd.base.progress import progress
from dhd.cache import layout
from dhd.cache.checksummed_hdf5 import list_files
from dhd.cache.layout import ROWS, SHARDS, TEXT, Header
from dhd.cache.reader import FeatureCache
from dhd.cache.replace_rows import kept_rows, store_rows
from dhd.cache.shards import Catalogue, ShardWriter, to_float16
from dhd.cache.stored_rows import KeyedRows, describe_row, source_folder
from dhd.cache.text import add_text, read_text
from dhd.cache.verify import discard_damaged_files, set_aside_damaged_files
from dhd.encoders.identity import TEXT_KINDS, Identity, TextEmbeddings
from dhd.manifest.rows import Rows
from dhd.media.fingerprints import hash64, microseconds

_Block = tuple[NDArray[np.uint64], NDArray[np.float16]]
"""Keys, and their (n, frames, dim) features."""


def write_blocks(
    cache: Path,
    identity: Identity,
    rows: Rows,
    blocks: Iterable[tuple[NDArray[np.int64], NDArray[np.floating]]],
    text: TextEmbeddings,
    *,
    add: bool = False,
) -> FeatureCache:
    """Store blocks of (row numbers, their features), which together must cover the rows."""
    keys = np.zeros(len(rows), np.uint64)
    times = microseconds(rows.start, rows.end)

    def keyed_blocks() -> Iterator[_Block]:
        with progress("Importing clips", len(rows)) as advance:
            for numbers, block in blocks:
                half = _finite_float16(block, rows, numbers)
                keys[numbers] = [
                    hash64([os.fsencode(rows.path[row]), times[row].tobytes(), clip.tobytes()])
                    for row, clip in zip(numbers.tolist(), half, strict=True)
                ]
                yield keys[numbers], half
                advance(len(numbers))

    keyed = KeyedRows(rows, keys, source_folder(rows))
    return _write(cache, Header(identity, imported=True), keyed, keyed_blocks(), text, add)


def write_timelines(
    cache: Path,
    identity: Identity,
    fps: float,
    rows: Rows,
    read: Callable[[int], Iterable[NDArray[np.floating]]],
    text: TextEmbeddings,
    *,
    add: bool = False,
) -> FeatureCache:
    """Store whole videos. `read(row)` gives that row's video in blocks of (steps, dim)."""
    keys, seconds = np.zeros(len(rows), np.uint64), np.zeros(len(rows))
    by_path: dict[str, list[int]] = {}
    for row, path in enumerate(rows.path):
        by_path.setdefault(path, []).append(row)

    def steps(row: int) -> Iterator[NDArray[np.float16]]:
        for block in read(row):
            yield _finite_float16(block[:, None], rows, np.full(len(block), row))

    def keyed_blocks() -> Iterator[_Block]:
        with progress("Importing videos", len(by_path)) as advance:
            for path, numbers in by_path.items():
                # Read twice, since the key covers all of a video and memory need not.
                content = (half.tobytes() for half in steps(numbers[0]))
                key, done = np.uint64(hash64(chain([os.fsencode(path)], content))), 0
                for half in steps(numbers[0]):
                    yield key + np.arange(done, done + len(half), dtype=np.uint64), half
                    done += len(half)
                keys[numbers], seconds[numbers] = key, done / fps
                advance(1)

    keyed = KeyedRows(rows, keys, source_folder(rows), seconds)
    return _write(cache, Header(identity, imported=True, fps=fps), keyed, keyed_blocks(), text, add)


def _write(
    cache: Path,
    header: Header,
    keyed: KeyedRows,
    blocks: Iterable[_Block],
    text: TextEmbeddings,
    add: bool,
) -> FeatureCache:
    """`keyed` is filled in while `blocks` are read."""
    stored = layout.existing_header(cache) or layout.create_header(cache, header)
    if not stored.imported:
        raise DhdError(f"{cache} was made by `dhd extract`. Choose another output.")
    with folder_lock(cache, shared=True):  # against `dhd cache compact`
        # Deleted at the end, by when a process that is still alive has renamed its own.
        leftovers = layout.partial_files(cache)
        _settle_header(cache, stored, header)
        set_aside_damaged_files(cache)
        catalogue, shards = Catalogue(cache), ShardWriter(cache, header.identity.grid)
        for keys, half in blocks:
            new = catalogue.locate(keys) < 0
            for key, features in zip(keys[new].tolist(), half[new], strict=True):
                shards.add(key, features)
                shards.save_if_due()
        shards.save()
        # Rows that stay, or are restored later, still need their words.
        text_files = list_files(cache / TEXT)
        earlier = read_text(cache) if (cache / ROWS).exists() else {}
        text_file = add_text(cache, {k: earlier.get(k, {}) | text.get(k, {}) for k in TEXT_KINDS})
        for path in {*text_files, *leftovers} - {text_file}:
            path.unlink(missing_ok=True)
        store_rows(cache, keyed, header.fps, add=add)
        discard_damaged_files(cache)
        Catalogue(cache).save_index()
    return FeatureCache(cache)


def _settle_header(cache: Path, stored: Header, header: Header) -> None:
    if not ((cache / ROWS).exists() or kept_rows(cache)):
        # An attempt that failed, perhaps with other settings.
        for path in list_files(cache / SHARDS):
            path.unlink()
    elif differences := stored.identity.differences(header.identity):
        raise DhdError(
            f"{cache} holds other features ({'; '.join(differences)}). Choose another output."
        )
    else:  # the probes agree, but their last digits differ between machines
        stored.check_rate(cache, header.fps)
        probes = {name: getattr(stored.identity, name) for name in ("probe", "text_probe")}
        header = replace(header, identity=replace(header.identity, **probes))
    if header != stored:
        layout.write_header(cache, header)


def _finite_float16(
    block: NDArray[np.floating], rows: Rows, numbers: NDArray[np.int64]
) -> NDArray[np.float16]:
    half, finite = to_float16(block)
    if not finite.all():
        raise DhdError(
            f"The features of {describe_row(rows, numbers[finite.argmin()])} hold NaN, "
            "infinity or a value beyond 65,504, the range of float16. Mend or rescale them."
        )
    return half
