"""Search: the cost of an index, recall against scanning every clip, and warm and cold times.

    python -m benchmarks.search.clips CACHE RUN [--tenth SMALL_CACHE] [--device cuda]

Give a real cache and its run to measure those.
"""

import logging
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.shared.runs import recall, synthetic_parser, timed, trained_run
from benchmarks.shared.synthetic import NEW_CONDITIONS, NEW_OBJECTS, make_cache
from dhd.manifest.vocabulary import split_pairs
from dhd.runs.batches import feature_batches
from dhd.search.index.lookup import has_faiss
from dhd.search.index.store import StoredIndex
from dhd.search.words.trained import TrainedWords

TOP = 10
REAL_CONDITIONS = ("spin", "drop", "approach", "worn", "red")
REAL_OBJECTS = ("sock", "trainer", "stiletto", "wellington", "moccasin")


def known_queries(run, cache, rng, count):
    """By kind, (condition, object) with None for an absent word."""
    rows, vocabulary = cache.rows, run.vocabulary
    seen = split_pairs(rows, "train")
    unseen = (split_pairs(rows, "val") | split_pairs(rows, "test")) - seen
    groups = {
        "seen pairs": sorted(seen),
        "unseen pairs": sorted(unseen),
        "pairs that no clip shows": vocabulary.pairs(~vocabulary.mask(seen | unseen)),
        "pairs of random clips": [(rows.condition[i], rows.object[i]) for i in range(len(rows))],
        "one word": [(c, None) for c in vocabulary.conditions]
        + [(None, o) for o in vocabulary.objects],
    }
    drawn = {name: rng.permutation(len(group))[:count] for name, group in groups.items() if group}
    return {name: [groups[name][i] for i in places] for name, places in drawn.items()}


