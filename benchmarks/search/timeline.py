"""Searching a long synthetic timeline with no run, against an exact scan and a flat FAISS scan.

python -m benchmarks.search.timeline CACHE [--hours 1000] [--noise-only]

The baselines hold every vector in memory: 7.4 GB for 1,000 hours.
"""

import argparse
import multiprocessing
import resource
import time
from pathlib import Path

import numpy as np

import dhd
from benchmarks.shared.runs import recall, timed
from dhd.cache.writer import write_timelines
from dhd.encoders.identity import Identity
from dhd.manifest.read_write import read_manifest
from dhd.search import centred

DIM, CONCEPTS, QUERIES, STEPS = 512, 2000, 40, 3600


def make_cache(path, hours, noise_only):
    """Hour-long videos. A step is a shared part, a scene, an event's concept, and noise."""
    rng = np.random.default_rng(0)
    spectrum = 3 * np.arange(1, DIM + 1, dtype=np.float32) ** -0.25
    shared, *concepts = rng.standard_normal((CONCEPTS + 1, DIM), np.float32) * spectrum
    concepts = np.array(concepts)

    def stretches(rng, mean_steps):
        return np.cumsum(rng.random(STEPS) < 1 / mean_steps)

    last = {}

    def video(row):
        if row not in last:
            rng = np.random.default_rng([1, row])
            steps = rng.standard_normal((STEPS, DIM), np.float32)
            if not noise_only:
                scene, event = stretches(rng, 60), stretches(rng, 8)
                steps += (
                    2 * shared
                    + (rng.standard_normal((scene[-1] + 1, DIM), np.float32) * spectrum)[scene]
                )
                steps += 0.4 * concepts[rng.integers(CONCEPTS, size=event[-1] + 1)[event]]
            last.clear()
            last[row] = steps.astype(np.float16)
        return [last[row]]

    # As between CLIP's text and images, most of a query is beside the point.
    queries = concepts[:QUERIES] + 2 * rng.standard_normal((QUERIES, DIM), np.float32)
    text = {"pair": {f"query {i}": query for i, query in enumerate(queries)}}
    rows = read_manifest([{"path": f"/footage/{hour}.mp4"} for hour in range(hours)])
    write_timelines(
        path, Identity(frames=8, dim=DIM, text_dim=DIM, aligned=True), 1, rows, video, text
    )


def peak_gb():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def prepare(path, hours, noise_only):
    if not (path / "rows.h5").exists():
        make_cache(path, hours, noise_only)
    started = time.perf_counter()
    summary = dhd.Searcher(path, device="cpu").index()
    print(
        f"Index: {summary.added:,} of {summary.clips:,} blocks added in "
        f"{time.perf_counter() - started:.1f} s, {summary.size_bytes / 1e6:.0f} MB, "
        f"peak {peak_gb():.2f} GB",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path, help="made synthetically if it does not exist")
    parser.add_argument("--hours", type=int, default=1000)
    parser.add_argument("--noise-only", action="store_true", help="the hardest case for an index")
    parser.add_argument("--prepare", action="store_true", help="only make the cache and its index")
    arguments = parser.parse_args()
    child = multiprocessing.get_context("spawn").Process(
        target=prepare, args=(arguments.cache, arguments.hours, arguments.noise_only)
    )
    child.start()
    child.join()
    if arguments.prepare:
        return

    texts, started = [f"query {i}" for i in range(QUERIES)], time.perf_counter()
    searcher = dhd.Searcher(arguments.cache, device="cpu")
    searcher.search(texts[0])
    print(f"Opening and the first search: {time.perf_counter() - started:.1f} s")
    found, median, slow = timed(searcher.search, texts)
    print(
        f"Warm: median {median:.1f} ms, 95th percentile {slow:.1f} ms, peak {peak_gb():.2f} GB",
        flush=True,
    )

    rng, marks = np.random.default_rng(0), {}
    for text in texts:
        hits = searcher.search(text, top=100)
        marks[text] = [vars(hit) | {"relevant": int(rng.random() < 0.4)} for hit in hits]
    marked, round_ms, slow = timed(lambda text: searcher.search(text, marks=marks[text]), texts)
    print(f"With 100 marks: median {round_ms:.0f} ms, 95th percentile {slow:.0f} ms", flush=True)

    centred.RESIDENT_VALUES = 1 << 40
    for name, lists, given in (("", found, {}), (" with marks", marked, marks)):
        exact = [searcher.search(text, marks=given.get(text), exact=True) for text in texts]
        spans = ([[(h.path, h.start, h.end) for h in hits] for hits in x] for x in (lists, exact))
        print(f"Recall@10 against the exact scan{name}: {recall(*spans):.3f}", flush=True)

    import faiss

    steps = searcher._engine().context.vectors._resident.numpy()
    queries = centred.sentence_vectors(dhd.FeatureCache(arguments.cache), texts[:8], "cpu").numpy()
    _, flat, _ = timed(lambda q: faiss.knn(q[None], steps, 10, faiss.METRIC_INNER_PRODUCT), queries)
    print(
        f"A flat FAISS scan of {len(steps):,} vectors: {flat:.0f} ms, {flat / median:.1f} x as long"
    )


if __name__ == "__main__":
    main()
