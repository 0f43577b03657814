"""Training and evaluating every run of a plan, on features that are loaded once."""

import hashlib
import logging
import os
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

from dhd.base.device import choose_device, denormals_flushed
from dhd.base.errors import DhdError, some
from dhd.base.locks import file_lock, file_version
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.heads.registry import BUILT_IN
from dhd.heads.source import first_edit, head_source
from dhd.runs.config import RESOURCE_KEYS, Request, resolve_config
from dhd.runs.folder import RunFolder, check_free
from dhd.runs.schema import METRICS
from dhd.runs.trained import TrainedRun
from dhd.sweep.folder import (
    DESCRIPTION,
    SweepFolder,
    Trial,
    outcome_path,
    read_outcome,
    record_outcome,
)
from dhd.sweep.migrate import kept_defaults, unrecorded_trials
from dhd.sweep.plan import Plan
from dhd.sweep.results import MeanStd, label_trials
from dhd.sweep.scoring import HeldOutScorer
from dhd.train.data import TrainingData
from dhd.train.fit import data_differences, train_or_open

_SECONDS_BETWEEN_EPOCH_LINES = 30


class _Job(NamedTuple):
    """One seed of a trial."""

    trial: Trial
    seed: int
    request: Request
    path: Path


def run_sweep(
    cache: FeatureCache | str | os.PathLike[str],
    output: str | os.PathLike[str],
    plan: Plan,
    *,
    manifest: str | os.PathLike[str] | None = None,
    device: str | None = None,
    overwrite: bool = False,
) -> int:
    """Train what the folder lacks of the plan, and return how many runs failed.

    Processes with the same folder share the runs, and each returns once all are done.
    """
    requests, folder = plan.requests(), SweepFolder(output)
    check_free(folder.path, "sweep")
    choose_device(device)
    data = TrainingData(cache, manifest, device)
    jobs = _distinct_jobs(requests, plan, data, folder, overwrite)
    _begin_or_check_data(folder, data)
    _check_same_code(folder, jobs, overwrite)

    trials = {job.trial.digest: job.trial for job in jobs}
    labels = dict(zip(trials, label_trials(list(trials.values())), strict=True))
    at_start = {job.path: file_version(outcome_path(job.path)) for job in jobs}
    pending = [
        job
        for job in jobs
        if overwrite or not _is_done(job.path) or RunFolder(job.path).successor.has_progress()
    ]
    counts = len(trials), len(jobs), len(jobs) - len(pending)
    log.info("Settings: %d. Runs: %d, of which %d are already trained.", *counts)
    number, failures, throttle, test = 0, 0, _LogThrottle(), HeldOutScorer(data)
    queue = deque((job, False) for job in pending)
    while queue:
        job, wait = queue.popleft()
        trial, seed, request, path = job
        with file_lock(path.with_name(f".{path.name}.lock"), wait=wait) as is_claimed, throttle:
            if not is_claimed:  # take the next run, and come back to this one at the end
                queue.append((job, True))
                continue
            by_another = file_version(outcome_path(path)) != at_start[path]
            if not (outcome := read_outcome(path) if by_another else None):
                outcome = _attempt(data, test, path, request, overwrite)
                if outcome["error"] is None or not _is_still_done(path):
                    record_outcome(path, trial, {"seed": seed, **outcome})
        number += 1
        failures += outcome["error"] is not None
        name = f"{trial.head}, {labels[trial.digest]}, seed {seed}"
        log.info("[%d/%d] %s: %s", number, len(pending), name, _outcome_text(outcome))
    return failures


@denormals_flushed()  # embedding new words starts torch's threads
def _distinct_jobs(
    requests: list[Request], plan: Plan, data: TrainingData, folder: SweepFolder, overwrite: bool
) -> list[_Job]:
    """Requests that come to the same config are one run. Every setting's first seed comes first."""
    stored = folder.recorded_trials()
    homes = {t.digest: name for name, t in (unrecorded_trials(folder) | stored).items()}
    ignored = {"seed", *(key for key in RESOURCE_KEYS if not plan.varies(key))}
    jobs: dict[Path, _Job] = {}
    for request in requests:
        head, preset, seed = request.head_class, request.preset, request.settings["seed"]
        given = {key: value for key, value in request.settings.items() if key not in ignored}
        kept = {} if overwrite else kept_defaults(stored.values(), request.head, preset, given)
        config = resolve_config(head, data.task, preset, request.settings, kept).to_json()
        config = {key: value for key, value in config.items() if key not in ignored}
        trial = Trial(request.head, preset, given, config, kept)
        path = folder.path / homes.get(trial.digest, trial.folder_name) / f"seed-{seed}"
        jobs.setdefault(path, _Job(trial, seed, replace(request, kept_defaults=kept), path))
    return sorted(jobs.values(), key=lambda job: job.seed)


