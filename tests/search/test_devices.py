"""FAISS on a GPU, through stand-ins for its GPU entry points and on a real one, and on macOS."""

from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from support.retrieval import QUERIES, cache_with_spare_words, recall, rows_of, scores_of
from support.synthetic import grid_for, labels

import dhd
from dhd.search.index import faiss_index
from dhd.search.index.faiss_index import FlatIndex, GpuIndex, faiss

VECTORS = torch.randn(3000, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def gpu(monkeypatch):
    """Copies that stay on the CPU, with the GPU's limits. Every run counts as one on cuda:1."""
    state = SimpleNamespace(copies=[], searches=0, fails=None)

    def to_gpu(_resources, number, index):
        assert isinstance(index, faiss.IndexFlat), "This index type is not implemented on GPU."
        if state.fails == "copy":
            raise RuntimeError("cudaMalloc error out of memory")
        state.copies.append((number, index.metric_type))
        copy = faiss.clone_index(index)

        def search(points, count):
            assert count <= 2048, "GPU index only supports min/max-K selection up to 2048"
            if state.fails == "search":
                raise RuntimeError("cudaMalloc error out of memory")
            state.searches += 1
            return copy.search(points, count)

        is_for_kmeans = index.metric_type == faiss.METRIC_L2  # which runs in C++
        return copy if is_for_kmeans else SimpleNamespace(add=copy.add, search=search)

    usable = faiss_index._usable_gpu
    monkeypatch.setattr(faiss, "StandardGpuResources", Mock, raising=False)
    monkeypatch.setattr(faiss, "index_cpu_to_gpu", to_gpu, raising=False)
    monkeypatch.setattr(faiss_index, "_is_gpu_build", lambda: True)
    monkeypatch.setattr(faiss_index, "_gpu_works", lambda number: number == 1)
    monkeypatch.setattr(faiss_index, "_usable_gpu", lambda _: usable(torch.device("cuda:1")))
    state.usable = usable
    return state


def test_only_the_named_gpu_counts(gpu, monkeypatch):
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 1)
    found = [gpu.usable(torch.device(name)) for name in ("cuda:1", "cuda", "cuda:0", "mps", "cpu")]
    assert found == [1, 1, None, None, None]


def test_a_gpu_machine_is_told_how_to_get_the_gpu_build(monkeypatch, caplog):
    monkeypatch.delattr(faiss, "StandardGpuResources", raising=False)
    monkeypatch.setattr(faiss_index, "_is_gpu_build", faiss_index._is_gpu_build.__wrapped__)
    with caplog.at_level("INFO", "dhd"):
        assert faiss_index._usable_gpu(torch.device("cpu")) is None
        assert not caplog.text
        assert faiss_index._usable_gpu(torch.device("cuda:0")) is None
    assert "extra `gpu`" in caplog.text


@pytest.mark.usefixtures("lists_from_1000")
def test_a_gpu_builds_and_searches_an_index_that_the_cpu_reads(fresh, large_cache, gpu, caplog):
    run = fresh("compcos")
    assert run.index(cache=large_cache).kind == "ivf"
    assert gpu.copies == 2 * [(1, faiss.METRIC_L2)]
    assert recall(run, QUERIES, cache=large_cache) == 1
    assert recall(run, QUERIES, cache=large_cache, where={"domain": ["music", "soccer"]}) == 1
    assert (gpu.copies[2:], gpu.searches) == (2 * [(1, faiss.METRIC_INNER_PRODUCT)], 6)
    assert recall(run, QUERIES, cache=large_cache, top=1000) >= 0.99  # a shortlist over 2,048
    assert gpu.searches == 6
    wanted = rows_of(run.search(like=7, cache=large_cache))
    for gpu.fails in ("search", "copy"):
        caplog.clear()
        run = dhd.Run.load(run.path, device="cpu")
        assert rows_of(run.search(like=7, cache=large_cache)) == wanted
        assert "FAISS failed on the GPU" in caplog.text


