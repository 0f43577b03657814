"""A report's details of one run: metrics by group, confusions and example clips."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dhd.api.run import Run
from dhd.encoders.identity import Identity
from dhd.evaluate.evaluation import Evaluation, MetricOptions
from dhd.evaluate.scored_split import ScoredSplit
from dhd.manifest.rows import Rows, normalize_label
from dhd.predict.results import Explanation
from dhd.report.models import Model

_MOST_GROUPS_SHOWN = 30
_CONFUSIONS = 8
_EXAMPLES = 6


class Confusion(NamedTuple):
    """A true label, the label predicted in its place, and how often."""

    truth: str
    answer: str
    clips: int
    share: float
    """Of the clips with that truth, in percent."""


class Example(NamedTuple):
    """A clip with its true and its predicted pair."""

    path: str
    start: float
    end: float
    truth: str
    answer: str
    is_seen: bool
    explanations: list[Explanation]
    """Of the predicted pair, and then of the true one if that is another."""
    identity: Identity | None

    @property
    def has_media(self) -> bool:
        return Path(self.path).exists()

    @property
    def place(self) -> str:
        times = (("from", self.start), ("to", self.end))
        return Path(self.path).name + "".join(
            f" {w} {t:g} s" for w, t in times if not math.isnan(t)
        )


@dataclass(frozen=True)
class Inspection:
    """One run's evaluations, confusions and examples."""

    worlds: dict[str, Evaluation]
    by: dict[str, dict[str, dict[str, Any]]]
    """Closed-world metrics by column, then by value."""
    confusions: dict[str, list[Confusion]]
    successes: list[Example]
    failures: list[Example]

    @property
    def split(self) -> str:
        return self.worlds["closed"].split


def inspect(
    model: Model, judged: dict[str, ScoredSplit], columns: Sequence[str] | None
) -> Inspection:
    """`judged` is by world. `columns` of None chooses some."""
    closed = judged["closed"]
    columns = _default_columns(closed.rows) if columns is None else columns
    worlds = {world: MetricOptions().compute(own) for world, own in judged.items()}
    by = {column: MetricOptions(by=column).compute(closed).by or {} for column in columns}
    return Inspection(worlds, by, _confusions(closed), *_examples(model, closed))


def largest_groups(groups: dict[str, dict[str, Any]]) -> list[tuple[str, int]]:
    """The values of a column that a report shows, in order, with their counts of clips."""
    clips = Counter({v: own["seen_samples"] + own["unseen_samples"] for v, own in groups.items()})
    return sorted(clips.most_common(_MOST_GROUPS_SHOWN))


def _default_columns(rows: Rows) -> list[str]:
    """The user's own columns that make a few groups, `domain` first; else the primitives."""
    few = [
        name
        for name, values in rows.extra.items()
        if 1 < len(set(values)) <= _MOST_GROUPS_SHOWN or normalize_label(name) == "domain"
    ]
    few.sort(key=lambda name: normalize_label(name) != "domain")
    return few[:3] or ["condition", "object"]


def _words(judged: ScoredSplit, pair: int) -> dict[str, str]:
    vocabulary = judged.vocabulary
    c, o = divmod(pair, len(vocabulary.objects))
    condition, obj = vocabulary.conditions[c], vocabulary.objects[o]
    return {"pair": f"{condition} · {obj}", "condition": condition, "object": obj}


def _answer_counts(judged: ScoredSplit) -> Counter[tuple[int, int]]:
    true, predicted = (
        judged.outcomes.true_pair.tolist(),
        judged.outcomes.predicted(judged.bias).tolist(),
    )
    return Counter(pair for pair in zip(true, predicted, strict=True) if pair[1] >= 0)


def _confusions(judged: ScoredSplit) -> dict[str, list[Confusion]]:
    counts = [
        (_words(judged, true), _words(judged, predicted), count)
        for (true, predicted), count in _answer_counts(judged).items()
    ]
    confusions = {}
    for kind in ("pair", "condition", "object"):
        totals: Counter[str] = Counter()
        wrong: Counter[tuple[str, str]] = Counter()
        for truth, answer, count in counts:
            totals[truth[kind]] += count
            if truth[kind] != answer[kind]:
                wrong[truth[kind], answer[kind]] += count
        confusions[kind] = [
            Confusion(*words, count, 100 * count / totals[words[0]])
            for words, count in wrong.most_common(_CONFUSIONS)
        ]
    return confusions


def _examples(model: Model, judged: ScoredSplit) -> tuple[list[Example], list[Example]]:
    """Successes, unseen pairs first; and one clip for each of the commonest mistakes."""
    true, predicted = judged.outcomes.true_pair, judged.outcomes.predicted(judged.bias)
    sample_of = {
        (int(true[i]), int(predicted[i])): i
        for i in np.random.default_rng(0).permutation(len(true)).tolist()
    }

    def example(true_pair: int, predicted_pair: int) -> Example:
        sample = sample_of[true_pair, predicted_pair]
        row, rows = int(judged.samples.rows[sample]), judged.rows
        explanations = []
        if isinstance(run := getattr(model, "run", None), Run):
            for pair in dict.fromkeys((predicted_pair, true_pair)):
                words = _words(judged, pair)
                explanations.append(
                    run.explain(row, condition=words["condition"], object=words["object"])
                )
        return Example(
            rows.path[row],
            float(rows.start[row]),
            float(rows.end[row]),
            _words(judged, true_pair)["pair"],
            _words(judged, predicted_pair)["pair"],
            bool(judged.outcomes.is_seen[sample]),
            explanations,
            run.identity if isinstance(run, Run) else None,
        )

    right = [pairs for pairs in sample_of if pairs[0] == pairs[1]]
    right.sort(key=lambda pairs: bool(judged.outcomes.is_seen[sample_of[pairs]]))
    wrong = [pairs for pairs, _ in _answer_counts(judged).most_common() if pairs[0] != pairs[1]]
    return [example(*p) for p in right[:_EXAMPLES]], [example(*p) for p in wrong[:_EXAMPLES]]