def _begin_or_check_data(folder: SweepFolder, data: TrainingData) -> None:
    digest = hashlib.sha256(data.digest.encode())
    for array in (data.cache.keys[data.test.rows], data.test.pairs, data.masks["test"]):
        digest.update(array.tobytes())
    identity = data.cache.with_grid().identity
    description = {"identity": identity.to_json(), "data_digest": digest.hexdigest()}
    if not folder.exists():
        data.check_before_new_run()
        folder.begin(description)
    if changes := data_differences(folder.describe(), description):
        raise DhdError(
            f"{folder.path / DESCRIPTION} describes a sweep on other data ({'; '.join(changes)}), "
            "so the figures could not be compared. Choose another folder."
        )


def _check_same_code(folder: SweepFolder, jobs: list[_Job], overwrite: bool) -> None:
    """Refuse to keep, or to average with, results that an earlier version of a user's head gave."""
    classes = {j.trial.head: j.request.head_class for j in jobs if j.trial.head not in BUILT_IN}
    replaced = {job.path for job in jobs if overwrite}
    for head, head_class in classes.items():
        stored = {
            str(path.relative_to(folder.path)): RunFolder(path).describe()["head_source"]
            for trial, outcomes in folder.trials()
            for path, outcome in outcomes.items()
            if trial.head == head and outcome["error"] is None and path not in replaced
            if RunFolder(path).exists()
        }
        source = head_source(head_class)
        if stale := [name for name in stored if first_edit(stored[name], source)]:
            raise DhdError(
                f"The code of {head} has changed since it trained {some(stale, 3)} in "
                f"{folder.path}. Choose another folder, or train all of those again with "
                "--overwrite, or delete their settings' folders."
            )
        if None in stored.values():
            log.warning("If you have changed the code of %s since, use --overwrite.", head)


def _is_done(path: Path) -> bool:
    """Whether the stored figures are those of the weights that the run folder holds now."""
    outcome, run = read_outcome(path), RunFolder(path)
    if outcome is None or outcome["error"] is not None or not run.exists():
        return False
    result = run.describe()["result"]
    return result is not None and result["weights_digest"] == outcome["weights_digest"]


def _is_still_done(path: Path) -> bool:
    """Whether a failed attempt has left the previous run and its figures, which then stay."""
    try:
        return _is_done(path)
    except DhdError:
        return False


def _attempt(
    data: TrainingData, test: HeldOutScorer, path: Path, request: Request, overwrite: bool
) -> dict[str, Any]:
    try:
        run = train_or_open(data, path, request, TrainedRun, overwrite=overwrite)
        tested = test.score(run)
    except Exception as error:  # whatever a user's head raises, or memory running out
        if os.environ.get("DHD_TRACEBACK"):
            raise
        kind = "" if isinstance(error, DhdError) else f"{type(error).__name__}: "
        return {"error": kind + " ".join(str(error).split())}
    splits = {
        split: worlds and {w: {key: m[key] for key in METRICS} for w, m in worlds.items()}
        for split, worlds in (("val", run.validation), ("test", tested))
    }
    facts = {"train_seconds": run.train_seconds, "weights_digest": run.weights_digest}
    return splits | {"error": None} | facts


def _outcome_text(outcome: dict[str, Any]) -> str:
    if outcome["error"] is not None:
        return f"failed. {outcome['error']}"
    auc = outcome["val"] and outcome["val"]["closed"]["auc"]
    return f"val AUC {MeanStd(auc, None).text()}, {outcome['train_seconds']:.1f} s"


class _LogThrottle(logging.Filter):
    """Within a run, lets each warning through once a sweep, and other lines now and then."""

    def __init__(self) -> None:
        super().__init__()
        self._warned: set[str] = set()

    def __enter__(self) -> None:
        self._last_line = time.monotonic()
        log.addFilter(self)

    def __exit__(self, *_: object) -> None:
        log.removeFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno >= logging.WARNING:
            is_new = record.getMessage() not in self._warned
            self._warned.add(record.getMessage())
            return is_new
        if time.monotonic() - self._last_line < _SECONDS_BETWEEN_EPOCH_LINES:
            return False
        self._last_line = time.monotonic()
        return True
