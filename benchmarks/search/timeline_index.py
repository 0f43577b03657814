"""The time and memory of `dhd index RUN` on a synthetic timeline, against a tenth of it.

python -m benchmarks.search.timeline_index FOLDER [--hours 1000] [--head dhd-plus] [--clips]

A run of the timeline uses the cache's index. One that trained on `--clips` has its own.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import dhd
from benchmarks.search.timeline import DIM, make_cache
from benchmarks.shared.write_cache import write_cache
from dhd.cache.text import add_text

CONDITIONS, OBJECTS, LABELS = 10, 10, 200


def trained_run(folder, hours, head, on_clips):
    cache, rng = folder / f"cache-{hours}", np.random.default_rng(0)
    if not (cache / "rows.h5").exists():
        make_cache(cache, hours, noise_only=False)
    words = {"condition": CONDITIONS, "object": OBJECTS}
    text = {k: {f"{k}{i}": rng.standard_normal(DIM) for i in range(n)} for k, n in words.items()}
    add_text(cache, text)
    labels = [
        {"path": f"/footage/{i % 5}.mp4", "start": 16 * i, "end": 16 * i + 8, "split": "train"}
        | {kind: f"{kind}{rng.integers(count)}" for kind, count in words.items()}
        for i in range(LABELS)
    ]
    data, run = dhd.FeatureCache(cache), folder / f"run-{hours}"
    if on_clips:
        cut, labels = data.relabelled(labels), None
        clips = folder / f"clips-{hours}"
        data = write_cache(clips, cut.rows, [cut.features[:]], text, aligned=True)
    dhd.fit(data, run, head=head, manifest=labels, config={"epochs": 2}, overwrite=True)
    return run, cache


def index(run, cache):
    """Seconds of CPU, and the peak in GB."""
    command = "dhd", "index", run, "--cache", cache, "--rebuild"
    process = subprocess.Popen([sys.executable, "-m", *command])
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e6


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the caches, which are kept, and the runs")
    parser.add_argument("--hours", type=int, default=1000)
    parser.add_argument("--head", default="dhd-plus")
    parser.add_argument("--clips", action="store_true")
    options, spent = parser.parse_args(), []
    for hours in (options.hours // 10, options.hours):
        seconds, peak = index(*trained_run(options.folder, hours, options.head, options.clips))
        print(f"{hours:,} hours: {seconds:.0f} s of CPU, peak {peak:.2f} GB", flush=True)
        spent.append(seconds)
    print(f"Ten times the footage takes {spent[1] / spent[0]:.1f} times the CPU")


if __name__ == "__main__":
    main()
