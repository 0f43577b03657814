"""Evaluating a run on one split of its own data set or of another."""

import copy
import dataclasses
import os
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, check_choice
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.datasets.groups import places_by_value
from dhd.evaluate.benchmark import Benchmark
from dhd.evaluate.feasibility import feasible_pairs
from dhd.evaluate.intervals import Groups, estimate
from dhd.evaluate.retrieval import retrieval_metrics
from dhd.evaluate.saved_scores import check_scores_output, write_scores
from dhd.evaluate.scored_split import ScoredSplit
from dhd.heads.base import Head
from dhd.manifest.rows import SPLITS, Rows, normalize_label
from dhd.metrics.bias_sweep import PROTOCOLS, Metrics, Protocol, best_bias, compute_metrics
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

    def to_json(self) -> dict[str, Any]:
        own = dataclasses.fields(self)[len(dataclasses.fields(Metrics)) :]
        values = {f.name: getattr(self, f.name) for f in own if f.name != "predictions"}
        return super().to_json() | {key: v for key, v in values.items() if v is not None}


@dataclass(frozen=True)
class MetricOptions:
    """Which metrics to compute, whether of a run or of a file of scores."""

    protocol: Protocol = "standard"
    by: str | None = None
    ci: bool = False
    group_by: str | None = None
    predictions: bool = False

    @property
    def is_by_pair(self) -> bool:
        return self.by is not None and normalize_label(self.by) == "pair"

    def check(self, rows: Rows) -> None:
        """Refuse a mistake before anything is scored."""
        check_choice("protocol", self.protocol, PROTOCOLS)
        if self.group_by is not None and not self.ci:
            raise DhdError(
                "--group-by names the samples that intervals draw together. Add --ci, or use --by "
                "for the metrics of each group."
            )
        for column in (None if self.is_by_pair else self.by, self.group_by):
            if column is not None:
                rows.column(column)

    def compute(self, scored: ScoredSplit) -> Evaluation:
        world, by, ci = scored.world, None, None
        groups = Groups.of(scored, self.group_by) if self.ci else None
        if groups:
            ci = groups.to_json() | estimate(scored, groups, self.protocol).intervals()
            if caveat := groups.caveat():
                log.warning("%s", caveat)
        if self.by is not None:
            if self.is_by_pair:
                values = [" ".join(pair) for pair in scored.labels()]
            else:
                column = scored.rows.column(self.by)
                values = [column[row] for row in scored.samples.rows.tolist()]
            parts = {name: np.array(own) for name, own in sorted(places_by_value(values).items())}
            if len(parts) > _MOST_GROUPS:
                raise DhdError(
                    f"The column {self.by!r} has {len(parts):,} values, over the limit of "
                    f"{_MOST_GROUPS:,} groups. Choose a column that rows share."
                )
            if groups and len(parts) > _MOST_GROUPS_WITH_INTERVALS:
                log.warning(
                    "With over %d groups, --by has no intervals.", _MOST_GROUPS_WITH_INTERVALS
                )
                groups = None
            by = {value: self._part(scored, members, groups) for value, members in parts.items()}
        return Evaluation(
            **vars(compute_metrics(scored.outcomes, world.shape[1], self.protocol)),
            split=scored.split,
            world="open" if world.is_open else "closed",
            protocol=self.protocol,
            top_k=world.top_k,
            candidates=world.candidates.count,
            missing_rows=scored.samples.missing,
            bias=scored.bias,
            accuracy=100 * float(scored.outcomes.right(scored.bias).mean()),
            by=by,
            ci=ci,
            predictions=scored.predictions() if self.predictions else None,
        )

    def _part(
        self, scored: ScoredSplit, members: NDArray[np.int64], groups: Groups | None
    ) -> dict[str, Any]:
        outcomes = scored.outcomes[members]
        found = compute_metrics(outcomes, scored.world.shape[1], self.protocol).to_json()
        found["accuracy"] = 100 * float(outcomes.right(scored.bias).mean())
        wrong = outcomes.predicted(scored.bias)[~outcomes.right(scored.bias)]
        found["taken_for"] = [
            dict(zip(("condition", "object"), scored.words(pair), strict=True), samples=count)
            for pair, count in Counter(wrong[wrong >= 0].tolist()).most_common(_MOST_MISTAKES)
        ]
        if groups:
            own = groups.among(members)
            found["ci"] = own.to_json() | estimate(scored, own, self.protocol, members).intervals()
        return found


def evaluate(
    run: TrainedRun,
    cache: FeatureCache,
    *,
    is_own: bool,
    split: str,
    world: str,
    top_k: int,
    feasibility: str | os.PathLike[str] | None,
    retrieval: bool,
    drop_eps: str | None,
    save_scores: str | os.PathLike[str] | None,
    options: MetricOptions,
) -> Evaluation:
    check_choice("split", split, SPLITS)
    check_choice("world", world, WORLDS)
    options.check(cache.rows)
    if feasibility is not None and world != "open":
        raise DhdError("Feasibility masks pairs of the open world. Add --world open.")
    if save_scores is not None:
        check_scores_output(Path(save_scores))
    head = run.head if drop_eps is None else _without_eps(run, drop_eps)
    benchmark = Benchmark(run, head, cache, is_own=is_own)
    if feasibility is None:
        scored, feasibility_report = benchmark.score(split, world, top_k), None
    else:
        candidates, feasibility_report, validation = feasible_pairs(benchmark, feasibility)
        bias = run.bias[world] if validation is None else best_bias(validation)
        scored = benchmark.score_in(benchmark.world(candidates, top_k, is_open=True), split, bias)
    if save_scores is not None:
        write_scores(Path(save_scores), scored)
    return dataclasses.replace(
        options.compute(scored),
        feasibility=feasibility_report,
        retrieval=retrieval_metrics(benchmark, scored.samples) if retrieval else None,
        transfer=benchmark.transfer_report(scored.samples),
    )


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
