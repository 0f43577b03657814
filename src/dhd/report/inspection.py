"""A report's details of one run: metrics by group, confusions and example clips."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from dhd.api.run import Run
from dhd.encoders.identity import Identity
from dhd.evaluate.evaluation import Evaluation, measure, measure_by
from dhd.evaluate.options import EvalOptions
from dhd.evaluate.scored_split import ScoredSplit
from dhd.manifest.rows import Rows, normalize_label
from dhd.predict.results import Explanation
from dhd.report.models import Model

_MOST_GROUPS_SHOWN = 30
_CONFUSIONS = 8
_EXAMPLES = 6
_PARTS = {"pair": slice(0, 2), "condition": slice(0, 1), "object": slice(1, 2)}

_Pair = tuple[str, str]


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


class Inspection(NamedTuple):
    """One run's evaluations, confusions and examples."""

    worlds: dict[str, Evaluation]
    by: dict[str, dict[str, dict[str, Any]]]
    """Closed-world metrics by column, then by value."""
    confusions: dict[str, list[Confusion]]
    successes: list[Example]
    """Unseen pairs first."""
    failures: list[Example]
    """One for each of the commonest mistakes."""


def inspect(model: Model, judged: dict[str, ScoredSplit], columns: Sequence[str]) -> Inspection:
    """`judged` is by world. Without `columns` it chooses some."""
    closed = judged["closed"]
    columns = columns or _default_columns(closed.rows)
    labels, said = closed.labels(), closed.outcomes.predicted(closed.bias).tolist()
    answers = {i: (labels[i], closed.words(pair)) for i, pair in enumerate(said) if pair >= 0}
    shuffled = np.random.default_rng(0).permutation(len(labels)).tolist()
    sample_of = {answers[i]: i for i in shuffled if i in answers}
    right = [pairs for pairs in sample_of if pairs[0] == pairs[1]]
    right.sort(key=lambda pairs: bool(closed.outcomes.is_seen[sample_of[pairs]]))
    wrong = [pairs for pairs, _ in Counter(answers.values()).most_common() if pairs[0] != pairs[1]]
    return Inspection(
        {world: measure(own, EvalOptions()) for world, own in judged.items()},
        {column: measure_by(closed, column, "standard") for column in columns},
        {kind: _confusions(answers.values(), part) for kind, part in _PARTS.items()},
        [_example(model, closed, sample_of[pairs], *pairs) for pairs in right[:_EXAMPLES]],
        [_example(model, closed, sample_of[pairs], *pairs) for pairs in wrong[:_EXAMPLES]],
    )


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


def _confusions(answers: Iterable[tuple[_Pair, _Pair]], part: slice) -> list[Confusion]:
    """The commonest, in that part of the pairs."""
    texts = [(" · ".join(truth[part]), " · ".join(answer[part])) for truth, answer in answers]
    totals = Counter(truth for truth, _ in texts)
    wrong = Counter(pair for pair in texts if pair[0] != pair[1]).most_common(_CONFUSIONS)
    return [Confusion(*pair, count, 100 * count / totals[pair[0]]) for pair, count in wrong]


def _example(model: Model, scored: ScoredSplit, sample: int, truth: _Pair, said: _Pair) -> Example:
    row, rows = int(scored.samples.rows[sample]), scored.rows
    explanations, identity = [], None
    if isinstance(run := getattr(model, "run", None), Run):
        pairs, identity = dict.fromkeys((said, truth)), run.identity
        explanations = [run.explain(row, condition=c, object=o) for c, o in pairs]
    clip = rows.path[row], float(rows.start[row]), float(rows.end[row])
    is_seen = bool(scored.outcomes.is_seen[sample])
    return Example(*clip, " · ".join(truth), " · ".join(said), is_seen, explanations, identity)
