"""Evaluating a report's rows: figures that no sweep stores, intervals, and the featured details."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.progress import progress
from dhd.evaluate.evaluation import WORLDS, measure
from dhd.evaluate.intervals import Groups, NotPaired, best_described, estimate, shared_samples
from dhd.evaluate.options import EvalOptions
from dhd.evaluate.scored_split import ScoredSplit, Unavailable
from dhd.metrics.bootstrap import Estimate
from dhd.report.entries import Entry, Study
from dhd.report.inspection import inspect
from dhd.report.models import Model, Opener

MOST_WITH_INTERVALS = 40
_NOT_PAIRED = "Its test samples are not those of the best row. `dhd compare` may pair them."


@dataclass
class RowEvaluator:
    """Fills in the entries of studies, and collects notes on what they lack."""

    open_model: Opener
    details: bool
    by: Sequence[str]
    ci: bool
    group_by: str | None
    caveats: dict[str, None] = field(default_factory=dict)
    """On the intervals. They are no notes, which programs take for something lost."""
    _names_by_fault: dict[tuple[str, str], dict[str, None]] = field(default_factory=dict)

    @property
    def notes(self) -> list[str]:
        faults = self._names_by_fault.items()
        return [f"No {lost} for {'; '.join(names)}. {fault}" for (lost, fault), names in faults]

    def measure(self, studies: Sequence[Study]) -> list[Study]:
        """Returns the studies, with each file of scores among the rows that it pairs with."""
        with progress("Evaluating rows", sum(len(study.entries) for study in studies)) as advance:
            for study in studies:
                shown = study.featured() if self.details else []
                resampled = study.featured(MOST_WITH_INTERVALS) if self.ci else []
                for entry in study.entries:
                    self._evaluate(entry, entry in shown, entry in resampled)
                    advance(1)
                if self.ci and len(resampled) < len(study.entries):
                    self.caveats[
                        f"A sweep's intervals are given for {len(resampled)} rows: by validation, "
                        "the best of each head and then the next best."
                    ] = None
        studies = _with_files_placed(studies)
        for study, world in product(studies if self.ci else (), WORLDS):
            if tested := {e: e.tested[world] for e in study.entries if world in e.tested}:
                self._resample(study, world, tested)
        return studies

    def _evaluate(self, entry: Entry, is_shown: bool, is_resampled: bool) -> None:
        paths = list(entry.result.runs)
        try:
            for path in paths if is_resampled or entry.sweep is None else paths[:is_shown]:
                with self.open_model(path) as model:
                    found = self._score(entry, model, entry.result.runs[path], is_shown)
                    if is_shown and path == paths[0] and "closed" in found:
                        entry.inspection = inspect(model, found, self.by)
                for world, scored in found.items() if model.has("test") else ():
                    entry.tested.setdefault(world, []).append(scored.without_model())
        except Unavailable as fault:
            lost = ", ".join(["intervals"] * is_resampled + ["curves or examples"] * is_shown)
            self._note(entry, lost if entry.sweep else "test figures or examples", fault)
            entry.unavailable |= set() if entry.sweep else set(product(["test"], WORLDS))
            entry.tested.clear()

    def _score(
        self, entry: Entry, model: Model, outcome: dict[str, Any], is_shown: bool
    ) -> dict[str, ScoredSplit]:
        """By world, on test; or for the details on val, where there is no test split."""
        splits = ["val", "test"] if entry.is_score_file else ["test"]
        if not model.has("test") and is_shown:
            splits = ["val"]
        found: dict[str, ScoredSplit] = {}
        for split in splits:
            figures = {}
            for world in WORLDS:
                try:
                    if model.has(split):
                        found[world] = model.score(split, world)
                        figures[world] = measure(found[world], EvalOptions()).to_json()
                except DhdError as fault:
                    if not entry.is_score_file:
                        raise Unavailable(str(fault)) from fault
                    if not isinstance(fault, Unavailable):  # the file itself is wrong
                        raise
                    found.pop(world, None)
                    if split == "test":
                        self._note(entry, f"{world}-world figures", fault)
                if entry.is_score_file and world not in figures:
                    entry.unavailable.add((split, world))
            if entry.sweep is None:
                outcome[split] = figures or None
            elif split == "test" and figures and not _agree(figures, outcome[split]):
                raise Unavailable("Its test rows or its weights have changed since the sweep.")
        return found

    def _resample(self, study: Study, world: str, tested: dict[Entry, list[ScoredSplit]]) -> None:
        best = max(tested, key=lambda entry: entry.result.metric("test", world, "auc").mean or 0.0)
        grouped = best_described([runs[0] for runs in tested.values()])
        groups = study.groups = Groups.of(grouped, self.group_by)
        if caveat := groups.caveat():
            self.caveats[caveat] = None
        is_paired = {}
        for entry, runs in tested.items():
            own, chosen = Groups.of(runs[0], self.group_by if runs[0].has_paths else None), None
            with suppress(NotPaired):
                ours, theirs = shared_samples(grouped, runs[0])
                if len(ours) == len(grouped.samples) == len(runs[0].samples):
                    own, chosen = groups, theirs
            is_paired[entry] = chosen is not None
            seeds = [estimate(run, own, "standard", chosen) for run in runs]
            entry.estimates[world] = Estimate.over_seeds(seeds)
        for entry in (entry for entry in tested if entry is not best):
            if not (is_paired[entry] and is_paired[best]):
                self._note(entry, "test of the lead", _NOT_PAIRED)
            elif (best.estimates[world] - entry.estimates[world]).is_within_noise("auc"):
                entry.within_noise.add(world)
                best.within_noise.add(world)

    def _note(self, entry: Entry, lost: str, fault: object) -> None:
        self._names_by_fault.setdefault((lost, str(fault)), {})[entry.name] = None


def _agree(found: dict[str, Any], stored: dict[str, Any] | None) -> bool:
    """Loosely, since another device rounds otherwise."""
    return stored is not None and all(
        abs((found[world][name] or 0) - (stored[world][name] or 0)) < 1
        for world, name in product(found, ("auc", "condition_accuracy", "object_accuracy"))
    )


def _with_files_placed(studies: Sequence[Study]) -> list[Study]:
    placed = [study for study in studies if not study.entries[0].is_score_file]
    for study in (study for study in studies if study.entries[0].is_score_file):
        homes = (s for s in placed for entry in s.entries if _are_paired(entry, study.entries[0]))
        if home := next(homes, None):
            home.entries += study.entries
        else:
            placed.append(study)
    return placed


def _are_paired(first: Entry, second: Entry) -> bool:
    if "closed" in first.tested and "closed" in second.tested:
        with suppress(NotPaired):
            return bool(shared_samples(first.tested["closed"][0], second.tested["closed"][0]))
    return False
