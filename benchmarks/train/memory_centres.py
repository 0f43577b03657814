"""The AUC of dhd-plus's memory alone: exact, and with a quarter as many centres as clips.

python -m benchmarks.train.memory_centres CACHE MANIFEST...
"""

import argparse
import logging
import tempfile

import numpy as np

import dhd

MEMORY_ALONE = {"memory_share": 1, "width": 1, "epochs": 1} | dict.fromkeys(
    ("prototypes", "text_score", "tune_weights", "pair_prior"), False
)


def areas(cache, manifest, size):
    with tempfile.TemporaryDirectory() as folder:
        config = MEMORY_ALONE | {"memory_size": size}
        run = dhd.fit(cache, folder, head="dhd-plus", manifest=manifest, config=config)
        return [run.evaluate(world=world).auc for world in ("closed", "open")]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache")
    parser.add_argument("manifests", nargs="+")
    options = parser.parse_args()
    logging.getLogger("dhd").setLevel(logging.ERROR)
    cache, results = dhd.FeatureCache(options.cache), []
    for manifest in options.manifests:
        clips = cache.relabelled(manifest).rows.split.count("train")
        results.append([areas(cache, manifest, size) for size in (clips, clips // 4)])
    for world, exact, quarter in zip(("Closed", "Open"), *np.mean(results, 0), strict=True):
        print(f"{world} AUC: {exact:.2f} exact, {quarter:.2f} on centres ({quarter / exact:.0%})")


if __name__ == "__main__":
    main()
