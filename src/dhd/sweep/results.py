"""A sweep's results: mean and standard deviation over seeds, ranked on validation alone."""

import os
import statistics
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from dhd.runs.schema import METRICS
from dhd.sweep.folder import SweepFolder, Trial

_TERMS_WEIGHTED_BY = {"alpha": "L_ocd", "sigma": "L_ccd", "beta": "L_obj, L_ccd", "delta": "L_ort"}


class MeanStd(NamedTuple):
    """A figure's mean and standard deviation over seeds. None where undefined."""

    mean: float | None
    std: float | None
    """The sample standard deviation, which one seed does not define."""

    @classmethod
    def of(cls, values: Sequence[float | None]) -> "MeanStd":
        defined = [value for value in values if value is not None]
        if not defined or len(defined) < len(values):
            return cls(None, None)
        return cls(statistics.fmean(defined), statistics.stdev(defined) if defined[1:] else None)

    def text(self, digits: int = 2) -> str:
        if self.mean is None:
            return "undefined"
        return f"{self.mean:.{digits}f}" + ("" if self.std is None else f" ± {self.std:.{digits}f}")


@dataclass(frozen=True)
class Result:
    """The outcomes of one setting's seeds."""

    trial: Trial
    label: str
    runs: dict[Path, dict[str, Any]]
    """The outcomes of the seeds that finished, by run folder."""
    failures: dict[Path, dict[str, Any]]

    def metric(self, split: str, world: str, name: str) -> MeanStd:
        found = [(run[split] or {}).get(world) for run in self.runs.values()]
        return MeanStd.of([metrics and metrics[name] for metrics in found])

    @property
    def train_seconds(self) -> MeanStd:
        return MeanStd.of([run["train_seconds"] for run in self.runs.values()])

    @property
    def val_score(self) -> float | None:
        """Closed-world val AUC; where that is undefined, the one accuracy that is."""
        means = (self.metric("val", "closed", name).mean for name in ("auc", "seen", "unseen"))
        return next((mean for mean in means if mean is not None), None)

    @property
    def sort_key(self) -> tuple[bool, bool, float]:
        """Lower is better. A setting that failed on a seed goes last: its mean skips that seed."""
        return not self.runs, bool(self.failures), -(self.val_score or 0)

    def to_json(self) -> dict[str, Any]:
        splits = {
            split: {
                world: {name: self.metric(split, world, name)._asdict() for name in METRICS}
                for world in ("closed", "open")
            }
            for split in ("val", "test")
        }
        return {
            "head": self.trial.head,
            "label": self.label,
            "config": self.trial.config,
            "seeds": [run["seed"] for run in self.runs.values()],
            "runs": [str(path) for path in self.runs],
            **splits,
            "train_seconds": self.train_seconds._asdict(),
        }


def read_results(path: str | os.PathLike[str]) -> list[Result]:
    """Best first."""
    folder = SweepFolder(path)
    folder.describe()
    stored = list(folder.trials())
    labels, results = label_trials([trial for trial, _ in stored]), []
    for (trial, outcomes), label in zip(stored, labels, strict=True):
        runs = {run: outcome for run, outcome in outcomes.items() if outcome["error"] is None}
        failures = {run: outcome for run, outcome in outcomes.items() if run not in runs}
        results.append(Result(trial, label, runs, failures))
    return sorted(results, key=lambda r: (r.sort_key, r.trial.head, r.label))


def list_failures(results: Sequence[Result]) -> list[dict[str, Any]]:
    return [
        {"head": r.trial.head, "label": r.label, "seed": run["seed"], "error": run["error"]}
        for r in results
        for run in r.failures.values()
    ]


def varied_keys(trials: Sequence[Trial]) -> list[str]:
    """The keys that the user set, and in which trials of one head differ."""
    given = dict.fromkeys(key for trial in trials for key in trial.settings)
    return [key for key in given if len({trial.config.get(key) for trial in trials}) > 1]


def shared_settings(results: Sequence[Result]) -> str:
    """A sentence on the given settings that labels leave out, as they tell no rows apart."""
    by_head: dict[str, list[Trial]] = {}
    for result in results:
        by_head.setdefault(result.trial.head, []).append(result.trial)
    heads_by_text: dict[str, list[str]] = {}
    for head, trials in sorted(by_head.items()):
        first, varied = trials[0], varied_keys(trials)
        keys = dict.fromkeys(key for trial in trials for key in trial.settings if trials[1:])
        parts = [_assignment(first, k) for k in keys if k not in varied and k in first.config]
        if first.preset and all(trial.preset == first.preset for trial in trials):
            parts.insert(0, f"preset={first.preset}")
        if parts:
            heads_by_text.setdefault(" ".join(parts), []).append(head)
    clauses = [f"{text} for {', '.join(heads)}" for text, heads in heads_by_text.items()]
    return f"Set throughout: {'; '.join(clauses)}." if clauses else ""


def label_trials(trials: Sequence[Trial]) -> list[str]:
    """For each trial, the settings that tell it from the other trials of its head."""
    labels: dict[str, str] = {}
    for head in {trial.head for trial in trials}:
        own = [trial for trial in trials if trial.head == head]
        varied, presets_differ = varied_keys(own), len({trial.preset for trial in own}) > 1
        alike: dict[tuple[str, ...], list[Trial]] = {}
        for trial in own:
            parts = [f"preset={trial.preset}"] if presets_differ and trial.preset else []
            keys = varied if own[1:] else list(trial.settings)
            parts += [_assignment(trial, key) for key in keys if key in trial.settings]
            alike.setdefault(tuple(parts), []).append(trial)
        for shared, group in alike.items():  # several share a label if a head's defaults changed
            keys = list(dict.fromkeys(key for trial in group for key in trial.config))
            rest = [key for key in keys if len({t.config.get(key) for t in group}) > 1]
            for trial in group:
                parts = [*shared, *(_assignment(trial, key) for key in rest if key in trial.config)]
                labels[trial.digest] = " ".join(parts) or "default"
    return [labels[trial.digest] for trial in trials]


def value_text(value: Any) -> str:
    """As `--set` takes it."""
    if isinstance(value, float):
        return f"{value:.10g}"
    if isinstance(value, bool):
        return str(value).lower()
    return "auto" if value is None else str(value)


def _assignment(trial: Trial, key: str) -> str:
    text = f"{key}={value_text(trial.config[key])}"
    if trial.head == "dhd" and key in _TERMS_WEIGHTED_BY and trial.config[key] == 0:
        return f"{text} (no {_TERMS_WEIGHTED_BY[key]})"
    return text
