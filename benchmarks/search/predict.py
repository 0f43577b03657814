"""Prediction for one cached row: warm time, and recall against the whole grid of scores.

python -m benchmarks.search.predict CACHE RUN [--head compcos] [--device cuda]
"""

import time

import numpy as np
import torch

from benchmarks.shared.runs import synthetic_parser, timed, trained_run
from benchmarks.shared.synthetic import NEW_OBJECTS

TOP = 5


def grid_ranker(run, added):
    """The usual way: build the conditions x objects grid and take its top."""
    cache, head = run.open_cache(), run.head
    vocabulary = run.vocabulary.extended((), added)
    words = head.encode_words(run.lexicon(vocabulary, base=run.vocabulary.shape, cache=cache))
    bias = torch.nn.functional.pad(~head.seen, (0, len(added)), value=True) * run.bias["open"]
    if run.prior is not None:
        bias[:, : run.prior.shape[1]] += run.prior

    def best(row):
        features = torch.from_numpy(cache.features[[row]]).float().to(run.device)
        scores = head.scores(features, words)[0] + bias
        return scores, scores.flatten().topk(TOP).values[-1].item()

    return vocabulary, best


def recall_and_time(run, added, rows, found):
    """A pair that ties with the grid's fifth counts: float32 cannot order them."""
    vocabulary, best = grid_ranker(run, added)

    def share_in_top(case):
        scores, least = best(case[0])
        conditions, objects = vocabulary.encode(list(set(case[1]))).T
        return int((scores[conditions, objects] >= least - 1e-6).sum()) / TOP

    shares, median, _ = timed(share_in_top, zip(rows, found, strict=True))
    return np.mean(shares), median


def report(run, rows, added):
    def predict(row):
        return [(p.condition, p.object) for p in run.predict([row], top=TOP, add_objects=added)[0]]

    started = time.perf_counter()
    predict(rows[0])
    first = time.perf_counter() - started
    found, median, slow = timed(predict, rows)
    recall, dense = recall_and_time(run, added, rows, found)
    started = time.perf_counter()
    run.predict(4 * rows, top=TOP, add_objects=added)
    rate = 4 * len(rows) / (time.perf_counter() - started)
    pairs = len(run.vocabulary.conditions) * (len(run.vocabulary.objects) + len(added))
    print(
        f"{pairs:>10,} pairs: recall@{TOP} {recall:.3f}"
        f"  median {median:.1f} ms  p95 {slow:.1f} ms  grid {dense:.1f} ms ({dense / median:.1f}x)"
        f"  first call {first:.2f} s  in batches {rate:,.0f} clips/s"
    )


def main():
    parser = synthetic_parser(__doc__)
    parser.add_argument("--rows", type=int, default=60, help="how many clips to time")
    arguments = parser.parse_args()
    run = trained_run(arguments)
    test = np.flatnonzero(np.array(run.open_cache().rows.split) == "test")
    rows = np.random.default_rng(0).permutation(test)[: arguments.rows].tolist()
    print(f"{run.head_name} on {run.device}")
    with torch.inference_mode():
        report(run, rows, ())
        report(run, rows, NEW_OBJECTS)


if __name__ == "__main__":
    main()
