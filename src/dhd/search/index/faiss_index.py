"""FAISS indexes that shortlist the largest inner products. The only module that imports FAISS."""

import math
import os
import subprocess
import sys
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.progress import log

if sys.platform == "darwin":  # the wheels of torch and FAISS each bring an OpenMP runtime
    os.environ.setdefault("KMP_DUPLICATE_LIB_OK", "TRUE")

import faiss

_MAX_DIMENSIONS = 512
_MAX_SUBQUANTIZERS = 128
"""Of 4 bits each, for one vector."""
_MAX_SCANNED_SUBQUANTIZERS = 256  # more would overflow the sums of a fast scan
_SHRINKAGE = 0.05
_GPU_MAX_RESULTS = 2048
_GPU_SCRATCH_BYTES = 64 << 20  # by default FAISS reserves up to 1.5 GB for each index
_GPU_LOCK = threading.Lock()  # GPU indexes are not thread-safe, even for searching
_GPU_TRIAL = """
import sys, torch, numpy, faiss
resources = faiss.StandardGpuResources()
vectors = numpy.random.rand(4096, 64).astype("float32")
for index in faiss.IndexFlatIP(64), faiss.IndexFlatL2(64):
    index = faiss.index_cpu_to_gpu(resources, int(sys.argv[1]), index)
    index.add(vectors)
    index.search(vectors[:2], 2048)
"""


class GpuIndex:
    """Exact inner-product search on the given device, if it is a GPU that FAISS can use.

    Fast-scan indexes have no GPU form, so this is a flat one, filled in each process.
    """

    def __init__(self, blocks: Iterable[Tensor], device: torch.device) -> None:
        self._index: Any = None
        if (gpu := _usable_gpu(device)) is not None:
            with _on_gpu():
                index = None
                for block in blocks:
                    if index is None:
                        index = _to_gpu(faiss.IndexFlatIP(block.shape[1]), gpu)
                    index.add(_for_faiss(block))
                self._index = index

    def search(self, queries: Tensor, count: int) -> NDArray[np.int64] | None:
        """(B, count) ids, or None if the CPU must answer."""
        if self._index is None or count > _GPU_MAX_RESULTS:
            return None
        with _on_gpu():
            return self._index.search(_for_faiss(queries), count)[1]
        return None


class FlatIndex:
    """Exact inner-product search of (N, d) vectors, on their device where FAISS can."""

    def __init__(self, vectors: Tensor) -> None:
        self._cpu = faiss.IndexFlatIP(vectors.shape[1])
        self._cpu.add(_for_faiss(vectors))
        self._gpu = GpuIndex([vectors] if len(vectors) else [], vectors.device)

    def nearest(self, queries: Tensor, count: int) -> Tensor:
        """(B, at most `count`) ids, best first."""
        if not (count := min(count, self._cpu.ntotal)):
            return queries.new_empty((len(queries), 0), dtype=torch.long)
        if (ids := self._gpu.search(queries, count)) is None:
            _, ids = self._cpu.search(_for_faiss(queries), count)
        return torch.from_numpy(ids).to(queries.device)


