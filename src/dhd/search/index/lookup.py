"""Asking an opened index where to look: a FAISS shortlist, and then its stored vectors."""

import math
from collections.abc import Iterator
from functools import cache, cached_property
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from dhd.base.progress import log
from dhd.metrics.world import check_scores
from dhd.search.candidates import Candidates, Ids
from dhd.search.corpus import Corpus
from dhd.search.index.store import StoredIndex

if TYPE_CHECKING:
    from dhd.search.index.faiss_index import GpuIndex, VectorIndex

SHORTLIST = 128
"""How many clips of a shortlist, beyond those asked for, a head scores."""
_BLOCK = 2048


class _Tuning(NamedTuple):
    extra: int
    """How many vectors to shortlist beyond those that a search needs."""
    probe_fraction: float
    """The fraction of the inverted lists to probe."""
    most_share: float
    """A shortlist of this share of the chosen clips is no quicker than a scan."""


_TUNING = {
    "words": _Tuning(600, 0.5, 0.5),
    "likeness": _Tuning(180, 0.1, 0.5),
    "features": _Tuning(0, 1, 0.25),
}


@cache
def has_faiss() -> bool:
    try:
        import_module("dhd.search.index.faiss_index")
    # faiss-gpu raises a RuntimeError without CUDA's wheels.
    except (ImportError, RuntimeError) as error:
        log.warning("FAISS cannot be loaded (%s), so vectors are scanned. Reinstall it.", error)
        return False
    return True


class VectorColumn:
    """One kind of vector in an index. An entry is a clip's position there."""

    def __init__(self, stored: StoredIndex, name: str, device: torch.device) -> None:
        self._stored, self._name, self._device = stored, name, device

    def blocks(self, entries: Ids, *, once: bool = False) -> Iterator[Tensor]:
        """The stored vectors of sorted entries. Those that are read `once` leave memory again."""
        for first in range(0, len(entries), _BLOCK):
            part = entries[first : first + _BLOCK]
            yield torch.from_numpy(self._stored.take(self._name, part)).float()
            if once:
                self._stored.release()

    @cached_property
    def gpu(self) -> "GpuIndex":
        from dhd.search.index.faiss_index import GpuIndex

        return GpuIndex(self.blocks(np.arange(len(self._stored)), once=True), self._device)

    @cached_property
    def faiss(self) -> "VectorIndex | None":
        """After an interrupted build it lacks the last entries, or is missing."""
        from dhd.search.index.faiss_index import VectorIndex

        stored, content, maps = self._stored, f"{self._name}_faiss", f"{self._name}_maps"
        if not stored.has(content):
            return None
        return VectorIndex.from_arrays(
            stored.shared(content), stored.shared(maps) if stored.has(maps) else None
        )


class Lookup(NamedTuple):
    """An index, narrowed to the clips that a filter keeps."""

    stored: StoredIndex
    corpus: Corpus
    columns: dict[str, VectorColumn]
    ids: Ids
    """By entry, its id in the corpus, or -1 if it is not chosen."""
    chosen: int
    """How many entries are."""
    unindexed: Ids
    """The chosen ids that the index lacks."""

    def is_short(self, count: int) -> bool:
        """Whether a head may as well score every chosen clip, to find the best `count`."""
        return self.chosen + len(self.unindexed) <= count + SHORTLIST

    def shortlist(self, name: str, query: Tensor, count: int) -> Ids | None:
        """About `count` chosen entries with large products with the query, and the column's extra.

        None where a scan is as quick, or is the only sure way.
        """
        tuning, column, total = _TUNING[name], self.columns[name], len(self.ids)
        wanted, oversampling = count + tuning.extra, total / max(1, self.chosen)
        asked = math.ceil(wanted * oversampling)
        if asked >= tuning.most_share * self.chosen or not has_faiss():
            return None
        if (found := column.gpu.search(query[None], asked)) is not None:
            entries, covered = np.sort(found[0]), total
        elif (faiss := column.faiss) is not None:
            probe_fraction = max(tuning.probe_fraction * oversampling, 8 * asked / total)
            entries, covered = faiss.shortlist(query, asked, probe_fraction), len(faiss)
        else:
            return None
        entries = entries[self.ids[entries] >= 0]
        if 2 * len(entries) < wanted:  # the filter works against the query
            return None
        return np.concatenate([entries, covered + np.flatnonzero(self.ids[covered:] >= 0)])

    def nearest(self, name: str, query: Tensor, count: int) -> Candidates:
        """The ids whose stored vectors have the largest products with the query."""
        check_scores(query.abs())
        entries = self.shortlist(name, query := query.cpu(), 2 * count)
        entries = np.flatnonzero(self.ids >= 0) if entries is None else entries
        products = [block @ query for block in self.columns[name].blocks(entries)]
        best = Candidates(entries, torch.cat([torch.empty(0), *products]).numpy()).best(count)
        return Candidates(self.ids[best.ids], best.scores)
