"""Ranking a cache's clips, or a timeline's moments, by their cosine to one vector."""

from collections.abc import Hashable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.locks import file_version
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.cache.steps import concatenated_ranges
from dhd.cache.timeline import Timeline
from dhd.retrieve.index.candidates import Candidates
from dhd.retrieve.index.clips import ClipTable, Selection
from dhd.retrieve.index.store import DESCRIPTION, DamagedIndexError
from dhd.retrieve.index.vector_store import has_faiss
from dhd.retrieve.inputs import row_hits
from dhd.retrieve.moments.hits import (
    DEFAULT_SECONDS,
    Windows,
    pick_hits,
    typical_steps,
    windows_to_ask,
)
from dhd.retrieve.results import Hit
from dhd.retrieve.untrained.index import Blocks, CacheIndex, index_folder
from dhd.retrieve.untrained.vectors import Vectors

_SHORTLIST, _SHORTLIST_PER_HIT = 600, 40
_MIN_VECTORS_TO_SUGGEST_INDEX = 200_000


class CosineSearcher:
    """Searches one cache. Its index, if it has one, only says where to look."""

    def __init__(self, cache: FeatureCache) -> None:
        self.cache, self.clips = cache, ClipTable(cache)
        self.vectors = Vectors(self.clips)
        self.blocks = Blocks(self.clips, self.vectors)
        self._opened: tuple[Hashable, CacheIndex | None] | None = None

    @torch.inference_mode()
    def find(
        self, query: Tensor, chosen: Selection, top: int, exact: bool, length: float | None
    ) -> list[Hit]:
        timeline = self.cache.timeline
        typical = 1 if timeline is None else typical_steps(timeline, length or DEFAULT_SECONDS)
        # A block's mean hides a moment that is much shorter than the block.
        index = None if exact or 4 * typical < self.blocks.size else self._index()
        mismatch = max(typical / self.blocks.size, self.blocks.size / typical)
        count = round((_SHORTLIST + _SHORTLIST_PER_HIT * top) * mismatch)
        near = None if index is None else index.shortlist(query, count, chosen)
        if near is None:
            self.vectors.load_if_small()
        if timeline is None:
            rows = chosen.rows[chosen.rows >= 0] if near is None else near
            return row_hits(
                self.cache, *Candidates(rows, self.vectors.scores(rows, query)).best(top)
            )

        steps = self._steps_to_score(timeline, chosen, near, typical)
        scores = self.vectors.scores(steps, query)
        windows = _best_windows(timeline, steps, scores, typical, windows_to_ask(top, typical, 1))
        score_steps = partial(self.vectors.cosines, query=query)
        return pick_hits(self.cache, windows, score_steps, chosen.rows, typical, top)

    def _steps_to_score(
        self, timeline: Timeline, chosen: Selection, near: NDArray[np.int64] | None, typical: int
    ) -> NDArray[np.int64]:
        """The chosen videos' steps, or those of the windows about each near block."""
        if near is None:
            videos = np.flatnonzero(chosen.rows >= 0)
            steps = concatenated_ranges(timeline.starts[videos], timeline.counts[videos])
        else:
            videos, size = timeline.video_at(near), self.blocks.size
            margin = max(typical - size, 0) + (self.blocks.stride + 1) // 2
            first = np.maximum(near - margin, timeline.starts[videos])
            last = np.minimum(near + size + margin, timeline.starts[videos + 1])
            steps = np.sort(concatenated_ranges(first, last - first))
            steps = steps[np.diff(steps, prepend=-1) > 0]
        return steps[timeline.positions[steps] >= 0]

    def _index(self) -> CacheIndex | None:
        """Opened again when any process renews it. Warns once if it is missing or damaged."""
        version = file_version(index_folder(self.cache.path) / DESCRIPTION)
        if self._opened is None or self._opened[0] != version:
            index = None
            try:
                if version is not None and has_faiss():
                    index = CacheIndex(self.blocks)
                elif len(self.vectors) >= _MIN_VECTORS_TO_SUGGEST_INDEX:
                    count = f"{len(self.vectors):,}"
                    log.warning("Scanning %s vectors. `dhd index` makes search fast.", count)
            except DamagedIndexError as error:
                log.warning("%s Scanning everything instead.", error)
            self._opened = version, index
        return self._opened[1]


def _best_windows(
    timeline: Timeline,
    steps: NDArray[np.int64],
    scores: NDArray[np.float32],
    typical: int,
    count: int,
) -> Windows:
    """By their mean score, the best windows that lie wholly among the sorted `steps`."""
    videos = timeline.video_at(steps)
    sizes = np.minimum(timeline.counts, typical)[videos]
    ends = np.arange(len(steps)) + sizes
    is_whole = (ends <= len(steps)) & (steps + sizes <= timeline.starts[videos + 1])
    is_whole &= steps.take(ends - 1, mode="clip") == steps + sizes - 1
    places, totals = np.flatnonzero(is_whole), np.append(0, np.cumsum(scores, dtype=np.float64))
    means = ((totals[ends[places]] - totals[places]) / sizes[places]).astype(np.float32)
    places, means = Candidates(places, means).best(count)
    return Windows(steps[places], steps[places] + sizes[places], means)
