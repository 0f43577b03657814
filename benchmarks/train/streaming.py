"""Training within a memory budget, against the same training with all features in memory.

    python -m benchmarks.train.streaming CACHE [--scale 0.25] [--memory-gb 0.1] [--device cuda]

CACHE is made synthetically if it does not exist. Each case runs in a process of its own. While
streaming, the system's copy of the cache's files is dropped every second, so that the reads go
to the disk as they would for a cache larger than memory. Linux only.
"""

import argparse
import multiprocessing
import os
import resource
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import dhd
from benchmarks.shared.synthetic import make_cache
from dhd.runs.batches import row_bytes


def keep_dropping(cache):
    while True:
        for path in (cache / "shards").glob("*.h5"):
            with path.open("rb") as file:
                os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
        time.sleep(1)


def train(arguments, memory_gb, streams):
    """The last epoch's seconds and validation AUC, and the process's peak memory in GB."""
    if streams:
        threading.Thread(target=keep_dropping, args=(arguments.cache,), daemon=True).start()
    config = {"width": 256, "batch_size": 256, "epochs": arguments.epochs, "memory_gb": memory_gb}
    with tempfile.TemporaryDirectory() as folder:
        last = dhd.fit(arguments.cache, folder, config=config, device=arguments.device).history[-1]
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    return last["seconds"], last["val"]["auc"], peak


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache", type=Path)
    parser.add_argument("--scale", type=float, default=1.0)
    parser.add_argument("--memory-gb", type=float, default=0.4)
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()

    def apart(function, *values):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            return process.submit(function, *values).result()

    cache = apart(make_cache, arguments.cache, arguments.scale)
    features_gb = sum(s in ("train", "val") for s in cache.rows.split) * row_bytes(cache) / 1e9
    print(f"{features_gb:.2f} GB of train and val features; budget {arguments.memory_gb} GB")
    cases = {
        "in memory": apart(train, arguments, 2 * features_gb, False),
        "streaming": apart(train, arguments, arguments.memory_gb, True),
    }
    for name, (seconds, auc, peak) in cases.items():
        print(f"{name}: {seconds:.1f} s an epoch, val AUC {auc:.1f}, peak memory {peak:.2f} GB")
    print(f"streaming reaches {cases['in memory'][0] / cases['streaming'][0]:.0%} of the rate")
    if arguments.device == "cpu":
        rest = cases["in memory"][2] - features_gb
        print(
            f"Python, torch, the rows and the head take {rest:.2f} GB; "
            f"streaming adds {cases['streaming'][2] - rest:.2f} GB to that"
        )


if __name__ == "__main__":
    main()
