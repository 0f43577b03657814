"""What can be a hit: the clips of a cache, or the windows of a timeline."""

from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.cache.reader import FeatureCache
from dhd.cache.steps import covered_steps
from dhd.media.fingerprints import clip_keys
from dhd.search.candidates import Ids, Scores
from dhd.search.filters import ClipTable, Selection
from dhd.search.inputs import row_batches, row_location, segments_of
from dhd.search.moments.boundaries import REACH
from dhd.search.moments.hits import FindSpan, pick_spans
from dhd.search.results import Place

_WINDOWS_AT_ONCE = 1 << 14


class Corpus:
    """A cache's distinct clips. An id is a row that names one."""

    unit = "clips"
    length = 1
    """In steps. A clip counts as one."""

    def __init__(self, clips: ClipTable) -> None:
        self.clips, self.cache = clips, clips.cache

    @property
    def everything(self) -> Ids:
        return self.clips.select().rows

    @property
    def keys(self) -> NDArray[np.uint64]:
        """The names by which an index knows `everything`."""
        return self.clips.keys

    def narrowed(self, chosen: Selection) -> Ids:
        """Like `everything`, with -1 for what is not chosen."""
        return chosen.rows

    def ids(self, chosen: Selection) -> Ids:
        return chosen.rows[chosen.rows >= 0]

    def around(self, other: "Corpus", ids: Ids) -> Ids:
        """Its ids at the places that `ids` of another corpus of the same cache point to."""
        return ids

    def storage_order(self, ids: Ids) -> NDArray[np.intp]:
        """The order in which `ids` are quickest to read."""
        return np.argsort(self.cache.features.first_positions[ids], kind="stable")

    def batches(self, ids: Ids, device: torch.device) -> Iterator[Tensor]:
        """float32 (B, T, D) features, as a head takes them."""
        return row_batches(self.cache, ids, device)

    def mean_over_steps(self, ids: Ids, score: Callable[[Ids], Scores]) -> Scores:
        """Each one's mean of what `score` gives its steps. Here it gets whole clips."""
        return score(ids)

    def places(self, ids: Ids) -> list[Place]:
        return [row_location(self.cache, row) for row in ids.tolist()]

    def room(self, chosen: Selection, count: int | None = None) -> float:
        """For how many hits, in what is chosen or in `count` ids of it."""
        return chosen.count if count is None else count

    def enough_for(self, top: int) -> int:
        """How many of the best candidates make `top` hits."""
        return top

    def hits(
        self, best: Ids, find_span: FindSpan, chosen: Selection, taken: Ids
    ) -> Iterator[tuple[int, Place]]:
        """Hits, each after its place in `best`. They keep off the (n, 2) `taken` spans of steps."""
        return ((rank, row_location(self.cache, row)) for rank, row in enumerate(best.tolist()))


