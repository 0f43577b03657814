"""What training on a timeline adds to bare text: with few labels, by frame mAP, and on moments.

    python -m benchmarks.search.labels TIMELINE MANIFEST FOLDER [--moments FILE] [--split val|test]

A third of the videos are for test, and a third for val. Training takes its labels from those that
are not judged, and never from test. "Bare text" is the search of the cache with no run.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

import dhd
from benchmarks.shared.events import Events, third_of
from dhd.metrics.precision import average_precision
from dhd.search.engine import Engine
from dhd.search.moment_recall import moment_recall
from dhd.search.request import SearchRequest

UNSEEN_PAIRS, TOP = 30, 50


class Trial:
    def __init__(self, options):
        self.events, self.options = Events(options.timeline, options.manifest), options
        self.judged = ("test", "val").index(options.split)
        paths = [path for path in self.events.cache.rows.path if third_of(path) == self.judged]
        rows = [{"path": path} for path in dict.fromkeys(paths)]
        self.cache = self.events.cache.relabelled(rows)
        self.bare = Engine(self.cache, torch.device("cpu"))

    def training(self, pairs):
        return [row for row in self.events.labels(pairs) if third_of(row["path"]) > self.judged]

    def judging(self, pairs):
        rows = (row for row in self.events.labels(pairs) if third_of(row["path"]) == self.judged)
        return [row | {"split": "test"} for row in rows]

    def fit(self, labels, others=()):
        rows = [row | {"split": "train"} for row in labels] + list(others)
        settings = {"head": self.options.head, "config": {"epochs": 1}, "overwrite": True}
        return dhd.fit(self.events.cache, self.options.folder / "run", manifest=rows, **settings)

    def engine(self, run):
        return Engine(self.cache, run.device, run)

    def right(self, engine, pair):
        hits = engine.search(SearchRequest(self.events.sentence[pair], top=TOP))
        return self.events.found(pair, hits)

    def frame_map(self, engine, pairs):
        """Of a search's windows, each taken for its middle step."""
        timeline, precisions = self.cache.timeline, []
        for pair in pairs:
            rows = self.events.cache.relabelled(self.judging([pair]))
            shows = np.zeros(len(timeline), bool)
            for first, last in zip(*rows.row_steps(np.arange(len(rows))), strict=True):
                shows[first:last] = True
            scorer = engine.scorer(SearchRequest(self.events.sentence[pair], length=8)).scorer
            ids = scorer.corpus.ids(engine.clips.select())
            scores, middles = (
                scorer.scores_at(scorer.corpus, ids),
                ids + scorer.corpus.sizes(ids) // 2,
            )
            precisions += average_precision(scores[:, None], shows[middles, None]).tolist()
        return 100 * np.mean(precisions)


def few_labels(trial):
    common, rng = trial.events.common("all"), np.random.default_rng(0)
    print(f"Distinct events in the top {TOP} of other videos, bare text / run:")
    for count in (10, 30, 100):
        cells = []
        for size in (1, 2, 5):
            found = []
            for _ in range(trial.options.draws):
                pairs = [common[i] for i in rng.choice(len(common), size, replace=False)]
                labels = trial.training(pairs)
                run = trial.fit([labels[i] for i in rng.permutation(len(labels))[:count]])
                engines = trial.bare, trial.engine(run)
                found += [[trial.right(engine, pair) for engine in engines] for pair in pairs]
            cells.append("{} pairs {:.1f} / {:.1f}".format(size, *np.mean(found, 0)))
        print(f"  up to {count} labels:", ", ".join(cells), flush=True)


def all_labels(trial):
    events = trial.events
    pairs = [pair for pair in events.pairs if trial.judging([pair])]
    for seed in range(trial.options.seeds):
        rng, seen = np.random.default_rng(seed), set(events.pairs)
        for pair in (pairs[i] for i in rng.permutation(len(pairs))):
            is_spare = all(sum(p[side] == pair[side] for p in seen) > 1 for side in (0, 1))
            if is_spare and len(events.pairs) - len(seen) < UNSEEN_PAIRS:
                seen.remove(pair)
        run = trial.fit(trial.training(sorted(seen)), trial.judging(pairs))
        result = run.evaluate_timeline()
        bare = [trial.frame_map(trial.bare, [p for p in pairs if (p in seen) == s]) for s in (1, 0)]
        print(
            f"Frame mAP, seen / unseen pairs: {result['seen']['map']:.1f} / "
            f"{result['unseen']['map']:.1f}. Bare text {bare[0]:.1f} / {bare[1]:.1f}",
            flush=True,
        )
    spans = [(e.predictions[0], e) for e in run.predict_timeline(trial.cache)]
    for kind in (True, False):
        own = [((p.condition, p.object), e) for p, e in spans if p.seen == kind]
        shown = [(pair, events.shown(pair, span)) for pair, span in own]
        right = [event for event in shown if event[1]]
        total = len(trial.judging([pair for pair in pairs if (pair in seen) == kind]))
        print(
            f"predict --timeline, {'seen' if kind else 'unseen'} pairs: {len(own):,} spans, "
            f"precision {len(right) / max(len(own), 1):.0%}, recall {len(set(right)) / total:.0%}"
        )


def new_words(trial):
    events = trial.events
    for side, kind in enumerate(("condition", "object")):
        words, found = (
            np.random.default_rng(0).permutation(sorted({p[side] for p in events.pairs})),
            [],
        )
        for fold in range(3):
            new = [pair for pair in events.pairs if pair[side] in words[fold::3]]
            run = trial.fit(trial.training([pair for pair in events.pairs if pair not in new]))
            asked = [pair for pair in new if trial.judging([pair])]
            found.append([trial.frame_map(e, asked) for e in (trial.bare, trial.engine(run))])
        print("Pairs with a new {}: bare text {:.2f}, run {:.2f}".format(kind, *np.mean(found, 0)))


def moments(trial):
    """Trained on the videos that have no sentence in the judged split."""
    events, (file, split) = trial.events, (trial.options.moments, trial.options.split)
    rows = events.cache.relabelled(file).rows
    judged = {path for path, name in zip(rows.path, rows.split, strict=True) if name == split}
    run = trial.fit([row for row in events.labels(events.pairs) if row["path"] not in judged])
    for name, own in (("Bare text", None), ("The run", run)):
        result = moment_recall(Engine(events.cache, run.device, own), file, split, None)
        print(
            f"{name} on moments: recall at IoU 0.5 {result['recall_at_iou']['0.5']:.1f}", flush=True
        )


def main():
    parts = {part.__name__: part for part in (few_labels, all_labels, new_words, moments)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("timeline")
    parser.add_argument("manifest")
    parser.add_argument("folder", type=Path, help="for the runs")
    parser.add_argument("--moments", type=Path)
    parser.add_argument("--split", choices=("val", "test"), default="test")
    parser.add_argument("--head", default="linear", help="with no val rows it plays no part")
    parser.add_argument("--draws", type=int, default=6, help="of pairs and labels")
    parser.add_argument("--seeds", type=int, default=3, help="choices of unseen pairs")
    parser.add_argument("--only", choices=parts, action="append")
    trial = Trial(options := parser.parse_args())
    for name in options.only or parts:
        if name != "moments" or options.moments:
            parts[name](trial)


if __name__ == "__main__":
    main()
