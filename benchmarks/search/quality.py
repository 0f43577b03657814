"""Search mAP of a trained head against bare text: by labels a pair, and for held-out words.

    python -m benchmarks.search.quality CACHE FOLDER MANIFEST...

The cache must be aligned. Each manifest is one split, and figures are means over them. A query
ranks the test clips, and `also_true` pairs count as right. "Bare text" is the cosine between the
mean frame and "a photo of a person opening a door", each centred, computed here without any head.
"""

import argparse
import logging
from collections import defaultdict
from pathlib import Path

import numpy as np

import dhd
from dhd.evaluate.also_true import also_true
from dhd.manifest.prompts import Prompter
from dhd.manifest.vocabulary import Vocabulary, split_pairs

KINDS = ("condition", "object")


def unit(vectors):
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


class Split:
    def __init__(self, cache, manifest):
        self.cache = cache.relabelled(manifest)
        self.rows = rows = self.cache.rows
        self.labels = list(zip(rows.condition, rows.object, strict=True))
        self.test = np.flatnonzero(np.array(rows.split) == "test")
        self.seen, self.queries = split_pairs(rows, "train"), sorted(split_pairs(rows, "test"))
        self.vocabulary = words = Vocabulary.of_pairs(self.seen)
        self.shows = np.zeros((len(rows), *words.shape), bool)
        clip, pair = also_true(rows, self.test, words).T
        self.shows.reshape(len(rows), -1)[self.test[clip], pair] = True
        self.shows[self.test, *words.encode([self.labels[i] for i in self.test]).T] = True

        frames = unit(unit(self.cache.features[:].astype(np.float32)).mean(1))
        self.frames = unit(frames - frames[np.array(rows.split) == "train"].mean(0))
        prompter = Prompter(words)
        prompts = cache.embed_text("pair", [prompter.pair(*pair) for pair in self.queries])
        self.prompts = dict(zip(self.queries, prompts - prompts.mean(0), strict=True))

    def mean_precision(self, queries, run=None):
        """The mAP of a run's or a searcher's search, or of bare text."""
        precisions = []
        for condition, obj in queries:
            if run is None:
                scores = self.frames[self.test] @ self.prompts[condition, obj]
            else:  # rows with the same times are one hit
                text = Prompter(self.vocabulary).pair(condition, obj)
                given = {"cache": self.cache} if isinstance(run, dhd.Run) else {}
                hits = run.search(text, where={"split": "test"}, top=len(self.test), **given)
                by_clip = {self.cache.keys[hit.row]: hit.score for hit in hits}
                scores = np.array([by_clip[key] for key in self.cache.keys[self.test]])
            ranked = self.test[np.argsort(-scores)]
            right = self.shows[ranked, *self.vocabulary.encode([(condition, obj)])[0]]
            precisions.append((right.cumsum() / np.arange(1, len(right) + 1))[right].mean())
        return 100 * np.mean(precisions)

    def manifest(self, kept):
        columns = ("path", "start", "end", *KINDS, "split")
        return [{name: getattr(self.rows, name)[i] for name in columns} for i in kept]

    def with_few_labels(self, count):
        """At most `count` rows of each pair in train, and as few in val."""
        taken = defaultdict(list)
        for i in np.random.default_rng(0).permutation(len(self.rows)):
            taken[self.rows.split[i], self.labels[i]].append(i)
        parts = (
            rows if split == "test" else rows[:count] for (split, _), rows in taken.items() if split
        )
        return self.manifest(sorted(i for rows in parts for i in rows))

    def without(self, held):
        """Also without the other words that only these brought to training."""
        known = Vocabulary.of_pairs(
            p for p in self.seen if p[0] not in held[0] and p[1] not in held[1]
        )
        is_known = known.encode(self.labels).min(1) >= 0
        return self.manifest(np.flatnonzero(is_known & (np.array(self.rows.split) != "")))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cache")
    parser.add_argument("folder", type=Path, help="for the runs; finished ones are reused")
    parser.add_argument("manifests", nargs="+")
    parser.add_argument("--head", default="dhd-plus")
    parser.add_argument("--labels", type=int, nargs="*", default=[1, 4, 16])
    options = parser.parse_args()
    logging.getLogger("dhd").setLevel(logging.ERROR)
    cache, table = dhd.FeatureCache(options.cache), defaultdict(list)
    for number, manifest in enumerate(options.manifests):
        split = Split(cache, manifest)
        searcher = dhd.Searcher(split.cache)

        def fit(name, rows, number=number):
            return dhd.fit(
                cache, options.folder / f"{number}-{name}", head=options.head, manifest=rows
            )

        groups = [[q for q in split.queries if (q in split.seen) == s] for s in (True, False)]
        table["Bare text: seen, unseen pairs"].append([split.mean_precision(g) for g in groups])
        for count in (*options.labels, "all"):
            run = fit(count, manifest if count == "all" else split.with_few_labels(count))
            found = run.evaluate(retrieval=True, manifest=manifest).retrieval
            table[f"{count} labels a pair"].append([found[k]["map"] for k in ("seen", "unseen")])
        sides = split.vocabulary.conditions, split.vocabulary.objects
        # Each split holds out another fifth of the words.
        held = [
            set(np.random.default_rng(0).permutation(words)[number % 5 :: 5]) for words in sides
        ]
        run = fit("new-words", split.without(held))
        for side, kind in enumerate(KINDS):
            queries = [query for query in split.queries if query[side] in held[side]]
            both = [split.mean_precision(queries, own) for own in (None, searcher, run)]
            table[f"Pairs with a new {kind}: bare text, no run, run"].append(both)
    for name, rows in table.items():
        print(
            f"{name:53}",
            *(f"{x:5.1f}" for x in np.mean(rows, 0)),
            " by split:",
            np.round(rows, 1).tolist(),
        )


if __name__ == "__main__":
    main()
