"""The time and memory of a whole `dhd train` with dhd-plus, at C-EgoExo's scale and at a tenth.

    python -m benchmarks.train.scale FOLDER

The synthetic caches (3.5 GB) are made in FOLDER if they are not there. Linux only.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path


def train(cache, head):
    """Seconds, peak resident GB, the longest wait for a line of progress, and the result."""
    with tempfile.TemporaryDirectory() as run:
        command = [sys.executable, "-m", "dhd", "train", cache, "-o", run, "--head", head, "--json"]
        times = [time.perf_counter()]
        with tempfile.TemporaryFile("w+") as output:
            process = subprocess.Popen(command, stdout=output, stderr=subprocess.PIPE, text=True)
            for line in process.stderr:
                times.append(time.perf_counter())
                print(f"{times[-1] - times[0]:6.0f} s  {line}", end="", file=sys.stderr, flush=True)
            _, status, usage = os.wait4(process.pid, 0)
            if status:
                raise SystemExit("Training failed.")
            times.append(time.perf_counter())
            output.seek(0)
            silence = max(b - a for a, b in pairwise(times))
            return times[-1] - times[0], usage.ru_maxrss * 1024 / 1e9, silence, json.load(output)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--head", default="dhd-plus")
    parser.add_argument("--scales", type=float, nargs="+", default=[0.1, 1.0])
    options = parser.parse_args()
    first = None
    for scale in options.scales:
        cache = options.folder / f"scale-{scale:g}"
        maker = [sys.executable, "-m", "benchmarks.shared.synthetic"]
        subprocess.run([*maker, cache, "--scale", str(scale)], check=True)
        seconds, peak, silence, result = train(cache, options.head)
        first = first or seconds
        areas = (f"{metrics['auc']:.1f} {world}" for world, metrics in result["validation"].items())
        print(
            f"Scale {scale:g}: {seconds:.0f} s ({seconds / first:.1f} times the first), "
            f"{peak:.1f} GB, at most {silence:.0f} s without a line. "
            f"Val AUC {', '.join(areas)}.",
            flush=True,
        )


if __name__ == "__main__":
    main()
