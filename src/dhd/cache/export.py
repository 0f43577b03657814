"""Writing a cache's rows as a manifest, or its features as NumPy arrays."""

import os
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.base.files import replacing
from dhd.base.progress import log, progress
from dhd.cache.reader import FeatureCache
from dhd.manifest.read_write import check_output, save_rows

_VALUES_AT_ONCE = 16 << 20


def export(cache: FeatureCache, output: Path) -> None:
    """The suffix of `output` says what to write. Features that are missing become NaN."""
    suffix = output.suffix.lower()
    if suffix not in (".npy", ".npz"):
        check_output(output, also=" For features, end it in .npy or .npz.")
        save_rows(cache.rows, output)
        return
    if suffix == ".npy" and cache.timeline is not None:
        raise DhdError(
            f"{cache.path} is a timeline, with an array for each video. End the output in .npz."
        )
    if missing := int((~cache.complete).sum()):
        log.warning("%s rows lack features, which are written as NaN.", f"{missing:,}")
    if cache.grid_size:
        log.info("The grid is not exported. In Python it is FeatureCache(...).grid.")
    with replacing(output) as partial:
        if suffix == ".npy":
            with partial.open("wb") as file:
                _write_clips(file, cache)
            return
        with zipfile.ZipFile(partial, "w") as archive:
            if cache.timeline is None:
                with archive.open("features.npy", "w", force_zip64=True) as member:
                    _write_clips(member, cache)
            else:
                _write_videos(archive, cache)


def _write_clips(file: IO[bytes], cache: FeatureCache) -> None:
    with progress("Writing clips", len(cache)) as advance:
        _write_array(file, cache.features.shape, cache.present, cache.features.__getitem__, advance)


def _write_videos(archive: zipfile.ZipFile, cache: FeatureCache) -> None:
    """Named by their paths below the folder that holds them all, as an import expects."""
    timeline, videos = cache.timeline, dict(zip(cache.rows.path, cache.videos, strict=True))
    assert timeline is not None
    root = os.path.commonpath([Path(path).parent for path in videos])
    with progress("Writing steps", int(timeline.counts[list(videos.values())].sum())) as advance:
        for path, video in videos.items():
            steps = np.arange(*timeline.starts[video : video + 2])
            name = os.fsencode(Path(path).relative_to(root).as_posix()).decode(errors="replace")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shape, present = (len(steps), cache.identity.dim), timeline.positions[steps] >= 0
                _write_array(member, shape, present, cache.read_steps, advance, int(steps[0]))


def _write_array(
    file: IO[bytes],
    shape: tuple[int, ...],
    present: NDArray[np.bool_],
    read: Callable[[NDArray[np.int64]], NDArray[np.float16]],
    advance: Callable[[int], None],
    origin: int = 0,
) -> None:
    """Write a .npy file a block at a time. Its row `i` is `read` as number `origin + i`."""
    np.lib.format.write_array_header_1_0(
        file, {"descr": "<f2", "fortran_order": False, "shape": shape}
    )
    size = max(1, _VALUES_AT_ONCE // int(np.prod(shape[1:])))
    for first in range(0, shape[0], size):
        stored = present[first : first + size]
        block = np.full((len(stored), *shape[1:]), np.nan, "<f2")
        block[stored] = read(origin + first + np.flatnonzero(stored))
        file.write(block.data)
        advance(len(block))
