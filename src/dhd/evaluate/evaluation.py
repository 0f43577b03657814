"""Evaluating a run on one split of its own data set or of another."""

import copy
import dataclasses
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from dhd.base.errors import DhdError, check_choice
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.datasets.groups import places_by_value
from dhd.evaluate.benchmark import Benchmark
from dhd.evaluate.feasibility import feasible_pairs
from dhd.evaluate.intervals import Groups, estimate
from dhd.evaluate.options import EvalOptions
from dhd.evaluate.retrieval import retrieval_metrics
from dhd.evaluate.saved_scores import write_scores
from dhd.evaluate.scored_split import ScoredSplit
from dhd.heads.base import Head
from dhd.manifest.rows import Rows, normalize_label
from dhd.metrics.bias_sweep import Metrics, Protocol, compute_metrics
from dhd.runs.trained import TrainedRun

WORLDS = ("closed", "open")
_MOST_GROUPS = 20_000
_MOST_GROUPS_WITH_INTERVALS = 200
_MOST_MISTAKES = 3


@dataclass(frozen=True)
class Evaluation(Metrics):
    """One split's metrics, and the options that gave them. docs/evaluation.md has the keys."""

    split: str
    world: str
    protocol: str
    top_k: int
    candidates: int
    missing_rows: int
    bias: float
    accuracy: float
    """The share of all samples that are right at `bias`, which validation chose."""
    by: dict[str, dict[str, Any]] | None
    ci: dict[str, Any] | None
    predictions: list[dict[str, Any]] | None = field(repr=False)
    feasibility: dict[str, Any] | None = None
    retrieval: dict[str, Any] | None = None
    transfer: dict[str, Any] | None = None
    trained_on: dict[str, int] | None = None
    """If clips share footage with training, how many are "left_out" and how many "counted"."""

    def to_json(self) -> dict[str, Any]:
        own = dataclasses.fields(self)[len(dataclasses.fields(Metrics)) :]
        values = {f.name: getattr(self, f.name) for f in own if f.name != "predictions"}
        return super().to_json() | {key: v for key, v in values.items() if v is not None}


def evaluate(
    run: TrainedRun, cache: FeatureCache, options: EvalOptions, *, is_own: bool, predictions: bool
) -> Evaluation:
    check_columns(cache.rows, options)
    head = run.head if options.drop_eps is None else _without_eps(run, options.drop_eps)
    benchmark = Benchmark(run, head, cache, is_own=is_own)
    feasible = feasibility = None
    if options.feasibility is not None:
        feasible, feasibility = feasible_pairs(benchmark, options.feasibility)
    scored = benchmark.score(options.split, options.world, options.top_k, feasible)
    if options.save_scores is not None:
        write_scores(Path(options.save_scores), scored)
    return dataclasses.replace(
        measure(scored, options, predictions=predictions),
        feasibility=feasibility,
        retrieval=retrieval_metrics(benchmark, scored.samples) if options.retrieval else None,
        transfer=benchmark.transfer_report(scored.samples),
        trained_on=benchmark.trained_on.get(options.split),
    )


def is_by_pair(by: str | None) -> bool:
    return normalize_label(by or "") == "pair"


def check_columns(rows: Rows, options: EvalOptions) -> None:
    """Refuse a mistake before anything is scored."""
    for column in (None if is_by_pair(options.by) else options.by, options.group_by):
        if column is not None:
            rows.column(column)


def measure(scored: ScoredSplit, options: EvalOptions, *, predictions: bool = False) -> Evaluation:
    """The figures of a run or of a file of scores."""
    world, protocol = scored.world, options.protocol
    groups = Groups.of(scored, options.group_by) if options.ci else None
    if groups and (caveat := groups.caveat()):
        log.warning("%s", caveat)
    return Evaluation(
        **vars(compute_metrics(scored.outcomes, world.shape[1], protocol)),
        split=scored.split,
        world="open" if world.is_open else "closed",
        protocol=protocol,
        top_k=world.top_k,
        candidates=world.candidates.count,
        missing_rows=scored.samples.missing,
        bias=scored.bias,
        accuracy=100 * float(scored.outcomes.right(scored.bias).mean()),
        by=None if options.by is None else measure_by(scored, options.by, protocol, groups),
        ci=groups.to_json() | estimate(scored, groups, protocol).intervals() if groups else None,
        predictions=scored.predictions() if predictions else None,
    )


def measure_by(
    scored: ScoredSplit, column: str, protocol: Protocol, groups: Groups | None = None
) -> dict[str, dict[str, Any]]:
    """The figures and the commonest mistakes for each value of a column, or for each "pair"."""
    if is_by_pair(column):
        places = places_by_value([" ".join(pair) for pair in scored.labels()])
    else:
        cells = scored.rows.column(column)
        places = places_by_value([cells[row] for row in scored.samples.rows.tolist()])
    if len(places) > _MOST_GROUPS:
        raise DhdError(
            f"The column {column!r} has {len(places):,} values, over the limit of "
            f"{_MOST_GROUPS:,} groups. Choose a column that rows share."
        )
    if groups and len(places) > _MOST_GROUPS_WITH_INTERVALS:
        log.warning("With over %d groups, --by has no intervals.", _MOST_GROUPS_WITH_INTERVALS)
        groups = None
    by = {}
    for value in sorted(places):
        outcomes = scored.outcomes[members := np.array(places[value])]
        found = by[value] = compute_metrics(outcomes, scored.world.shape[1], protocol).to_json()
        found["accuracy"] = 100 * float(outcomes.right(scored.bias).mean())
        wrong = outcomes.predicted(scored.bias)[~outcomes.right(scored.bias)]
        found["taken_for"] = [
            dict(zip(("condition", "object"), scored.words(pair), strict=True), samples=count)
            for pair, count in Counter(wrong[wrong >= 0].tolist()).most_common(_MOST_MISTAKES)
        ]
        if groups:
            own = groups.among(members)
            found["ci"] = own.to_json() | estimate(scored, own, protocol, members).intervals()
    return by


def _without_eps(run: TrainedRun, term: str) -> Head:
    check_choice("eps term", term, ("condition", "object"))
    if f"eps_{term}" not in run.config or run.config.get("branches", "both") != "both":
        raise DhdError(
            f"The score of {run.path} has no eps term to drop. "
            "--drop-eps needs a dhd head with both branches."
        )
    if not run.config[f"eps_{term}"]:
        log.warning("%s already has eps_%s=0, so there is nothing to drop.", run.path, term)
    head = copy.copy(run.head)
    head.options = dataclasses.replace(head.options, **{f"eps_{term}": 0.0})
    return head