def new_queries(run, cache, rng, count):
    is_synthetic = cache.rows.source == "synthetic.csv"
    words = (NEW_CONDITIONS, NEW_OBJECTS) if is_synthetic else (REAL_CONDITIONS, REAL_OBJECTS)
    conditions, objects = (side[: max(1, count // 2)] for side in words)
    pairs = [(c, str(rng.choice(run.vocabulary.objects))) for c in conditions]
    pairs += [(str(rng.choice(run.vocabulary.conditions)), o) for o in objects]
    alone = [(c, None) for c in conditions] + [(None, o) for o in objects]
    return {"a new word in a pair": pairs, "a new word alone": alone}


def best_by_the_head(run, cache, queries):
    """Each query's top rows, from the head's score of every clip."""
    head, vocabulary = run.head, run.vocabulary
    words = head.encode_words(head.lexicon)
    ids = torch.from_numpy(vocabulary.encode(queries)).to(run.device)
    rows, scores = np.flatnonzero(cache.present), []
    for features in feature_batches(cache, rows, run.device):
        if (factors := head.factors(features, words)) is None:
            scores.append(head.pair_scores(features, words, *ids.T))
        else:  # an absent word has the id -1: the sum over that side, appended here
            sides = [torch.cat([side, side.logsumexp(2, keepdim=True)], 2) for side in factors]
            scores.append((sides[0][..., ids[:, 0]] + sides[1][..., ids[:, 1]]).logsumexp(1))
    best = rows[torch.cat(scores).topk(TOP, dim=0).indices.T.cpu().numpy()]
    return dict(zip(queries, best.tolist(), strict=True))


def search_rows(run, cache, query, exact=False):
    words = (
        {"like": query} if isinstance(query, int) else {"condition": query[0], "object": query[1]}
    )
    return [hit.row for hit in run.search(**words, top=TOP, cache=cache, exact=exact)]


def report_known(run, cache, rng, count):
    groups = known_queries(run, cache, rng, count)
    if not TrainedWords(run).has_factors:
        del groups["one word"]
    started = time.perf_counter()
    wanted = best_by_the_head(run, cache, [query for group in groups.values() for query in group])
    print(f"Scoring every clip by the head: {time.perf_counter() - started:.1f} s")
    scan = partial(search_rows, run, cache, exact=True)
    exact = timed(scan, groups["seen pairs"][:1], warm=False)[1]
    print(f"A search with --exact: {exact:.0f} ms")
    for name, group in groups.items():
        found, median, slow = timed(lambda query: search_rows(run, cache, query), group)
        score = recall(found, (wanted[query] for query in group))
        print(
            f"{name:26} recall@{TOP} {score:.3f}  median {median:5.1f} ms  p95 {slow:5.1f} ms"
            f"  {exact / median:.1f}x as fast as --exact"
        )


def report_vectors(run, cache, index, rng, count):
    """Whole searches, against the bare scan of the same vectors for a query that is ready."""
    trained_words = TrainedWords(run)
    order = np.argsort(cache.keys)
    row_of = order[np.searchsorted(cache.keys[order], index.keys)]
    examples = rng.permutation(len(index))[:count]
    groups = {"likeness": {"like a cached row": row_of[examples].tolist()}}
    groups |= {"words": new_queries(run, cache, rng, count)} if trained_words.has_vectors else {}
    for column, of_column in groups.items():
        stored = torch.from_numpy(index.take(column, np.arange(len(index)))).float()
        for name, group in of_column.items():
            if column == "words":
                vectors = torch.stack([trained_words.query_vector(*q, cache).cpu() for q in group])
            else:
                vectors = stored[examples]
            scanned, scans = flat_scans(stored, vectors)
            found, median, slow = timed(lambda query: search_rows(run, cache, query), group)
            score = recall(found, (row_of[ids].tolist() for ids in scanned))
            ratios = ", ".join(f"{k} {ms:.1f} ms ({ms / median:.1f}x)" for k, ms in scans.items())
            print(
                f"{name:26} recall@{TOP} {score:.3f}  median {median:5.1f} ms  p95 {slow:5.1f} ms"
                f"  flat scan: {ratios}"
            )


def flat_scans(stored, vectors):
    best, median, _ = timed(lambda vector: (stored @ vector).topk(TOP).indices.numpy(), vectors)
    medians = {"torch": median}
    if has_faiss():
        from dhd.search.index.faiss_index import FlatIndex

        flat = FlatIndex(stored)
        medians["FAISS"] = timed(lambda vector: flat.nearest(vector[None], TOP), vectors[:15])[1]
    return best, medians


def report_checksums(folder):
    """What a first search would spend if it needed every array."""
    index = StoredIndex.open(folder)
    started = time.perf_counter()
    index.verify()
    seconds = time.perf_counter() - started
    print(f"Testing every checksum: {1e9 * seconds / index.size_bytes():.2f} s a GB")


def report_cold(run, cache, starts):
    query = ("--condition", run.vocabulary.conditions[0], "--object", run.vocabulary.objects[0])
    commands = {
        "dhd search": ("-m", "dhd", "search", run.path, *query, "--cache", cache.path),
        "dhd --help": ("-m", "dhd", "--help"),
        "import torch": ("-c", "import torch"),
    }
    commands["dhd search"] += ("--device", run.device)
    for name, arguments in commands.items():
        command = [sys.executable, *map(str, arguments)]
        start = partial(subprocess.run, check=True, capture_output=True)
        _, median, _ = timed(start, [command] * starts, warm=starts > 1)
        print(f"A new process of {name}: {median / 1000:.2f} s")


def main():
    parser = synthetic_parser(__doc__)
    parser.add_argument("--keep-index", action="store_true", help="do not time a fresh build")
    parser.add_argument("--tenth", metavar="CACHE", help="search a tenth as many, made here")
    parser.add_argument("--queries", type=int, default=50, help="of each kind")
    parser.add_argument("--cold-starts", type=int, default=3, help="new processes of each command")
    arguments = parser.parse_args()
    run, rng = trained_run(arguments), np.random.default_rng(0)
    cache = make_cache(arguments.tenth, 0.1) if arguments.tenth else run.open_cache()
    logging.getLogger("dhd").setLevel(logging.ERROR)
    started = time.perf_counter()
    summary = run.index(cache=cache, rebuild=not arguments.keep_index)
    print(
        f"{run.head_name} on {run.device}, {summary.clips:,} clips: {summary.kind} index of "
        f"{summary.size_bytes / 1e6:.1f} MB; {summary.added:,} added in "
        f"{time.perf_counter() - started:.1f} s"
    )
    folder = Path(summary.path)
    with torch.inference_mode():
        report_known(run, cache, rng, arguments.queries)
        index = StoredIndex.open(folder)
        report_vectors(run, cache, index, rng, arguments.queries)
    report_checksums(folder)
    report_cold(run, cache, arguments.cold_starts)


if __name__ == "__main__":
    main()
