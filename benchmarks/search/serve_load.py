"""`dhd serve`: a search while another client opens a video of 24 hours, or converts one.

python -m benchmarks.search.serve_load FOLDER [--hours 24]

The footage is synthetic. Searches come ten a second, far more often than a person's.
"""

import argparse
import statistics
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import numpy as np

import dhd
from benchmarks.search.serve import server
from benchmarks.shared.runs import timed
from benchmarks.shared.takes import write_take
from dhd.cache.writer import write_timelines
from dhd.encoders.identity import Identity
from dhd.manifest.read_write import read_manifest

DIM, WORDS, LABELS, TAKE_SECONDS, ROUNDS, SEARCHES = 512, 10, 200, 12, 3, 30


def trained_run(folder, hours):
    """Row 0 is the long video, and row 1 a real file of 1080p."""
    if not (folder / "run/indexes").exists():
        folder.mkdir(parents=True, exist_ok=True)
        take = write_take(folder / "take.mkv", seconds=TAKE_SECONDS, size=(1920, 1080))
        rows = read_manifest([{"path": folder / "day.mp4"}, {"path": take}])
        rng, kinds = np.random.default_rng(0), ("condition", "object")
        videos = [rng.standard_normal((n, DIM), np.float32) for n in (3600 * hours, TAKE_SECONDS)]
        text = {k: {f"{k}{i}": rng.standard_normal(DIM) for i in range(WORDS)} for k in kinds}
        identity, cache = Identity(frames=8, dim=DIM, text_dim=DIM), folder / "cache"
        write_timelines(cache, identity, 1, rows, lambda row: [videos[row]], text)
        labels = [
            {"path": rows.path[0], "start": 16 * i, "end": 16 * i + 8, "split": "train"}
            | {kind: f"{kind}{rng.integers(WORDS)}" for kind in kinds}
            for i in range(LABELS)
        ]
        dhd.fit(cache, folder / "run", manifest=labels, config={"epochs": 2}, device="cpu").index()
    return dhd.Run.load(folder / "run", device="cpu")


def search_times(ask, numbers):
    times = []
    for _, number in zip(range(SEARCHES), numbers, strict=False):
        pair = f"condition=condition{number % WORDS}&object=object{number // WORDS % WORDS}"
        times.append(timed(ask, [f"/api/search?{pair}"], warm=False)[1])
        time.sleep(0.1)
    return times


def while_busy(ask, paths, numbers):
    """The searches' times while another client asks for each of `paths` again and again."""
    is_over = False

    def keep_asking(path):
        while not is_over:
            ask(path.format(next(numbers) / 1000))  # a new span each time, or it would be cached

    with ThreadPoolExecutor(len(paths)) as pool:
        others = [pool.submit(keep_asking, path) for path in paths]
        times = search_times(ask, numbers)
        is_over = True
    for other in others:
        other.result()
    return times


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("folder", type=Path, help="for the cache and the run, which are kept")
    parser.add_argument("--hours", type=int, default=24)
    options, numbers = parser.parse_args(), count()
    run = trained_run(options.folder, options.hours)
    loads = {
        "alone": [],
        "opening": ["/page/videos/0/events", "/page/videos/0/scores?object=object1"],
        "converting": ["/media/1/span?start={}&end=8"],
    }
    times = {name: [] for name in loads}
    labels, cache = options.folder / "labels.csv", options.folder / "cache"
    with server(run, labels, "--cache", cache) as (_, ask):
        search_times(ask, numbers)
        for _ in range(ROUNDS):  # in turn, so that a busy machine slows all alike
            for name, paths in loads.items():
                times[name] += (
                    while_busy(ask, paths, numbers) if paths else search_times(ask, numbers)
                )
    for name, spent in times.items():
        median, usual = statistics.median(spent), statistics.median(times["alone"])
        print(
            f"{name:10} median {median:.1f} ms ({median / usual:.2f} times), "
            f"p95 {np.percentile(spent, 95):.1f} ms, longest {max(spent):.1f} ms"
        )


if __name__ == "__main__":
    main()
