"""What int8 does to search and to `dhd-plus`, on two caches of one labelled manifest.

dhd extract MANIFEST -o FLOAT --precision float32
dhd extract MANIFEST -o INT8 --precision int8
python -m benchmarks.extract.int8_quality FLOAT INT8 MANIFEST FOLDER

Search ranks all clips for each pair's sentence. The splits are those of compare_heads.py.
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

import dhd
from benchmarks.evaluate.compare_heads import split_manifests
from benchmarks.search.quality import unit
from dhd.manifest.prompts import Prompter
from dhd.manifest.vocabulary import Vocabulary


def search_precision(cache):
    labels = list(zip(cache.rows.condition, cache.rows.object, strict=True))
    searcher, prompter = dhd.Searcher(cache), Prompter(Vocabulary.of_pairs(set(labels)))
    precisions = []
    for pair in sorted(set(labels)):
        hits = searcher.search(prompter.pair(*pair).removeprefix("a photo of "), top=len(labels))
        right = np.array([labels[hit.row] == pair for hit in hits])
        precisions.append((right.cumsum() / np.arange(1, len(right) + 1))[right].mean())
    return 100 * np.mean(precisions)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    for name in ("float", "int8", "manifest", "folder"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--splits", type=int, default=5)
    options = parser.parse_args()
    logging.getLogger("dhd").setLevel(logging.ERROR)
    exact, int8 = (
        dhd.FeatureCache(path).relabelled(options.manifest)
        for path in (options.float, options.int8)
    )
    cosines = np.prod([unit(c.features[:].astype(np.float32)) for c in (exact, int8)], 0).sum(-1)
    print(f"Cosine: mean {cosines.mean():.4f}, lowest {cosines.min():.4f}")
    ours, theirs = search_precision(int8), search_precision(exact)
    print(f"Search mAP: float32 {theirs:.2f}, int8 {ours:.2f} ({ours / theirs:.1%})", flush=True)

    aucs = defaultdict(list)
    for split, manifest in enumerate(
        split_manifests(options.manifest, options.folder, options.splits)
    ):
        for name, cache in (("float32", exact), ("int8", int8)):
            folder = options.folder / f"{name}-{split}"
            run = dhd.fit(cache, folder, head="dhd-plus", manifest=manifest)
            # `dhd predict` embeds new media in float32, whatever the run was trained on.
            tested = {name: cache} | ({"int8, tested in float32": exact} if cache is int8 else {})
            for case, features in tested.items():
                on = {"cache": features.relabelled(manifest)}
                aucs[case].append(
                    [
                        run.evaluate(split=part, world=world, **on).to_json()["auc"]
                        for part, world in (("val", "closed"), ("test", "closed"), ("test", "open"))
                    ]
                )
                print(split, case, np.round(aucs[case][-1], 2), flush=True)
    for case, values in aucs.items():
        means = np.mean(values, 0)
        shares = 100 * means / np.mean(aucs["float32"], 0)
        print(f"AUC on val, test and open test, {case}: {means.round(2)}, {shares.round(1)} %")


if __name__ == "__main__":
    main()
