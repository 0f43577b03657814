"""Time opening a cache, and `dhd extract` with nothing to do, at 38,700 and 387,000 rows.

The rows are either 76 clips to a take, as in C-EgoExo, or one file each. The media are real but
tiny, and the features are filled in rather than encoded: neither command reads them. The baseline
reads the manifest with the csv module and stats each file. Times include starting Python.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks.shared.takes import SMALL_CLIP, copies, seeded_clip, write_clips, write_take
from dhd.api.build_cache import build_cache
from dhd.cache.shards import write_shard
from dhd.extract.launch import detect_launch
from dhd.extract.settings import Settings
from dhd.extract.sources import Sources
from dhd.manifest.read_write import read_manifest

CLIPS_PER_TAKE, ROWS_PER_SHARD, DIM = 76, 400, 8

OPEN = "import dhd, sys; assert dhd.FeatureCache(sys.argv[1]).present.all()"
BASELINE = (
    "import csv, os, sys\n"
    "for path in {row['path'] for row in csv.DictReader(open(sys.argv[1]))}: os.stat(path)"
)


def clips_of_takes(folder, rows):
    take = write_take(folder / "take.mp4", seconds=8, fps=1, size=(16, 16))
    takes = copies(take, -(-rows // CLIPS_PER_TAKE))
    return [(t, n / 20, n / 20 + 4) for t in takes for n in range(CLIPS_PER_TAKE)][:rows]


def a_file_each(folder, rows):
    clip = write_take(folder / "clip.mp4", seconds=1, fps=1, size=(16, 16))
    return [(path, "", "") for path in copies(clip, rows)]


def finish_cache(folder, clips, encoder):
    cache = folder / "cache"
    build_cache(write_clips(folder / "first.csv", clips[:1]), cache, encoder=encoder, device="cpu")
    manifest = write_clips(folder / "manifest.csv", clips)
    rows = read_manifest(manifest)
    found = Sources(rows, cache, 8, Settings(), detect_launch())
    found.save()
    for keys in np.array_split(found.keys(rows), -(-len(rows) // ROWS_PER_SHARD)):
        write_shard(cache, keys, np.ones((len(keys), 8, DIM), np.float16))
    build_cache(manifest, cache, encoder=encoder, device="cpu")


def seconds(*arguments):
    """By the clock, and of CPU."""
    began, cpu = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - began, sum(os.times()[2:4]) - cpu


def prepared(root, most):
    """(name, manifest, cache, encoder) for each layout and size, made unless it is there."""
    model = root / "model"
    if not model.exists():
        seeded_clip(model, SMALL_CLIP | {"embed_dim": DIM})
    for layout in (clips_of_takes, a_file_each):
        for rows in (most // 10, most):
            folder, encoder = root / f"{layout.__name__}-{rows}", f"local-dir:{model}"
            if not folder.exists():
                folder.mkdir()
                finish_cache(folder, layout(folder, rows), encoder)
            yield folder.name, folder / "manifest.csv", folder / "cache", encoder


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=387_000)
    parser.add_argument("--folder", type=Path, help="an existing folder that keeps the caches")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = options.folder or Path(scratch)
        for name, manifest, cache, encoder in prepared(root, options.rows):
            opening = seconds("-c", OPEN, cache)
            rerun = seconds("-m", "dhd", "extract", manifest, "-o", cache, "--encoder", encoder)
            baseline = seconds("-c", BASELINE, manifest)
            print(
                "{:22} opens in {:.2f} s ({:.2f} of CPU), reruns in {:.1f} s ({:.1f} of CPU), "
                "baseline {:.2f} s ({:.2f} of CPU)".format(name, *opening, *rerun, *baseline),
                flush=True,
            )


if __name__ == "__main__":
    main()
