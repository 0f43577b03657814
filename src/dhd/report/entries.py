"""The rows of a report, read from the JSON files of runs and sweeps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.encoders.identity import Identity
from dhd.evaluate.intervals import Groups
from dhd.evaluate.score_matrix import is_score_file
from dhd.evaluate.scored_split import ScoredSplit
from dhd.metrics.bootstrap import Estimate, Interval
from dhd.report.inspection import Inspection
from dhd.runs.config import RESOURCE_KEYS
from dhd.runs.folder import RunFolder
from dhd.sweep.folder import SweepFolder, Trial
from dhd.sweep.results import Result, label_trials, list_failures, read_results, value_text

_FEWEST_FEATURED = 6
_MOST_FEATURED = 10
SCORES = "scores"
"""What stands for the head of a file of scores."""


@dataclass(eq=False)
class Entry:
    """One setting of a sweep, or the runs that differ only in their seed."""

    source: str
    result: Result
    sweep: Path | None = None
    unavailable: set[tuple[str, str]] = field(default_factory=set)
    """The splits and worlds whose figures could not be computed, as opposed to being undefined."""
    tested: dict[str, list[ScoredSplit]] = field(default_factory=dict)
    """By world, each seed on the test split."""
    inspection: Inspection | None = None
    estimates: dict[str, Estimate] = field(default_factory=dict)
    """By world, the test figures and their resamples."""
    within_noise: set[str] = field(default_factory=set)
    """The worlds in which the gap between its test AUC and the best one's may be chance."""
    has_namesakes: bool = True
    """Whether another row may have its head, so that its name needs its settings."""

    @property
    def is_score_file(self) -> bool:
        return self.result.trial.head == SCORES

    @property
    def words(self) -> set[str]:
        """Those by which a user may name it."""
        trial = self.result.trial
        settings = {f"{key}={value_text(value)}".lower() for key, value in trial.config.items()}
        return {trial.head.lower(), *self.result.label.lower().split(), *settings}

    @property
    def name(self) -> str:
        head, label = self.result.trial.head, self.result.label
        if self.sweep is None:
            return f"{self.source} ({head})"
        return head if label == "default" or not self.has_namesakes else f"{head} {label}"

    def interval(self, world: str, metric: str) -> Interval | None:
        return self.estimates[world].interval(metric) if world in self.estimates else None

    def to_json(self) -> dict[str, Any]:
        return {
            "source": self.source,
            **self.result.to_json(),
            **{split: None for split, world in self.unavailable if world == "closed"},
            "ci": {world: found.intervals() for world, found in self.estimates.items()},
            "within_noise": {world: world in self.within_noise for world in self.estimates},
        }


@dataclass
class Study:
    """The entries that share train and val data, and so can be compared."""

    entries: list[Entry] = field(default_factory=list)
    groups: Groups | None = None
    """How the test samples were drawn for intervals."""

    def ranked(self) -> list[Entry]:
        return sorted(self.entries, key=lambda entry: entry.result.sort_key)

    def best(self) -> Entry | None:
        first = self.ranked()[0]
        return first if self.entries[1:] and first.result.val_score is not None else None

    def leaders(self) -> list[Entry]:
        """Each head's best on validation, and every file of scores."""
        best = {e if e.is_score_file else e.result.trial.head: e for e in reversed(self.ranked())}
        return [entry for entry in self.entries if entry in best.values()]

    def featured(self, most: int | None = None) -> list[Entry]:
        """The few that get curves and details: the leaders, then the next best."""
        ranked, leaders = self.ranked(), self.leaders()
        most = most or min(max(len(leaders), _FEWEST_FEATURED), _MOST_FEATURED)
        chosen = sorted(ranked, key=lambda entry: entry not in leaders)[:most]
        return [entry for entry in ranked if entry in chosen]


