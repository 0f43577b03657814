"""Dropping the stored features that no row uses."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.base.locks import folder_lock
from dhd.base.progress import progress
from dhd.cache import checksummed_hdf5
from dhd.cache.layout import INDEX, ROWS, SHARDS, read_header, remove_abandoned_files
from dhd.cache.replace_rows import kept_rows
from dhd.cache.shards import Catalogue, write_shard
from dhd.cache.stored_rows import KeyedRows, read_rows
from dhd.cache.timeline import Timeline


@dataclass(frozen=True)
class Compaction:
    """The result of `compact`. It counts clips or, in a timeline, steps."""

    dropped: int
    freed_bytes: int
    kept_for_replaced_rows: int


def compact(cache: Path, *, forget_replaced: bool) -> Compaction:
    """Each shard's successor is stored before it is deleted, so a kill loses nothing."""
    fps = read_header(cache).fps
    with folder_lock(cache, shared=False) as is_alone:
        if not is_alone:
            raise DhdError(f"Another process is writing to {cache}. Compact it afterwards.")
        catalogue = Catalogue(cache)
        kept = [] if forget_replaced else kept_rows(cache).values()
        own, *others = (used_keys(read_rows(cache, n), fps, catalogue) for n in (ROWS, *kept))
        is_own, is_used = (stored_at(catalogue, keys) for keys in ([own], [own, *others]))
        if not is_used.all():
            _refuse_damage(cache, catalogue)
        if forget_replaced:
            for name in kept_rows(cache).values():
                (cache / name).unlink()
        rewrite_shards(cache, catalogue, is_used)
        remove_abandoned_files(cache)
        after = Catalogue(cache)
        after.save_index()
    freed = catalogue.size - after.size
    return Compaction(int((~is_used).sum()), freed, int((is_used & ~is_own).sum()))


def used_keys(keyed: KeyedRows, fps: float | None, catalogue: Catalogue) -> NDArray[np.uint64]:
    return keyed.keys if fps is None else Timeline(keyed, fps, catalogue).step_keys()


def stored_at(catalogue: Catalogue, keys: list[NDArray[np.uint64]]) -> NDArray[np.bool_]:
    """By position, whether it is the copy that is read for one of the keys."""
    positions = catalogue.locate(np.concatenate(keys))
    is_used = np.zeros(catalogue.starts[-1], bool)
    is_used[positions[positions >= 0]] = True
    return is_used


def _refuse_damage(cache: Path, catalogue: Catalogue) -> None:
    """A second copy of a damaged clip must not be dropped."""
    with progress("Checking files", len(catalogue.shards)) as advance:
        for path in (cache / SHARDS / shard.name for shard in catalogue.shards):
            if not checksummed_hdf5.is_intact(path):
                raise DhdError(f"{path} is damaged. Run `dhd cache verify` before compacting.")
            advance(1)


def rewrite_shards(cache: Path, catalogue: Catalogue, is_used: NDArray[np.bool_]) -> None:
    written = set()
    with progress("Compacting", len(catalogue.shards)) as advance:
        for shard, first in zip(catalogue.shards, catalogue.starts[:-1], strict=True):
            path, used = cache / SHARDS / shard.name, is_used[first : first + len(shard.keys)]
            # After a kill, a shard of second copies may be the very successor of an earlier one.
            if not used.all() and path not in written:
                if used.any():
                    arrays = {name: a[used] for name, a in checksummed_hdf5.read(path).items()}
                    written.add(write_shard(cache, arrays.pop("key"), **arrays))
                (cache / INDEX).unlink(missing_ok=True)  # or it would report the shard as lost
                path.unlink()
            advance(1)
