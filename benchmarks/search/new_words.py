"""Accuracy for wholly new words, and search precision for unseen pairs, on a labelled cache.

    python -m benchmarks.search.new_words CACHE FOLDER [--head dhd] [--folds 5]

Each fold trains without a fifth of the conditions and a fifth of the objects. Those words are then
added by their text alone, and judged on the test clips that show them.
"""

import argparse
import csv
import logging
import math
from collections import defaultdict
from pathlib import Path
from statistics import mean

import numpy as np

import dhd
from dhd.manifest.vocabulary import split_pairs

KINDS = ("condition", "object")


def precision_at_5(run, cache, split="test", **query):
    """With what a random ranking would get."""
    rows = cache.rows
    shows = np.logical_and.reduce([np.array(rows.column(k)) == word for k, word in query.items()])
    hits = run.search(**query, top=5, where={"split": split} if split else None, cache=cache)
    searched = shows[np.array(rows.split) == split] if split else shows
    return shows[[hit.row for hit in hits]].mean(), searched.mean()


def without(cache, held, path):
    """A manifest of the rows that show no held word."""
    rows = cache.rows
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(("path", "start", "end", *KINDS, "split"))
        for i in range(len(rows)):
            if rows.condition[i] not in held["condition"] and rows.object[i] not in held["object"]:
                times = ("" if math.isnan(t[i]) else t[i] for t in (rows.start, rows.end))
                writer.writerow(
                    (rows.path[i], *times, rows.condition[i], rows.object[i], rows.split[i])
                )
    return path


def judge_fold(run, cache, held, results):
    rows = cache.rows
    for kind, other in (KINDS, KINDS[::-1]):
        labels, partners = rows.column(kind), rows.column(other)
        known_partners = set(getattr(run.vocabulary, f"{other}s"))
        clips = [
            i
            for i, split in enumerate(rows.split)
            if split == "test" and labels[i] in held[kind] and partners[i] in known_partners
        ]
        words = len(getattr(run.vocabulary, f"{kind}s")) + len(held[kind])
        added = {f"add_{kind}s": held[kind]}
        ranked = run.predict(clips, top=words * len(known_partners), cache=cache, **added)
        for clip, pairs in zip(clips, ranked, strict=True):
            named = [getattr(pair, kind) for pair in pairs]
            first_new = next(word for word in named if word in held[kind])
            results[f"new {kind}: top-1 among all words"].append(
                (named[0] == labels[clip], 1 / words)
            )
            results[f"new {kind}: top-1 among the new"].append(
                (first_new == labels[clip], 1 / len(held[kind]))
            )
        for word in held[kind]:
            results[f"new {kind}: search P@5, alone"].append(
                precision_at_5(run, cache, **{kind: word})
            )
        for word, partner in sorted({(labels[i], partners[i]) for i in clips}):
            query = {kind: word, other: partner}
            results[f"new {kind}: search P@5, in a pair"].append(
                precision_at_5(run, cache, **query)
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache")
    parser.add_argument("folder", type=Path, help="for the runs; finished ones are reused")
    parser.add_argument("--head", default="dhd")
    parser.add_argument("--folds", type=int, default=5, help="how many of the five to run")
    parser.add_argument("--device", default="cpu")
    arguments = parser.parse_args()
    logging.getLogger("dhd").setLevel(logging.ERROR)
    cache, folder = dhd.FeatureCache(arguments.cache), arguments.folder
    options = {"head": arguments.head, "device": arguments.device}

    run, results = dhd.fit(cache, folder / "all", **options), defaultdict(list)
    run.index()
    for condition, obj in sorted(
        split_pairs(cache.rows, "test") - split_pairs(cache.rows, "train")
    ):
        for name, split in (("test clips", "test"), ("all clips", None)):
            found = precision_at_5(run, cache, split, condition=condition, object=obj)
            results[f"unseen pair: search P@5, {name}"].append(found)

    rng = np.random.default_rng(0)
    sides = {kind: rng.permutation(getattr(run.vocabulary, f"{kind}s")).tolist() for kind in KINDS}
    for fold in range(arguments.folds):
        held = {kind: words[fold::5] for kind, words in sides.items()}
        manifest = without(cache, held, folder / f"fold{fold}.csv")
        lacking = dhd.fit(cache, folder / f"fold{fold}", manifest=manifest, **options)
        judge_fold(lacking, cache, held, results)
    for name, pairs in results.items():
        measured, chance = (100 * mean(map(float, column)) for column in zip(*pairs, strict=True))
        print(f"{name:42} {measured:5.1f}%  chance {chance:4.1f}%  n={len(pairs)}")


if __name__ == "__main__":
    main()
