"""A run's index of a cache: what its head makes of each clip or window."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, suppress
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.device import denormals_flushed
from dhd.base.progress import progress
from dhd.base.recent import Recent
from dhd.base.relocatable_path import find_place, remember_place
from dhd.base.threads import map_batches
from dhd.cache.layout import INDEXES
from dhd.heads.base import Head
from dhd.heads.registry import BUILT_IN
from dhd.metrics.world import check_scores
from dhd.runs.folder import RunFolder
from dhd.search.candidates import Ids
from dhd.search.corpus import Corpus, Windows
from dhd.search.filters import Selection
from dhd.search.index import base, store
from dhd.search.index.lookup import VectorColumn, has_faiss
from dhd.search.index.store import (
    Columns,
    DamagedIndexError,
    IndexWriter,
    StoredIndex,
    read_description,
)
from dhd.search.index.word_lists import top_word_columns
from dhd.search.similarity import Similarity
from dhd.search.words.trained import TrainedWords

_FEW_WINDOWS = 2048
_SAMPLE_SIZE = 32_768
_LARGE = 10_000


class RunIndex(base.Index):
    """Each clip's top words, its `clip_vectors` and its similarity embedding."""

    columns, quantizer = ("likeness", "words"), "ivf"

    def __init__(self, trained: TrainedWords) -> None:
        self._trained, self._run = trained, trained.run
        self._similarities: Recent[Similarity] = Recent(2)
        super().__init__(self._run.path, self._run.home, self._run.weights_digest, self._run.device)

    def similarity(self, stored: StoredIndex | None) -> Similarity:
        """An index has its own, since the signs of eigenvectors differ between machines."""

        def make() -> Similarity:
            if stored is None or not self._trained.has_vectors:
                return Similarity.of(self._trained)
            mapping = torch.tensor(stored.shared("likeness_map"), device=self._device)
            return Similarity(self._trained, mapping)

        return self._similarities.get(stored, make)

    def indexed(self, corpus: Corpus) -> Corpus:
        return corpus

    def serves(self, corpus: Corpus, chosen: Selection) -> bool:
        """Scanning a few videos is quicker than listing the windows of all."""
        if not isinstance(corpus, Windows) or chosen.count == len(chosen.rows):
            return True
        steps = int(corpus.timeline.counts[chosen.rows >= 0].sum())
        return 2 * steps > _FEW_WINDOWS * corpus.length

    def _is_large(self, corpus: Corpus) -> bool:
        return len(corpus.everything) >= _LARGE

    def _find(self, corpus: Corpus) -> Path | None:
        """The index made for this cache's path or, after a move or a copy, for most of its clips.

        If there is none, raises for any damaged index, since that may be the one.
        """
        folders, damage = [path.parent for path in self._description_files()], None
        for folder in folders:
            with suppress(DamagedIndexError):
                if self._cache_of(folder) == corpus.cache.path.resolve():
                    return folder
        for folder in folders:
            try:
                if StoredIndex.open(folder).is_mostly_among(corpus.keys):
                    return folder
            except DamagedIndexError as error:
                damage = error
        if damage is not None:
            raise damage
        return None

    def _cache_of(self, folder: Path) -> Path | None:
        return find_place(read_description(folder)["cache"], self.home)

    def _lock(self) -> AbstractContextManager[object]:
        return RunFolder(self.home).locked()

    def _writer(
        self, corpus: Corpus, folder: Path | None, stored: StoredIndex | None, grows: bool
    ) -> IndexWriter:
        """The index of another cache that is still there stays as it is, and is copied."""
        cache = corpus.cache.path.resolve()
        if folder is None or (grows and self._cache_of(folder) not in (None, cache)):
            folder = self._free_folder(cache)
        place = remember_place(cache, self.home)
        return IndexWriter(folder, stored, self._digest, place)

    def _free_folder(self, cache: Path) -> Path:
        """Named after the cache's path, so that a build replaces the remains of an earlier one."""
        name = os.fsencode(cache)
        while True:
            name = hashlib.sha256(name).digest()
            folder = self.home / INDEXES / name.hex()[:12]
            try:
                read_description(folder)
            except DamagedIndexError:
                return folder

    def _add(self, writer: IndexWriter, corpus: Corpus, ids: Ids, keys: NDArray[np.uint64]) -> None:
        self._similarities = Recent(2)  # which would keep replaced files mapped
        similarity, order = self.similarity(writer.stored), corpus.storage_order(ids)
        shared: Columns = {}
        if writer.stored is None and similarity.mapping is not None:
            shared = {"likeness_map": similarity.mapping.cpu().numpy()}
        parts: list[Columns] = []
        keys, size, done = keys[order], 0, 0
        with progress("Indexing", len(ids)) as advance:
            for columns in self._encoded(similarity, corpus.batches(ids[order], self._device)):
                count = len(columns["likeness"])
                parts.append({"keys": keys[done : done + count]} | columns)
                size, done = size + store.size_of(parts[-1]), done + count
                advance(count)
                if size >= store.SEGMENT_BYTES or done == len(ids):
                    writer.save(store.concatenated(parts), shared)
                    parts, shared, size = [], {}, 0
        assert writer.stored is not None
        names = filter(writer.stored.has, self.columns) if has_faiss() else ()
        if arrays := [item for name in names for item in self._faiss(writer.stored, name).items()]:
            writer.save(None, dict(arrays))

    def _encoded(self, similarity: Similarity, batches: Iterator[Tensor]) -> Iterator[Columns]:
        # A user's head may not be thread-safe, and may override only half of what ours share.
        is_ours = self._run.head_name in BUILT_IN
        encode = partial(_encode, similarity, type(self._run.head) if is_ours else Head)
        if is_ours and self._device.type == "cpu":
            return map_batches(encode, batches, torch.get_num_threads())
        return map(encode, batches)

    def _faiss(self, stored: StoredIndex, name: str) -> Columns:
        """The arrays of a FAISS index of a whole column, or none if the stored one is complete."""
        from dhd.search.index.faiss_index import VectorIndex

        column = VectorColumn(stored, name, self._device)
        total, faiss, trained_size = len(stored), column.faiss, stored.trained_size(name)
        if faiss is not None and len(faiss) == total:
            return {}
        if total < base.MIN_QUANTIZED:
            faiss = faiss or VectorIndex.flat(stored.column(name)[0].shape[1])
        elif faiss is None or total > base.MAX_GROWTH * trained_size:
            rng = np.random.default_rng(0)
            chosen = np.sort(rng.choice(total, min(total, _SAMPLE_SIZE), replace=False))
            order = rng.permutation(len(chosen))
            queries = sample = torch.cat(list(column.blocks(chosen, once=True)))[order]
            if name == "words":
                sides = self._trained.vocab.word_vectors()
                queries = torch.cat([side / len(side) ** 0.5 for side in sides]).cpu()
            faiss, trained_size = VectorIndex.trained(sample, queries, total, self._device), total
        with progress("Filling the FAISS index", total - len(faiss)) as advance:
            for block in column.blocks(np.arange(len(faiss), total), once=True):
                faiss.add(block)
                advance(len(block))
        return faiss.arrays(name, trained_size)


@torch.inference_mode()  # both are each thread's own
@denormals_flushed()
def _encode(similarity: Similarity, kind: type[Head], features: Tensor) -> Columns:
    head, words = similarity.trained.head, similarity.trained.vocab.encoded
    vectors, factors = kind.vectors_and_factors(head, features, words)
    columns = {"likeness": similarity.embed(features, vectors).half().cpu().numpy()}
    if vectors is not None:
        check_scores(vectors.abs().half())
        columns["words"] = vectors.half().cpu().numpy()
    if factors is not None:
        check_scores(*factors)
        columns |= top_word_columns(factors)
    return columns
