"""What every index does: it is found, goes stale, grows, resumes and survives damage."""

import os
from abc import ABC, abstractmethod
from collections.abc import Hashable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.base.locks import file_version
from dhd.base.progress import log
from dhd.base.recent import Recent
from dhd.cache.layout import INDEXES
from dhd.search.candidates import Ids
from dhd.search.corpus import Corpus, too_few_steps
from dhd.search.filters import Selection
from dhd.search.index.lookup import Lookup, VectorColumn
from dhd.search.index.store import DESCRIPTION, DamagedIndexError, IndexWriter, StoredIndex
from dhd.search.results import IndexSummary

MIN_QUANTIZED = 20_000
"""Fewer clips get a flat FAISS index."""
MAX_GROWTH = 4
"""A quantiser is trained again once it holds this many times the clips it was trained for."""


class Index(ABC):
    """An index in `home`, a run's or a cache's folder. It only says where to look."""

    columns: ClassVar[tuple[str, ...]]
    """Those that FAISS searches. Every index has the first."""
    quantizer: ClassVar[str]

    def __init__(self, path: Path, home: Path, digest: str, device: torch.device) -> None:
        """`path` is `home` as the user wrote it. An index with another `digest` is stale."""
        self._path = path
        self.home, self._digest, self._device = home, digest, device
        self._opened: Recent[_OpenIndex | bool] = Recent(2)

    @abstractmethod
    def indexed(self, corpus: Corpus) -> Corpus:
        """What the index holds for searches of `corpus`."""

    @abstractmethod
    def serves(self, corpus: Corpus, chosen: Selection) -> bool:
        """False where a scan is better, so that the index need not be opened."""

    @abstractmethod
    def _is_large(self, corpus: Corpus) -> bool:
        """Whether to suggest building the index."""

    @abstractmethod
    def _find(self, corpus: Corpus) -> Path | None: ...

    @abstractmethod
    def _lock(self) -> AbstractContextManager[object]: ...

    @abstractmethod
    def _writer(
        self, corpus: Corpus, folder: Path | None, stored: StoredIndex | None, grows: bool
    ) -> IndexWriter: ...

    @abstractmethod
    def _add(self, writer: IndexWriter, corpus: Corpus, ids: Ids, keys: NDArray[np.uint64]) -> None:
        """Saves now and then, so that an interrupted build goes on from there."""

    def _is_outgrown(self, stored: StoredIndex, count: int) -> bool:
        return False

    def lookup(self, corpus: Corpus, chosen: Selection) -> Lookup | None:
        """Warns, once, if the index is missing, stale or damaged. Follows other processes."""
        if not self.serves(corpus, chosen):
            return None
        corpus = self.indexed(corpus)
        opened = self._opened.get((corpus, self._versions()), lambda: self._open(corpus) or False)
        is_usable = isinstance(opened, _OpenIndex) and not opened.is_damaged
        return opened.narrowed(chosen) if is_usable else None  # type: ignore[union-attr]

    def give_up(self, corpus: Corpus, error: DamagedIndexError) -> None:
        """Until it is built again."""
        log.warning("%s Scanning everything instead.", error)
        opened = self._opened.get((self.indexed(corpus), self._versions()), lambda: False)
        if isinstance(opened, _OpenIndex):
            opened.is_damaged = True

    def update(self, corpus: Corpus, rebuild: bool) -> IndexSummary:
        """Waits for any other build: each removes the files that its own index.json omits."""
        corpus, self._opened = self.indexed(corpus), Recent(2)  # unmaps files that may be removed
        if not len(keys := corpus.keys):
            raise too_few_steps(corpus.cache)
        is_writable = os.access(self.home, os.W_OK)  # a read-only index may be up to date
        with self._lock() if is_writable else nullcontext():
            folder = stored = None
            try:
                folder = self._find(corpus)
                stored = None if folder is None or rebuild else self._to_extend(folder, keys)
            except DamagedIndexError as error:
                log.warning("%s is missing or damaged. Starting afresh.", error.path)
            is_new = np.ones(len(keys), bool) if stored is None else ~np.isin(keys, stored.keys)
            if is_new.any() and not is_writable:
                raise DhdError(
                    f"{self._path} is read-only, so its index cannot be stored. Copy it to a "
                    "folder that you can write to, or search without an index."
                )
            writer = self._writer(corpus, folder, stored, bool(is_new.any()))
            self._add(writer, corpus, corpus.everything[is_new], keys[is_new])
        assert writer.stored is not None
        kind = self.quantizer if writer.stored.trained_size(self.columns[0]) else "flat"
        path = str(self._path / INDEXES / writer.folder.name)
        size = writer.stored.size_bytes()
        return IndexSummary(path, len(keys), int(is_new.sum()), size, kind)

    def _description_files(self) -> list[Path]:
        return sorted((self.home / INDEXES).glob(f"*/{DESCRIPTION}"))

    def _versions(self) -> Hashable:
        return tuple(map(file_version, self._description_files()))

    def _open(self, corpus: Corpus) -> "_OpenIndex | None":
        try:
            if not len(corpus.everything):
                return None
            if (folder := self._find(corpus)) is None:
                if self._is_large(corpus):
                    log.warning("Scanning everything. `dhd index` makes search fast.")
                return None
            stored = StoredIndex.open(folder)
            if stored.description["weights_digest"] == self._digest:
                columns = {name: VectorColumn(stored, name, self._device) for name in self.columns}
                return _OpenIndex(stored, corpus, columns)
            fault = "The index is stale: the run was trained again since. `dhd index` renews it."
        except DamagedIndexError as error:
            fault = str(error)
        log.warning("%s Scanning everything instead.", fault)
        return None

    def _to_extend(self, folder: Path, keys: NDArray[np.uint64]) -> StoredIndex | None:
        stored = StoredIndex.open(folder)
        if stored.description["weights_digest"] != self._digest:
            log.info("The run was trained again since it was indexed. Starting afresh.")
        elif not stored.is_mostly_among(keys) or self._is_outgrown(stored, len(keys)):
            log.info("The cache has changed much since it was indexed. Starting afresh.")
        else:
            stored.verify()
            return stored
        return None


class _OpenIndex:
    """A stored index, matched to a corpus by their keys."""

    def __init__(self, stored: StoredIndex, corpus: Corpus, columns: dict[str, VectorColumn]):
        self._stored, self._corpus, self._columns = stored, corpus, columns
        self._lookups: Recent[Lookup] = Recent(8)
        self.is_damaged, keys = False, corpus.keys
        order = np.argsort(keys, kind="stable").astype(np.int32)
        places = order.take(np.searchsorted(keys[order], stored.keys), mode="clip")
        self._places = np.where(keys[places] == stored.keys, places, np.int32(-1))
        self._is_new = np.ones(len(keys), bool)
        self._is_new[self._places[self._places >= 0]] = False
        if new := int(self._is_new.sum()):
            log.warning(
                "The index is stale: %s of %s %s are new, and are scanned. `dhd index` adds them.",
                *(f"{new:,}", f"{len(keys):,}", corpus.unit),
            )

    def narrowed(self, chosen: Selection) -> Lookup:
        def make() -> Lookup:
            kept = self._corpus.narrowed(chosen)
            ids, new = np.where(self._places >= 0, kept[self._places], -1), kept[self._is_new]
            count = int((ids >= 0).sum())
            return Lookup(self._stored, self._corpus, self._columns, ids, count, new[new >= 0])

        return self._lookups.get(chosen, make)
