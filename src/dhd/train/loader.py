"""Shuffled training batches: from the device when the features fit, else streamed from disk."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.base.memory import memory_limit
from dhd.base.progress import log
from dhd.runs.batches import feature_batches, inference_batch_size, load_features, row_bytes
from dhd.train.data import TrainingData

_CPU = torch.device("cpu")
_BLOCK_BYTES = 256 << 10  # long enough a read for a disk or a network file system
_FEWEST_BLOCKS_IN_BUFFER = 256  # neighbours on disk share a take, so mix many places
_CALIBRATION_BYTES = 256 << 20


class BatchLoader:
    """The training and validation batches of one run, within a memory budget."""

    def __init__(
        self, data: TrainingData, batch_size: int, memory_gb: float | None, device: torch.device
    ) -> None:
        self.data, self._device = data, device
        self.batch_size = min(batch_size, len(data.train))
        # Every batch is full, as a CUDA graph needs. Shuffling changes which rows are left over.
        self.steps = len(data.train) // self.batch_size
        objects = len(data.vocabulary.objects)
        self._labels = torch.from_numpy(np.stack(np.divmod(data.train.pairs, objects)))
        self._row_bytes = row_bytes(data.cache)
        self._budget = _default_budget(device) if memory_gb is None else int(memory_gb * 1e9)
        needed = (len(data.train) + len(data.val)) * self._row_bytes
        self.streams = needed > self._budget
        # One buffer trains while the next is read; the rest is room for reading and copying.
        buffer_bytes = min(self._budget, _default_budget(_CPU)) // 4
        self._buffer_rows = buffer_bytes // self._row_bytes // self.batch_size * self.batch_size
        if self.streams:
            if not self._buffer_rows:
                least = 4 * self.batch_size * self._row_bytes / 1e9
                raise DhdError(
                    f"The setting memory_gb must be above {least:.2g} for batches of "
                    f"{self.batch_size}. Raise it, or lower batch_size."
                )
            log.info(
                "Streaming %.3g GB of features within %.3g GB.", needed / 1e9, self._budget / 1e9
            )

    def calibration_sample(self) -> tuple[Tensor, Tensor, Tensor]:
        """Features, conditions and objects of all training rows, or of a fixed random part."""
        train = self.data.train
        count = max(self.batch_size, min(_CALIBRATION_BYTES, self._budget // 8) // self._row_bytes)
        chosen = np.sort(np.random.default_rng(0).permutation(len(train))[:count])
        features = load_features(self.data.cache, train.rows[chosen], self._device).float()
        condition, object = self._labels[:, chosen].to(self._device)
        return features, condition, object

    def batches(self, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """One epoch of float16 (B, T, D) features and (2, B) labels."""
        buffers = self._streamed(rng) if self.streams else [(self._resident(0), self._labels)]
        for features, labels in buffers:
            order = torch.from_numpy(rng.permutation(len(features))).to(self._device)
            whole = len(order) // self.batch_size * self.batch_size
            labels = labels.to(self._device)[:, order]
            for first in range(0, whole, self.batch_size):
                batch = slice(first, first + self.batch_size)
                yield features.index_select(0, order[batch]), labels[:, batch]
            del features  # before the next buffer but one is read

    def labelled_batches(self) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
        """Float32 features, conditions and objects of every training row, in order."""
        done = 0
        for features in self._in_order(0, np.arange(len(self.data.train))):
            condition, object = self._labels[:, done : done + len(features)].to(self._device)
            yield features, condition, object
            done += len(features)

    def validation(self, most: int = 0) -> tuple[Iterator[Tensor], Tensor]:
        """Float32 batches and true pairs of all val rows, or of a fixed random `most` of them."""
        val = self.data.val
        chosen = np.sort(np.random.default_rng(0).permutation(len(val))[: most or None])
        return self._in_order(1, chosen), torch.from_numpy(val.pairs[chosen]).to(self._device)

    def _in_order(self, split: int, chosen: NDArray[np.int64]) -> Iterator[Tensor]:
        """Of the train split (0) or the val split (1)."""
        if self.streams:
            rows = (self.data.train, self.data.val)[split].rows[chosen]
            return feature_batches(self.data.cache, rows, self._device)
        features, size = self._resident(split), inference_batch_size(self.data.cache, self._device)
        parts = torch.from_numpy(chosen).to(self._device).split(size)
        return (features[part].float() for part in parts)

    def _resident(self, split: int) -> Tensor:
        return self.data.resident(self._device)[split]

    def _streamed(self, rng: np.random.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        cache, rows = self.data.cache, self.data.train.rows
        on_disk = np.searchsorted(rows, cache.storage_order(rows))
        block = min(_BLOCK_BYTES // self._row_bytes, self._buffer_rows // _FEWEST_BLOCKS_IN_BUFFER)
        block_of = np.arange(len(rows)) // max(1, block)
        shuffled = on_disk[np.argsort(rng.permutation(block_of[-1] + 1)[block_of], kind="stable")]
        parts = np.split(shuffled, range(self._buffer_rows, len(rows), self._buffer_rows))

        def read(part: NDArray[np.int64]) -> Tensor:
            return load_features(cache, rows[part], _CPU)

        with ThreadPoolExecutor(1) as reader:
            ahead = [reader.submit(read, parts[0])]
            for i, part in enumerate(parts):
                ahead += [reader.submit(read, following) for following in parts[i + 1 : i + 2]]
                yield ahead.pop(0).result().to(self._device), self._labels[:, part]


def _default_budget(device: torch.device) -> int:
    """Half of a GPU's memory, or of this process's share of the host's."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory // 2
    return memory_limit() // 2