class Windows(Corpus):
    """A timeline's wholly stored windows, one every `stride` steps. An id is one's first step."""

    unit = "windows"

    def __init__(self, clips: ClipTable, length: int, stride: int) -> None:
        super().__init__(clips)
        assert self.cache.timeline is not None
        self.timeline, self.length, self.stride = self.cache.timeline, length, max(1, stride)

    @cached_property
    def everything(self) -> Ids:
        return self.ids(self.clips.select())

    @property
    def keys(self) -> NDArray[np.uint64]:
        videos, start, end = self._seconds(self.everything)
        return clip_keys(self.timeline.keys[videos], start, end)

    def narrowed(self, chosen: Selection) -> Ids:
        is_chosen = chosen.rows[self.timeline.video_at(self.everything)] >= 0
        return np.where(is_chosen, self.everything, -1)

    def ids(self, chosen: Selection) -> Ids:
        return self.timeline.windows(np.flatnonzero(chosen.rows >= 0), self.length, self.stride)

    def sizes(self, ids: Ids) -> Ids:
        """A short video is one short window."""
        return np.minimum(self.timeline.counts, self.length)[self.timeline.video_at(ids)]

    def around(self, other: Corpus, ids: Ids) -> Ids:
        if other is self:
            return ids
        assert isinstance(other, Windows)
        ids, margin = np.sort(ids), max(self.length - other.length, 0)
        margin += (other.stride + 1) // 2 + self.stride // 2
        return self.within(self.timeline.steps_around(ids, ids + other.length, margin))

    def within(self, steps: Ids) -> Ids:
        """Its windows that consist of these sorted steps."""
        sizes, videos = self.sizes(steps), self.timeline.video_at(steps)
        ends, after = (
            np.arange(len(steps)) + sizes,
            self.timeline.starts[videos + 1] - steps - sizes,
        )
        is_whole = (ends <= len(steps)) & (steps.take(ends - 1, mode="clip") == steps + sizes - 1)
        is_placed = ((steps - self.timeline.starts[videos]) % self.stride == 0) | (after == 0)
        return steps[is_whole & is_placed & (after >= 0)]

    def storage_order(self, ids: Ids) -> NDArray[np.intp]:
        return np.argsort(self.timeline.positions[ids], kind="stable")

    def as_rows(self, ids: Ids) -> Iterator[tuple[Ids, FeatureCache]]:
        """Some of the windows at a time, with a view of the cache that has them as its rows."""
        for first in range(0, len(ids), _WINDOWS_AT_ONCE):
            videos, start, end = self._seconds(part := ids[first : first + _WINDOWS_AT_ONCE])
            yield part, segments_of(self.cache, self.clips.select().rows[videos], start, end)

    def batches(self, ids: Ids, device: torch.device) -> Iterator[Tensor]:
        for part, view in self.as_rows(ids):
            yield from row_batches(view, np.arange(len(part)), device)

    def mean_over_steps(self, ids: Ids, score: Callable[[Ids], Scores]) -> Scores:
        """`ids` must be sorted."""
        sizes = self.sizes(ids)
        steps = covered_steps(ids, ids + sizes)
        totals = np.append(0, np.cumsum(score(steps), dtype=np.float64))
        places = np.searchsorted(steps, ids)
        return ((totals[places + sizes] - totals[places]) / sizes).astype(np.float32)

    def places(self, ids: Ids) -> list[Place]:
        videos, paths = self.timeline.video_at(ids), self.cache.rows.path
        columns = (self.clips.select().rows[videos], videos, ids, ids + self.sizes(ids))
        return [
            Place(paths[row], *self.timeline.times(video, first, last), row)
            for row, video, first, last in np.stack(columns, 1).tolist()
        ]

    def room(self, chosen: Selection, count: int | None = None) -> float:
        steps = (
            self.timeline.counts[chosen.rows >= 0].sum() if count is None else count * self.stride
        )
        return float(steps) / (1.5 * self.length)

    def enough_for(self, top: int) -> int:
        """Each hit rules out its neighbours."""
        return top * ((REACH + 2) * self.length // self.stride + 1)

    def hits(
        self, best: Ids, find_span: FindSpan, chosen: Selection, taken: Ids
    ) -> Iterator[tuple[int, Place]]:
        windows = zip(best.tolist(), (best + self.sizes(best)).tolist(), strict=True)
        for rank, start, end in pick_spans(self.timeline, windows, find_span, taken):
            row = int(chosen.rows[video := int(self.timeline.video_at(start))])
            yield (
                rank,
                Place(self.cache.rows.path[row], *self.timeline.times(video, start, end), row),
            )

    def _seconds(self, ids: Ids) -> tuple[Ids, NDArray[np.float64], NDArray[np.float64]]:
        """Each window's video, and its start and end in it."""
        videos = self.timeline.video_at(ids)
        first = ids - self.timeline.starts[videos]
        return videos, first / self.timeline.fps, (first + self.sizes(ids)) / self.timeline.fps


def too_few_steps(cache: FeatureCache) -> DhdError:
    return DhdError(f"{cache.path} holds too few steps yet. Finish `dhd extract` first.")
