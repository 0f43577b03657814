"""Making a cache from features that were extracted with another tool."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dhd.base.device import choose_device
from dhd.base.errors import DhdError, check_count, some
from dhd.cache.layout import ROWS, existing_header
from dhd.cache.reader import FeatureCache
from dhd.cache.steps import check_step_rate, end_slack, segment_steps
from dhd.cache.text import texts_of
from dhd.cache.writer import write_blocks, write_timelines
from dhd.encoders.base import MAX_FRAMES
from dhd.encoders.choice import DEFAULT_FRAMES
from dhd.encoders.encoder_set import EncoderSet
from dhd.encoders.identity import Identity
from dhd.encoders.names import canonical
from dhd.extract.imported import arrays
from dhd.extract.imported.arrays import Array
from dhd.extract.imported.naming import match_rows, matches_any_row, no_array_error, without_ending
from dhd.extract.settings import Settings
from dhd.manifest.read_write import read_manifest
from dhd.manifest.rows import Rows
from dhd.media.frame_folders import middles

_VALUES_PER_READ = 8 << 20

Block = tuple[NDArray[np.int64], NDArray[np.floating]]
_Stream = tuple[int, int, Iterator[Block]]
"""The checked frames and dim of the features, and an iterator that reads them."""


@dataclass(frozen=True)
class _Named:
    """The name of each row's array, and how to open one."""

    opened: Callable[[str], AbstractContextManager[Array]]
    names: list[str]
    by_id: bool = False

    def read_take(self, row: int) -> Iterator[NDArray[np.floating]]:
        """The row's whole array, in blocks of (steps, dim)."""
        with self.opened(self.names[row]) as array:
            length, dim = _length_and_dim(self.names[row], tuple(array.shape))
            step = max(1, _VALUES_PER_READ // dim)
            for first in range(0, length, step):
                yield _read_frames(array, length, np.arange(first, min(first + step, length)))


def import_features(
    manifest: Path,
    features: Path | None,
    output: Path,
    settings: Settings,
    *,
    frames: int | None = None,
    key: str | None = None,
) -> FeatureCache:
    """`features` is one array in row order, named arrays, a folder, or None for the rows' paths.

    With `settings.fps`, each array covers a whole take, which a timeline keeps and a cache of clips
    cuts by the rows' times.
    """
    check_count("frames", frames, MAX_FRAMES)
    header, add = existing_header(output), settings.add
    joined = header if add and header and (output / ROWS).exists() else None
    fps, is_timeline = settings.fps, bool(settings.timeline)
    if joined:  # what is not given is as in the cache
        frames, fps = frames or joined.identity.frames, fps or joined.fps
        is_timeline |= joined.fps is not None
    if is_timeline and fps is None:
        raise DhdError("--timeline needs --fps, the features a second in each array. Add it.")
    if is_timeline and fps:
        check_step_rate(fps)
    device = choose_device(settings.device)
    rows = read_manifest(manifest)
    if fps is None and rows.may_be_cut_already:
        rows = rows.without_times()
    with ExitStack() as stack:
        found = _find(rows, features, key, stack, whole_takes=fps is not None)
        if isinstance(found, _Named):
            frames, dim, blocks = _from_named(rows, found, frames, fps)
        else:
            frames, dim, blocks = _from_one_array(rows, features, found, frames)
        encoders = EncoderSet(
            _named_as_in(header.identity, settings) if header else settings,
            joined.identity if joined else None,
            has_image_encoder=settings.encoder is not None,
        )
        identity = encoders.imported_identity(frames=frames, dim=dim, is_timeline=is_timeline)
        text = encoders.embed_texts(texts_of(rows, with_pairs=identity.aligned), device)
        if fps and is_timeline:
            return write_timelines(output, identity, fps, rows, found.read_take, text, add=add)
        return write_blocks(output, identity, rows, blocks, text, add=add)


def _named_as_in(stored: Identity, settings: Settings) -> Settings:
    """The stored name of the same weights may also say how they are run."""
    if not isinstance(given := settings.encoder, str):
        return settings
    name = canonical(given, stored.encoder, stored.weights)
    text_name = name if settings.text_encoder == given else settings.text_encoder
    return replace(settings, encoder=name, text_encoder=text_name)


def _find(
    rows: Rows, path: Path | None, key: str | None, stack: ExitStack, *, whole_takes: bool
) -> _Named | Array:
    """Each row's array, or the one array that holds them all."""
    if path is None:
        return _Named(lambda name: _open_array(Path(name), key), rows.path)
    if path.is_dir():
        files = arrays.files_by_name(path)
        if not matches_any_row(rows, files):
            full_names, key = without_ending(rows, path, files, key)
            files = {name: files[full] for name, full in full_names.items()} or files
        names, by_id = match_rows(rows, files, whole_takes=whole_takes)
        return _Named(lambda name: _open_array(files[name], key), names, by_id)
    stored = stack.enter_context(arrays.open_arrays(path))
    entries = _named_entries(rows, path, list(stored), key)
    if not (entries or (key or "").strip("/") in stored or arrays.is_one_array(stored)):
        entries, unused_key = without_ending(rows, path, stored, key)
        entries = {} if unused_key else entries
    if entries:
        names, by_id = match_rows(rows, entries, whole_takes=whole_takes)
        return _Named(lambda name: nullcontext(stored[entries[name]]), names, by_id)
    if key is None and len(stored) > 20:
        raise no_array_error(rows, 0, stored)
    array = arrays.only_array(path, stored, key)
    if not whole_takes:
        return array
    if len(set(rows.path)) > 1:
        raise DhdError(f"With --fps each take needs its own array, but {path} is only one.")
    return _Named(lambda _: nullcontext(array), [str(path)] * len(rows))


def _named_entries(rows: Rows, path: Path, stored: list[str], key: str | None) -> dict[str, str]:
    """The arrays by the name of their clip or take. Empty if they are not named after rows."""
    if key is None and matches_any_row(rows, set(stored)):
        return {name: name for name in stored}
    # A group for each clip, as in "clip7/rgb".
    members = list(dict.fromkeys(name.rpartition("/")[2] for name in stored if "/" in name))
    if key is None and len(members) == 1:
        key = members[0]
    ending = f"/{(key or '').strip('/')}"
    entries = {name.removesuffix(ending): name for name in stored if name.endswith(ending)}
    if matches_any_row(rows, entries):
        return entries
    if matches_any_row(rows, {name.rpartition("/")[0] for name in stored}):
        raise DhdError(
            f"{path} has a group for each clip. Choose an array with --key among: {some(members)}."
        )
    return {}


def _from_one_array(rows: Rows, path: Path | None, array: Array, frames: int | None) -> _Stream:
    shape = tuple(array.shape)
    if len(shape) not in (2, 3) or shape[0] != len(rows) or 0 in shape:
        raise DhdError(
            f"{path} has shape {shape}, but {rows.source} needs ({len(rows)}, frames, dim) or "
            f"({len(rows)}, dim), in its rows' order. For the frames of one take, pass --fps."
        )
    length, dim = shape[1] if len(shape) == 3 else 1, shape[-1]
    chosen = middles(length, frames or length)
    step = max(1, _VALUES_PER_READ // (max(length, len(chosen)) * dim))

    def blocks() -> Iterator[Block]:
        for first in range(0, len(rows), step):
            block = arrays.read(array, slice(first, first + step)).reshape(-1, length, dim)
            yield np.arange(first, first + len(block)), block[:, chosen]

    return len(chosen), dim, blocks()


def _from_named(rows: Rows, found: _Named, frames: int | None, fps: float | None) -> _Stream:
    timed = np.flatnonzero((rows.start > 0) | (rows.end > 0))
    if len(timed) and fps is None and not found.by_id:
        raise DhdError(
            f"{rows.source}, row {rows.lines[timed[0]]} is a part of a take. Pass --fps, the "
            "features per second of a whole take; or name each clip's array after an id column."
        )
    rows_by_name: dict[str, list[int]] = {}
    for row, name in enumerate(found.names):
        rows_by_name.setdefault(name, []).append(row)

    lengths, dims = {}, {}
    for name, numbers in rows_by_name.items():
        with found.opened(name) as array:
            lengths[name], dim = _length_and_dim(name, tuple(array.shape))
        dims[dim] = name
        if len(dims) > 1:
            sizes = " and ".join(f"{size} in {where!r}" for size, where in dims.items())
            raise DhdError(f"Features per frame differ: {sizes}. Arrays must be (frames, dim).")
        if fps is not None:
            _check_segments(rows, numbers, name, lengths[name] / fps, fps)
    uniform = fps is None and len(set(lengths.values())) == 1
    count = frames or (lengths[found.names[0]] if uniform else DEFAULT_FRAMES)

    def blocks() -> Iterator[Block]:
        for name, length in lengths.items():
            with found.opened(name) as array:
                for row in rows_by_name[name]:
                    if fps is None:
                        chosen = np.array(middles(length, count))
                    else:
                        chosen = segment_steps(rows.start[row], rows.end[row], length, fps, count)
                    yield np.array([row]), _read_frames(array, length, chosen)[None]

    return count, dim, blocks()


@contextmanager
def _open_array(path: Path, key: str | None) -> Iterator[Array]:
    with arrays.open_arrays(path) as stored:
        yield arrays.only_array(path, stored, key)


def _length_and_dim(name: str, shape: tuple[int, ...]) -> tuple[int, int]:
    """Axes of size 1 are left over from batching or pooling, and mean nothing."""
    sizes = [size for size in shape if size != 1]
    if not 1 <= len(sizes) <= 2 or 0 in sizes:
        raise DhdError(f"The array {name!r} has shape {shape}. It must be (frames, dim) or (dim,).")
    return (sizes[0], sizes[1]) if len(sizes) == 2 else (1, sizes[0])


def _read_frames(array: Array, length: int, chosen: NDArray[np.int64]) -> NDArray[np.floating]:
    """Read only the stretch that holds the chosen frames: a whole take can be gigabytes."""
    first, end = int(chosen[0]), int(chosen[-1]) + 1
    index = (*[0] * tuple(array.shape).index(length), slice(first, end)) if length > 1 else ()
    return arrays.read(array, index).reshape(end - first, -1)[chosen - first]


def _check_segments(rows: Rows, numbers: list[int], name: str, seconds: float, fps: float) -> None:
    for row in numbers:
        if rows.start[row] >= seconds + 1 / fps or rows.end[row] > seconds + end_slack(fps):
            raise DhdError(
                f"{rows.source}, row {rows.lines[row]}: the segment lies outside {name!r}, which "
                f"covers {seconds:.2f} s at {fps:g} features a second. Check the times and --fps."
            )
