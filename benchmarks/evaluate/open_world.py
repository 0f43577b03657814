"""Open-world evaluation: its time, memory, agreement with dense scores, and the cost of extras.

python -m benchmarks.evaluate.open_world CACHE RUN [--device cuda]
"""

import json
import subprocess
import sys
import time
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch

import dhd
from benchmarks.shared.runs import synthetic_parser, trained_run
from dhd.evaluate.benchmark import Benchmark
from dhd.manifest.samples import Samples
from dhd.metrics.bias_sweep import compute_metrics

SUBSET = 500


def whole_command(run, world, *flags):
    """The result, seconds and peak resident bytes of `dhd eval`, in a process of its own."""
    options = ("--world", world, "--json", "--device", str(run.device), *flags)
    started, peak = time.perf_counter(), 0
    command = [sys.executable, "-m", "dhd", "eval", str(run.path), *options]
    with psutil.Popen(command, stdout=subprocess.PIPE) as process:
        while process.poll() is None:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.02)
        return json.load(process.stdout), time.perf_counter() - started, peak


@torch.inference_mode()
def compare_with_dense(run):
    """Takes the best seen and unseen pair of each whole grid, with none of evaluation's code."""
    benchmark = Benchmark(run, run.head, run.open_cache(), is_own=True)
    test = benchmark.samples("test")
    subset = Samples(test.rows[:SUBSET], test.pairs[:SUBSET], 0)
    started = time.perf_counter()
    (outcomes,) = benchmark.judge([benchmark.world(None, is_open=True)], subset)
    fast = time.perf_counter() - started

    prior = 0 if run.prior is None else run.prior
    words, seen = run.head.encode_words(benchmark.lexicon), benchmark.seen.flatten()
    chosen = iter(
        torch.from_numpy(np.stack([outcomes.best_seen, outcomes.best_unseen], 1)).split(4)
    )
    started, shortfalls = time.perf_counter(), []
    for batch in benchmark.batches(subset):
        for features, pairs in zip(batch.split(4), chosen, strict=False):
            grid = (run.head.scores(features, words) + prior).flatten(1)
            best = [grid.masked_fill(out, -torch.inf).amax(1) for out in (~seen, seen)]
            shortfalls.append(torch.stack(best, 1) - grid.gather(1, pairs.to(run.device)))
    dense = time.perf_counter() - started
    print(
        f"On {len(subset):,} clips, the best seen and unseen pair score within "
        f"{torch.cat(shortfalls).abs().max():.1e} of the dense maxima, {dense / fast:.0f}x as fast."
    )
    metrics = dhd.CompositionMetrics(benchmark.seen.cpu(), None)
    objects = len(run.vocabulary.objects)
    labels = iter(torch.from_numpy(subset.pairs).split(4))
    for batch in benchmark.batches(subset):
        for features, pairs in zip(batch.split(4), labels, strict=False):
            scores = run.head.scores(features, words) + prior
            metrics.update(scores.cpu(), pairs // objects, pairs % objects)
    print(
        f"Their AUC: {compute_metrics(outcomes, objects, 'standard').auc:.4f}, "
        f"and from dense scores {metrics.compute().auc:.4f}."
    )


def main():
    run = trained_run(synthetic_parser(__doc__).parse_args())
    result, seconds, peak = whole_command(run, "open")
    print(
        f"{run.head_name} on {run.device}: {result['seen_samples'] + result['unseen_samples']:,} "
        f"clips x {result['candidates']:,} pairs in {seconds:.1f} s, with {peak / 1e9:.2f} GB "
        f"resident at the peak, features included. AUC {result['auc']:.2f}."
    )
    compare_with_dense(run)
    for world, plain in (("open", seconds), ("closed", whole_command(run, "closed")[1])):
        with TemporaryDirectory() as folder:
            for flags in (["--ci"], ["--predictions", f"{folder}/samples.csv"]):
                ratio = whole_command(run, world, *flags)[1] / plain
                print(f"The {world} world with {flags[0]}: {ratio:.2f} times its {plain:.1f} s.")


if __name__ == "__main__":
    main()