@pytest.mark.parametrize(("count", "searches"), [(2048, 1), (2049, 0)])
def test_word_shortlists_leave_the_gpu_past_its_limit(gpu, count, searches):
    products = VECTORS[:2] @ VECTORS.T
    found = products.gather(1, FlatIndex(VECTORS).nearest(VECTORS[:2], count))
    assert torch.allclose(found, products.topk(count).values, atol=1e-5)
    assert gpu.searches == searches


def test_clustering_falls_back_when_the_gpu_is_full(gpu):
    centroids = []
    for gpu.fails in (None, "copy"):
        centroids.append(faiss_index._centroids(VECTORS.numpy(), 4, torch.device("cuda:1")))
    assert np.array_equal(*centroids)


def test_a_gpu_on_which_faiss_aborts_is_not_used(monkeypatch):
    trial = "import os, sys; os._exit(134 if sys.argv[1] == '1' else 0)"
    monkeypatch.setattr(faiss_index, "_GPU_TRIAL", trial)
    assert [faiss_index._gpu_works.__wrapped__(number) for number in (0, 1)] == [True, False]


@pytest.mark.usefixtures("lists_from_1000")
def test_on_macos_faiss_is_serial_in_every_thread(run, large_cache, monkeypatch):
    def threads_after(call):
        with ThreadPoolExecutor(1, initializer=faiss.omp_set_num_threads, initargs=[2]) as thread:
            thread.submit(call).result()
            return thread.submit(faiss.omp_get_max_threads).result()

    monkeypatch.setattr(faiss_index, "sys", SimpleNamespace(platform="darwin"))
    words = FlatIndex(VECTORS)
    assert threads_after(lambda: None) == 2
    assert threads_after(lambda: words.nearest(VECTORS[:1], 5)) == 1
    assert threads_after(lambda: run.index(cache=large_cache)) == 1
    for _ in ("reading the index", "once it is in memory"):
        assert threads_after(lambda: run.search(like=7, cache=large_cache)) == 1


@pytest.mark.needs_cuda
def test_faiss_searches_on_the_last_gpu():
    device = torch.device("cuda", torch.cuda.device_count() - 1)
    if faiss_index._usable_gpu(device) is None:
        pytest.skip("this FAISS cannot use the GPU")
    index = GpuIndex(VECTORS.split(1000), device)
    assert index._index.getDevice() == device.index
    wanted = (VECTORS[:2] @ VECTORS.T).topk(5).indices
    assert np.array_equal(index.search(VECTORS[:2], 2048)[:, :5], wanted)
    centroids = (faiss_index._centroids(VECTORS.numpy(), 4, d) for d in (device, VECTORS.device))
    assert np.allclose(*centroids, atol=0.05)


@pytest.mark.needs_cuda
@pytest.mark.usefixtures("lists_from_1000")
def test_cuda_gives_the_answers_of_the_cpu(any_run, tmp_path):
    size = grid_for(any_run.head_name)
    large_cache = cache_with_spare_words(tmp_path / "large", 16 * labels(), noise=2.0, grid=size)
    gpu = dhd.Run.load(any_run.path, head=any_run.head_name, device="cuda")
    gpu.index(cache=large_cache)
    assert recall(gpu, QUERIES, cache=large_cache) >= 0.9
    assert recall(gpu, QUERIES, cache=large_cache, top=2100) >= 0.99
    assert recall(any_run, QUERIES, cache=large_cache) >= 0.9
    for query in QUERIES:
        found, wanted = (run.search(**query, exact=True) for run in (gpu, any_run))
        assert scores_of(found) == pytest.approx(scores_of(wanted), abs=0.05)
    for options in ({}, {"object": "cup"}, {"add_objects": "lime", "feasibility": "compcos"}):
        found, wanted = (run.predict(9, **options)[0] for run in (gpu, any_run))
        assert scores_of(found) == pytest.approx(scores_of(wanted), abs=0.05)