def gather(paths: Iterable[Path]) -> tuple[list[Study], list[str]]:
    """The studies, and a note on each run that has no figures."""
    studies: dict[str, Study] = {}
    notes = []
    places = list({p.resolve(): p for path in paths for p in _expand(path)}.values())
    for path, name in zip(places, _short_names(places), strict=True):
        if path.is_file():
            result = Result(Trial(SCORES, None, {}, {}), "", {path: _outcome(0, None, None)}, {})
            studies[name] = Study([Entry(name, result)])  # until its samples show where it belongs
        elif sweep := _sweep_of(path):
            results = [
                r for r in read_results(sweep) if path in (sweep, *(p.parent for p in r.runs))
            ]
            failed = "{source}: {head}, {label}, seed {seed} failed. {error}"
            notes += [failed.format(source=name, **f) for f in list_failures(results)]
            if entries := [Entry(name, result, sweep) for result in results if result.runs]:
                studies.setdefault(_sweep_data_digest(sweep, entries), Study()).entries += entries
            else:
                notes.append(f"{name} has no finished run and is left out.")
        elif (description := RunFolder(path).describe())["result"] is None:
            notes.append(f"{name} has not finished training and is left out.")
        else:
            study = studies.setdefault(description["data_digest"], Study())
            _add_run(study, path, name, description)
    if not studies:
        raise DhdError(f"There is nothing to report. {' '.join(notes[:3])}")
    for study in studies.values():
        runs = [entry for entry in study.entries if entry.sweep is None]
        for entry, label in zip(runs, label_trials([e.result.trial for e in runs]), strict=True):
            # A run does not record which settings were given, so "default" would be a guess.
            entry.result = replace(entry.result, label="" if label == "default" else label)
    return list(studies.values()), notes


def _sweep_of(path: Path) -> Path | None:
    """The sweep itself, or the one that has this setting's folder."""
    if SweepFolder(path).exists():
        return path
    is_setting = (path / "setting.json").is_file() and SweepFolder(path.parent).exists()
    return path.parent if is_setting else None


def _expand(path: Path) -> list[Path]:
    def is_reportable(place: Path) -> bool:
        return bool(_sweep_of(place)) or RunFolder(place).exists()

    if is_score_file(path):
        return [path]
    found = [path] if is_reportable(path) else sorted(filter(is_reportable, path.glob("*")))
    if not found:
        fault = "is neither a run nor a sweep: it has no run.json or sweep.json"
        fault = fault if path.exists() else "does not exist"
        raise DhdError(
            f"{path} {fault}. Give a folder that `dhd train` or `dhd sweep` wrote, or a file of "
            "scores."
        )
    return found


def _short_names(paths: Sequence[Path]) -> list[str]:
    """The fewest last parts that tell the paths apart."""
    parts = [path.resolve().parts for path in paths]
    depth = 1
    while len({own[-depth:] for own in parts}) < len(parts):
        depth += 1
    return [Path(*own[-depth:]).as_posix().encode("utf-8", "replace").decode() for own in parts]


def _sweep_data_digest(path: Path, entries: list[Entry]) -> str:
    runs = (RunFolder(run) for entry in entries for run in entry.result.runs)
    return next((run for run in runs if run.exists()), SweepFolder(path)).describe()["data_digest"]


def _outcome(seed: int, val: dict[str, Any] | None, seconds: float | None) -> dict[str, Any]:
    """As a sweep stores it. Evaluation fills in the rest."""
    return {"seed": seed, "val": val, "test": None, "train_seconds": seconds}


def _add_run(study: Study, path: Path, name: str, description: dict[str, Any]) -> None:
    config = {k: v for k, v in description["config"].items() if k not in RESOURCE_KEYS}
    result = description["result"]
    outcome = _outcome(config.pop("seed"), result["validation"], result["train_seconds"])
    outcome["identity"] = Identity.from_json(description["identity"])
    trial = Trial(description["head"], None, {}, config)
    for entry in study.entries:
        is_alike = entry.sweep is None and entry.result.trial == trial
        if is_alike and all(
            other["seed"] != outcome["seed"]
            and not other["identity"].differences(outcome["identity"])
            for other in entry.result.runs.values()
        ):
            entry.result.runs[path] = outcome
            entry.source += f", {name}"
            return
    study.entries.append(Entry(name, Result(trial, "", {path: outcome}, {})))
