"""A cache's own index. It holds only short codes: the cache's features give the exact scores."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import embedding_bag

from dhd.base.errors import DhdError
from dhd.base.locks import file_lock
from dhd.base.progress import progress
from dhd.base.relocatable_path import remember_place
from dhd.cache.layout import INDEXES
from dhd.cache.steps import concatenated_ranges
from dhd.search.candidates import Ids
from dhd.search.centred import CentredVectors
from dhd.search.corpus import Corpus, Windows
from dhd.search.filters import ClipTable, Selection
from dhd.search.index import base
from dhd.search.index.lookup import VectorColumn, has_faiss
from dhd.search.index.store import DESCRIPTION, IndexWriter, StoredIndex

if TYPE_CHECKING:
    from dhd.search.index.faiss_index import VectorIndex

_BLOCK_SECONDS = 8
_STEPS_AT_ONCE = 1 << 14
_CODES_BETWEEN_SAVES = 1 << 18
_SAMPLE_SIZE = 8192
_LARGE = 200_000


class _Blocks(Windows):
    """Half-overlapping windows of 8 s, whose mean is nearer to a moment's than any step is."""

    @property
    def keys(self) -> NDArray[np.uint64]:
        """Those of their first steps."""
        videos = self.timeline.video_at(self.everything)
        offsets = self.everything - self.timeline.starts[videos]
        return self.timeline.keys[videos] + offsets.astype(np.uint64)


class CacheIndex(base.Index):
    """A code for each clip's centred vector or, in a timeline, for the mean of each block's."""

    columns, quantizer = ("features",), "pq"

    def __init__(self, clips: ClipTable, vectors: CentredVectors) -> None:
        path = clips.cache.path
        super().__init__(path, path.absolute(), "centred features", torch.device("cpu"))
        self._vectors, self._folder = vectors, self.home / INDEXES / "features"
        self._corpus = Corpus(clips)
        if (timeline := clips.cache.timeline) is not None:
            length = timeline.steps_in(_BLOCK_SECONDS)
            self._corpus = _Blocks(clips, length, length // 2)

    def indexed(self, corpus: Corpus) -> Corpus:
        return self._corpus

    def serves(self, corpus: Corpus, chosen: Selection) -> bool:
        """A block's mean hides a moment that is much shorter than the block."""
        return 4 * corpus.length >= self._corpus.length

    def _is_large(self, corpus: Corpus) -> bool:
        return len(self._vectors) >= _LARGE

    def _find(self, corpus: Corpus) -> Path | None:
        return self._folder if (self._folder / DESCRIPTION).exists() else None

    def _lock(self) -> AbstractContextManager[object]:
        return file_lock(self._folder.with_name(".lock"), wait=True)

    def _is_outgrown(self, stored: StoredIndex, count: int) -> bool:
        """Codes cannot be made again from codes. A flat index was trained for none."""
        return count > max(
            base.MAX_GROWTH * stored.trained_size("features"), base.MIN_QUANTIZED - 1
        )

    def _writer(
        self, corpus: Corpus, folder: Path | None, stored: StoredIndex | None, grows: bool
    ) -> IndexWriter:
        place = remember_place(self.home, self._folder)
        return IndexWriter(self._folder, stored, self._digest, place)

    def _add(self, writer: IndexWriter, corpus: Corpus, ids: Ids, keys: NDArray[np.uint64]) -> None:
        if not len(ids):
            return
        if not has_faiss():
            raise DhdError("A cache's index needs FAISS. Reinstall it, or search without an index.")
        if writer.stored is None:
            codes, trained_size = self._empty_codes(ids)
        else:
            stored_codes = VectorColumn(writer.stored, "features", self._device).faiss
            assert stored_codes is not None
            codes, trained_size = stored_codes, writer.stored.trained_size("features")
        with progress("Indexing", len(ids)) as advance:
            for first in range(0, len(ids), _CODES_BETWEEN_SAVES):
                part = slice(first, first + _CODES_BETWEEN_SAVES)
                for means in self._means(ids[part]):
                    codes.add(means)
                    advance(len(means))
                writer.save({"keys": keys[part]}, codes.arrays("features", trained_size))

    def _empty_codes(self, ids: Ids) -> "tuple[VectorIndex, int]":
        from dhd.search.index.faiss_index import VectorIndex

        if len(ids) < base.MIN_QUANTIZED:
            return VectorIndex.flat(self._corpus.cache.identity.dim), 0
        sample = np.random.default_rng(0).choice(ids, min(len(ids), _SAMPLE_SIZE), replace=False)
        return VectorIndex.scanned(torch.cat(list(self._means(np.sort(sample))))), len(ids)

    def _means(self, ids: Ids) -> Iterator[Tensor]:
        at_once = max(1, _STEPS_AT_ONCE // self._corpus.length)
        for part in np.split(ids, range(at_once, len(ids), at_once)):
            if not isinstance(self._corpus, Windows):
                yield torch.cat(list(self._vectors.read(part)))
                continue
            sizes = self._corpus.sizes(part)
            steps, places = np.unique(concatenated_ranges(part, sizes), return_inverse=True)
            vectors = torch.cat(list(self._vectors.read(steps)))
            offsets = torch.from_numpy(np.cumsum(sizes) - sizes)
            yield embedding_bag(torch.from_numpy(places), vectors, offsets, mode="mean")
