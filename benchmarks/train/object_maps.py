"""How often an object's attention map peaks on it, for objects on a white ground.

CACHE has a fine grid, and the runs' encoder. The object is whatever is not white, so give
--skip for conditions that draw anything else.
"""

import argparse
from collections import defaultdict

import numpy as np
from PIL import Image

import dhd
from dhd.media.preprocessing import Preprocessing
from dhd.media.thumbnails import encoder_frames

WHITE = 235


def object_cells(cache, row):
    """(frames, N x N) whether at least half of each cell is not white."""
    rows, size = cache.rows, cache.grid_size
    fitting = Preprocessing(**cache.identity.preprocessing)
    place = rows.path[row], rows.start[row], rows.end[row]
    frames = encoder_frames(*place, cache.identity.frames, fitting, fitting.height)
    masks = [Image.fromarray((np.min(frame, 2) < WHITE).astype("f")) for frame in frames]
    shares = [mask.resize((size, size), Image.Resampling.BOX) for mask in masks]
    return np.reshape(shares, (len(frames), -1)) >= 0.5


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cache")
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--skip", action="append", default=[], metavar="CONDITION")
    options = parser.parse_args()
    cache = dhd.FeatureCache(options.cache)
    runs, rows = [dhd.Run.load(path) for path in options.runs], cache.rows
    hits = defaultdict(list)
    for row in range(len(cache)):
        if rows.split[row] != "test" or rows.condition[row] in options.skip:
            continue
        cells = object_cells(cache, row)
        hits["a cell at random"] += cells.mean(1).tolist()
        middle = cells[:, cells.shape[1] // 2]
        hits["the middle cell"] += middle.tolist()
        for run in runs:
            words = {"condition": rows.condition[row], "object": rows.object[row]}
            heat = np.reshape(run.explain(row, cache=cache, **words).regions["object"], cells.shape)
            found = cells[np.arange(len(cells)), heat.argmax(1)]
            hits[run.head_name] += found.tolist()
            hits[f"{run.head_name}, where the middle misses"] += found[~middle].tolist()
    for name, own in hits.items():
        print(f"{name}: on the object in {100 * np.mean(own):.1f}% of {len(own):,} frames")


if __name__ == "__main__":
    main()
