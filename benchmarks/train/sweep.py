"""A sweep, against training and evaluating the same runs one by one.

    python -m benchmarks.train.sweep CACHE [--scale 0.1] [--device cuda]

CACHE is made synthetically if it does not exist. The single runs share this warm process, which
flatters them: as commands, each would also import torch and start the device.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import dhd
from benchmarks.shared.synthetic import make_cache
from dhd.base.device import denormals_flushed
from dhd.sweep.plan import Plan
from dhd.sweep.results import list_failures, read_results
from dhd.sweep.runner import run_sweep

WORLDS = ("closed", "open")


def single_run(arguments, output, head, seed, epochs):
    """By world, the test AUC."""
    options = {"head": head, "seed": seed, "config": {"epochs": epochs}, "device": arguments.device}
    run = dhd.fit(arguments.cache, output, **options)
    return {world: run.evaluate(world=world).auc for world in WORLDS}


@denormals_flushed()  # before making the cache starts torch's threads
def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--head", default="dhd,dhd-plus", metavar="A,B")
    parser.add_argument("--seeds", type=int, default=2, help="how many")
    parser.add_argument("--epochs", type=int, default=2)
    arguments = parser.parse_args()
    heads, seeds = arguments.head.split(","), list(range(arguments.seeds))
    clips = len(make_cache(arguments.cache, arguments.scale))
    print(
        f"{', '.join(heads)} x {len(seeds)} seeds x {arguments.epochs} epochs "
        f"on {arguments.device}, {clips:,} clips"
    )
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for head in heads:  # so that neither side pays for first uses
            single_run(arguments, folder / f"warm-{head}", head, 0, 1)

        plan = Plan({"epochs": arguments.epochs}, {"head": heads, "seed": seeds})
        started = time.perf_counter()
        failed = run_sweep(arguments.cache, folder / "sweep", plan, device=arguments.device)
        swept, results = time.perf_counter() - started, read_results(folder / "sweep")
        if failed:
            raise SystemExit(f"{failed} runs failed: {list_failures(results)}")
        print(f"The sweep: {swept:.1f} s")

        started = time.perf_counter()
        singles = {
            head: [
                single_run(arguments, folder / f"{head}-{seed}", head, seed, arguments.epochs)
                for seed in seeds
            ]
            for head in heads
        }
        alone = time.perf_counter() - started
    print(f"dhd.fit and evaluate for each run: {alone:.1f} s, {alone / swept:.2f} x the sweep")
    for result in results:
        for world in WORLDS:
            single = statistics.mean(aucs[world] for aucs in singles[result.trial.head])
            print(
                f"{result.trial.head}, {world} world: test AUC "
                f"{result.metric('test', world, 'auc').mean:.3f}, and one by one {single:.3f}"
            )


if __name__ == "__main__":
    main()
