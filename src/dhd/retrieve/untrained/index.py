"""A cache's own FAISS index. docs/search.md describes its format.

It holds only short codes: the cache's features give the exact scores. A timeline has a code for
each of its half-overlapping blocks of 8 s, whose mean is nearer to a moment's than any step is.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from dhd.base.errors import DhdError
from dhd.base.locks import file_lock
from dhd.base.progress import log, progress
from dhd.base.recent import Recent
from dhd.base.relocatable_path import remember_place
from dhd.cache.layout import INDEXES
from dhd.cache.steps import concatenated_ranges
from dhd.retrieve.index import vector_store
from dhd.retrieve.index.candidates import Coverage
from dhd.retrieve.index.clips import ClipTable, Selection
from dhd.retrieve.index.store import (
    DESCRIPTION,
    DamagedIndexError,
    StoredIndex,
    publish,
    write_arrays,
)
from dhd.retrieve.moments.hits import DEFAULT_SECONDS, typical_steps
from dhd.retrieve.results import IndexSummary
from dhd.retrieve.untrained.vectors import Vectors

if TYPE_CHECKING:
    from dhd.retrieve.index.faiss_index import VectorIndex

_RECIPE = "centred features"  # in the place of a run's weights
_STEPS_AT_ONCE = 1 << 14
_BLOCKS_BETWEEN_SAVES = 1 << 18


def index_folder(cache: Path) -> Path:
    return cache / INDEXES / "features"


class Blocks:
    """What the index has a code for: each clip, or each block of steps. An id is its first."""

    def __init__(self, clips: ClipTable, vectors: Vectors) -> None:
        self.clips, self._vectors = clips, vectors
        self._timeline = timeline = clips.cache.timeline
        self._selections: Recent[Selection] = Recent(8)
        self.size = 1 if timeline is None else typical_steps(timeline, DEFAULT_SECONDS)
        self.stride = max(1, self.size // 2)

    @cached_property
    def everything(self) -> Selection:
        if (timeline := self._timeline) is None:
            return self.clips.select()
        first, _ = timeline.windows(np.arange(len(timeline.keys)), self.size, self.stride)
        videos = timeline.video_at(first)
        keys = timeline.keys[videos] + (first - timeline.starts[videos]).astype(np.uint64)
        order = np.argsort(keys, kind="stable")
        return Selection.of(keys[order], first[order])

    def select(self, chosen: Selection) -> Selection:
        """The blocks of the chosen clips or videos."""
        if (timeline := self._timeline) is None:
            return chosen
        blocks = self.everything
        return self._selections.get(
            chosen, lambda: blocks.narrowed(chosen.rows[timeline.video_at(blocks.rows)] >= 0)
        )

    def means(self, ids: NDArray[np.int64]) -> Iterator[Tensor]:
        at_once = max(1, _STEPS_AT_ONCE // self.size)
        for part in np.split(ids, range(at_once, len(ids), at_once)):
            if (timeline := self._timeline) is None:
                yield torch.cat(list(self._vectors.read(part)))
                continue
            sizes = np.minimum(timeline.counts[timeline.video_at(part)], self.size)
            steps, places = np.unique(concatenated_ranges(part, sizes), return_inverse=True)
            vectors = torch.cat(list(self._vectors.read(steps)))
            offsets = torch.from_numpy(np.cumsum(sizes) - sizes)
            yield embedding_bag(torch.from_numpy(places), vectors, offsets, mode="mean")


class CacheIndex:
    """The stored index, opened for shortlists. Raises `DamagedIndexError`."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks = blocks
        self._stored = StoredIndex.open(index_folder(blocks.clips.cache.path))
        self._codes = _codes(self._stored)
        self._coverages: Recent[Coverage] = Recent(8)
        unit = "clips" if blocks.clips.cache.timeline is None else "stretches"
        self._coverage(blocks.clips.select()).warn_if_stale(unit)

    def shortlist(self, query: Tensor, count: int, chosen: Selection) -> NDArray[np.int64] | None:
        """Blocks that should include the best `count`. None where a scan is as quick, or surer."""
        coverage = self._coverage(chosen)
        asked = math.ceil(count * len(coverage.rows) / max(1, coverage.selected))
        if 4 * asked >= coverage.selected:
            return None
        ids = coverage.rows[self._codes.shortlist(query, asked, 1)]
        if 2 * (ids >= 0).sum() < count:  # the filter works against the query
            return None
        return np.append(ids[ids >= 0], coverage.unindexed)

    def _coverage(self, chosen: Selection) -> Coverage:
        return self._coverages.get(
            chosen, lambda: Coverage.of(self._stored, self._blocks.select(chosen))
        )