@dataclass(frozen=True, eq=False)
class VectorIndex:
    """A flat index, or 4-bit PQ fast scan with or without IVF. Ids count the added vectors.

    Vectors are quantised in a space where typical queries are whitened, so that the few bits go to
    the directions that change an inner product.
    """

    index: Any
    maps: Tensor | None = None
    """(2, V, d) takes stored vectors, and queries, to that space."""

    @classmethod
    def flat(cls, dim: int) -> "VectorIndex":
        return cls(faiss.IndexFlatIP(dim))

    @classmethod
    def trained(
        cls, sample: Tensor, queries: Tensor, count: int, device: torch.device
    ) -> "VectorIndex":
        """An empty index for about `count` vectors like `sample`."""
        maps = _query_aware_maps(sample, queries, _MAX_SUBQUANTIZERS, _MAX_DIMENSIONS)
        points, dim = _for_faiss(sample @ maps[0]), maps.shape[2]
        lists = max(1, min(round(math.sqrt(count)), len(sample) // 40))
        quantizer = faiss.IndexFlatIP(dim)
        quantizer.add(_centroids(points, lists, device))
        codes = min(_MAX_SUBQUANTIZERS, dim // 2)
        index = faiss.IndexIVFPQFastScan(
            quantizer, dim, lists, codes, 4, faiss.METRIC_INNER_PRODUCT
        )
        index.by_residual = True
        index.pq.cp.min_points_per_centroid = 1
        quantizer.metric_type = faiss.METRIC_L2
        index.train(points[:8192])
        quantizer.metric_type = faiss.METRIC_INNER_PRODUCT
        return cls(index, maps)

    @classmethod
    def scanned(cls, sample: Tensor) -> "VectorIndex":
        """An empty index without inverted lists, which a text query would fit badly."""
        dim = sample.shape[1]
        maps = _query_aware_maps(sample, torch.eye(dim), _MAX_SCANNED_SUBQUANTIZERS, 2 * dim)
        dim = maps.shape[2]
        codes = min(_MAX_SCANNED_SUBQUANTIZERS, dim // 2)
        index = faiss.IndexPQFastScan(dim, codes, 4, faiss.METRIC_INNER_PRODUCT)
        index.pq.cp.min_points_per_centroid = 1
        index.train(_for_faiss(sample @ maps[0]))
        return cls(index, maps)

    @classmethod
    def from_arrays(cls, serialized: NDArray[np.uint8], maps: NDArray[Any] | None) -> "VectorIndex":
        done = 0

        def read(count: int) -> bytes:  # `deserialize_index` would first copy all of it
            nonlocal done
            done += count
            return serialized[done - count : done].tobytes()

        _guard_openmp()
        index = faiss.read_index(faiss.PyCallbackIOReader(read))  # type: ignore[attr-defined]
        return cls(index, None if maps is None else torch.tensor(maps))

    def arrays(self, column: str, made_for: int) -> dict[str, NDArray[Any]]:
        """What an index stores of this one, which was trained for `made_for` vectors."""
        arrays = {"faiss": faiss.serialize_index(self.index), "made_for": np.array([made_for])}
        arrays |= {} if self.maps is None else {"maps": self.maps.numpy()}
        return {f"{column}_{name}": array for name, array in arrays.items()}

    def __len__(self) -> int:
        return int(self.index.ntotal)

    @property
    def _has_lists(self) -> bool:
        return isinstance(self.index, faiss.IndexIVF)

    def add(self, vectors: Tensor) -> None:
        points = _for_faiss(vectors if self.maps is None else vectors @ self.maps[0])
        if not self._has_lists:
            self.index.add(points)
            return
        # A vector joins the nearest list, though a query visits those with the largest product.
        self.index.quantizer.metric_type = faiss.METRIC_L2
        self.index.add(points)
        self.index.quantizer.metric_type = faiss.METRIC_INNER_PRODUCT

    def shortlist(self, query: Tensor, count: int, probe_fraction: float) -> NDArray[np.int64]:
        """At most `count` sorted ids, from the given fraction of the inverted lists."""
        parameters = None
        query = query if self.maps is None else query @ self.maps[1]
        if self._has_lists:
            lists = self.index.nlist
            parameters = faiss.SearchParametersIVF()
            parameters.nprobe = min(lists, math.ceil(probe_fraction * lists))
        _, ids = self.index.search(
            _for_faiss(query[None]), min(count, len(self)), params=parameters
        )
        return np.sort(ids[ids >= 0])  # FAISS pads with -1


def _for_faiss(vectors: Tensor) -> NDArray[np.float32]:
    _guard_openmp()
    return vectors.cpu().numpy()


def _guard_openmp() -> None:
    """On macOS, FAISS crashes if it starts threads beside torch's. The limit is per thread."""
    if sys.platform == "darwin":
        faiss.omp_set_num_threads(1)


def _query_aware_maps(sample: Tensor, queries: Tensor, most_codes: int, most_dim: int) -> Tensor:
    """`(x @ maps[0]) . (q @ maps[1])` is the best low-rank estimate of `x . q`."""
    moments, directions = torch.linalg.eigh((queries.T @ queries).double())
    scale = (moments.clamp_min(0) / moments.mean().clamp_min(1e-30) + _SHRINKAGE).sqrt()
    weighted = directions * scale
    components = torch.linalg.eigh(weighted.T @ torch.cov(sample.T).double() @ weighted)[1].flip(1)
    codes = min(most_codes, (len(components) + 1) // 2)
    each = min(math.ceil(len(components) / codes), most_dim // codes)
    components = torch.nn.functional.pad(components, (0, codes * each))[:, : codes * each]
    # In snake order, so that every subquantiser gets strong components and weak ones.
    order = torch.arange(codes * each).view(each, codes)
    order[1::2] = order[1::2].flip(1)
    components = components[:, order.T.flatten()]
    return torch.stack([weighted @ components, (directions / scale) @ components]).float()


def _centroids(
    points: NDArray[np.float32], count: int, device: torch.device
) -> NDArray[np.float32]:
    def cluster(gpu: int | None) -> NDArray[np.float32]:
        means = faiss.Kmeans(points.shape[1], count, niter=10, min_points_per_centroid=1)
        if gpu is not None:  # its own `gpu` argument counts devices, and cannot name one
            means.index = _to_gpu(means.index, gpu)
        means.train(points)
        return np.asarray(means.centroids)

    if (gpu := _usable_gpu(device)) is not None:
        with _on_gpu():
            return cluster(gpu)
    return cluster(None)


def _to_gpu(index: Any, gpu: int) -> Any:
    resources = faiss.StandardGpuResources()  # the copy shares ownership of them in C++
    resources.setTempMemory(_GPU_SCRATCH_BYTES)
    resources.setPinnedMemory(0)  # only queries of hundreds of megabytes would use it
    return faiss.index_cpu_to_gpu(resources, gpu, index)


@contextmanager
def _on_gpu() -> Iterator[None]:
    """Leaves the block with a warning if FAISS fails, as it does when the GPU is full."""
    with _GPU_LOCK:
        try:
            yield
        except RuntimeError as error:
            log.warning("FAISS failed on the GPU, so it uses the CPU: %s", error)


def _usable_gpu(device: torch.device) -> int | None:
    """FAISS's number for the device, which is torch's, or None if FAISS cannot run there."""
    if device.type != "cuda" or not _is_gpu_build():
        return None
    gpu = torch.cuda.current_device() if device.index is None else device.index
    return gpu if _gpu_works(gpu) else None


@cache
def _is_gpu_build() -> bool:
    """The wheels faiss-cpu and faiss-gpu have the same files, so the last one installed counts."""
    if not (found := hasattr(faiss, "StandardGpuResources")) and sys.platform == "linux":
        log.info(
            "This FAISS uses only the CPU. For the GPU, install dhd's extra `gpu`, and then run "
            "`pip install --force-reinstall --no-deps faiss-gpu`."
        )
    return found


@cache
def _gpu_works(gpu: int) -> bool:
    """Tried in another process, because FAISS aborts its own on most CUDA errors."""
    try:
        command = [sys.executable, "-P", "-c", _GPU_TRIAL, str(gpu)]
        subprocess.run(command, capture_output=True, check=True, timeout=120)
    except (OSError, subprocess.SubprocessError):
        log.info("This FAISS cannot run on cuda:%s, so it uses the CPU.", gpu)
        return False
    return True