def update_index(blocks: Blocks, rebuild: bool) -> IndexSummary:
    """Add the blocks that the index lacks. It is saved now and then, so a rerun resumes."""
    if not vector_store.has_faiss():
        raise DhdError("A cache's index needs FAISS. Reinstall it, or search without an index.")
    cache, everything = blocks.clips.cache, blocks.everything
    if not everything.count:
        raise DhdError(f"{cache.path} holds too few steps yet. Finish `dhd extract` first.")
    folder = index_folder(cache.path)
    with file_lock(folder.with_name(".lock"), wait=True):
        index = None if rebuild else _open_for_update(folder, everything)
        keys = np.empty(0, np.uint64) if index is None else index.keys
        new = np.flatnonzero(~np.isin(everything.keys, keys))
        if len(new):
            codes = _empty_codes(blocks) if index is None else _codes(index)
            made_for = everything.count if index is None else index.trained_size("features")
            description = {"weights_digest": _RECIPE, "cache": remember_place(cache.path, folder)}
            with progress("Indexing", len(new)) as advance:
                for part in np.split(
                    new, range(_BLOCKS_BETWEEN_SAVES, len(new), _BLOCKS_BETWEEN_SAVES)
                ):
                    for means in blocks.means(everything.rows[part]):
                        codes.add(means)
                        advance(len(means))
                    keys = np.append(keys, everything.keys[part])
                    index = publish(folder, description | _written(folder, keys, codes, made_for))
    assert index is not None
    kind = "pq" if index.has("features_maps") else "flat"
    return IndexSummary(str(folder), everything.count, len(new), index.size_bytes(), kind)


def _open_for_update(folder: Path, everything: Selection) -> StoredIndex | None:
    if not (folder / DESCRIPTION).exists():
        return None
    try:
        index = StoredIndex.open(folder)
        index.verify()
        _codes(index)
    except DamagedIndexError as error:
        log.warning("%s is missing or damaged. Starting afresh.", error.path)
        return None
    # A flat index was made for none, and becomes a coded one at the size that needs it.
    limit = max(
        vector_store.MAX_GROWTH * index.trained_size("features"), vector_store.MIN_IVF_SIZE - 1
    )
    if everything.count > limit or 2 * np.isin(index.keys, everything.keys).sum() <= len(index):
        log.info("The cache has changed much since it was indexed. Starting afresh.")
        return None
    return index


def _empty_codes(blocks: Blocks) -> "VectorIndex":
    from dhd.retrieve.index.faiss_index import VectorIndex

    ids = blocks.everything.rows
    if len(ids) < vector_store.MIN_IVF_SIZE:
        return VectorIndex.flat(blocks.clips.cache.identity.dim)
    sample = np.random.default_rng(0).choice(ids, min(len(ids), 8192), replace=False)
    return VectorIndex.scanned(torch.cat(list(blocks.means(np.sort(sample)))))


def _codes(index: StoredIndex) -> "VectorIndex":
    from dhd.retrieve.index.faiss_index import VectorIndex

    if index.description["weights_digest"] == _RECIPE and index.has("features_faiss"):
        maps = index.shared("features_maps") if index.has("features_maps") else None
        codes = VectorIndex.from_arrays(index.shared("features_faiss"), maps)
        if len(codes) == len(index):
            return codes
    raise DamagedIndexError(index.folder / DESCRIPTION)


def _written(
    folder: Path, keys: NDArray[np.uint64], codes: "VectorIndex", made_for: int
) -> dict[str, Any]:
    arrays = codes.arrays("features", 0 if codes.maps is None else made_for)
    return {
        "segments": [write_arrays(folder, {"keys": keys})],
        "shared": write_arrays(folder, arrays),
    }
