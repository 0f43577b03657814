"""Training and evaluating every run of a plan, on features that are loaded once."""

import hashlib
import logging
import os
import time
from collections import deque
from dataclasses import replace
from pathlib import Path
from typing import Any

from dhd.base.device import choose_device, denormals_flushed
from dhd.base.errors import DhdError, some
from dhd.base.locks import file_version
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.heads.registry import BUILT_IN
from dhd.runs.config import RESOURCE_KEYS, resolve_config
from dhd.runs.folder import RunFolder, check_free
from dhd.runs.own_code import edit_since
from dhd.runs.schema import METRICS
from dhd.runs.trained import TrainedRun
from dhd.sweep.folder import DESCRIPTION, SweepFolder, Trial
from dhd.sweep.migrate import kept_defaults, unrecorded_trials
from dhd.sweep.plan import Plan, Request
from dhd.sweep.results import label_trials
from dhd.sweep.scoring import HeldOutScorer
from dhd.train.data import TrainingData
from dhd.train.fit import data_differences, train_or_open

_SECONDS_BETWEEN_EPOCH_LINES = 30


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
    runs = _distinct_runs(requests, plan, data, folder, overwrite)
    test = HeldOutScorer(data)
    digest = hashlib.sha256(data.digest.encode())
    for array in (data.cache.keys[test.samples.rows], test.samples.pairs, data.masks["test"]):
        digest.update(array.tobytes())
    _begin_or_check_data(folder, data, digest.hexdigest())
    _check_same_code(folder, runs, overwrite)

    trials = list({trial.digest: trial for trial, _ in runs}.values())
    labels = dict(zip((t.digest for t in trials), label_trials(trials), strict=True))
    at_start = {p: file_version(p) for p in (folder.outcome_path(t, r.seed) for t, r in runs)}
    pending = [(t, r) for t, r in runs if overwrite or not _is_done(folder, t, r.seed)]
    log.info(
        "Settings: %d. Runs: %d, of which %d are already trained.",
        *(len(trials), len(runs), len(runs) - len(pending)),
    )
    number, failures, throttle = 0, 0, _LogThrottle()
    queue = deque((trial, request, False) for trial, request in pending)
    while queue:
        trial, request, wait = queue.popleft()
        with folder.claim(trial, request.seed, wait=wait) as is_claimed, throttle:
            if not is_claimed:  # take the next run, and come back to this one at the end
                queue.append((trial, request, True))
                continue
            file = folder.outcome_path(trial, request.seed)
            by_another = file_version(file) != at_start[file]
            if not (outcome := folder.outcome(trial, request.seed) if by_another else None):
                path = folder.run_path(trial, request.seed)
                outcome = _attempt(data, test, path, request, trial, device, overwrite)
                folder.record(trial, request.seed, outcome)
        number += 1
        failures += outcome["error"] is not None
        name = f"{trial.head}, {labels[trial.digest]}, seed {request.seed}"
        log.info("[%d/%d] %s: %s", number, len(pending), name, _outcome_text(outcome))
    return failures


@denormals_flushed()  # embedding new words starts torch's threads
def _distinct_runs(
    requests: list[Request], plan: Plan, data: TrainingData, folder: SweepFolder, overwrite: bool
) -> list[tuple[Trial, Request]]:
    """Requests that come to the same config are one run. Every setting's first seed comes first."""
    stored = folder.recorded_trials()
    homes = {trial.digest: trial.folder for trial in (*unrecorded_trials(folder), *stored)}
    ignored = {"seed", *(key for key in RESOURCE_KEYS if not plan.varies(key))}
    runs: dict[tuple[str, int], tuple[Trial, Request]] = {}
    for request in requests:
        head, preset = request.head_class, request.preset
        given = {key: value for key, value in request.settings.items() if key not in ignored}
        kept = {} if overwrite else kept_defaults(stored, request.head, preset, given)
        config = resolve_config(head, data.task, preset, request.settings, kept).to_json()
        config = {key: value for key, value in config.items() if key not in ignored}
        trial = Trial(request.head, preset, given, config, kept)
        trial = replace(trial, folder=homes.get(trial.digest))
        runs.setdefault((trial.digest, request.seed), (trial, request))
    return sorted(runs.values(), key=lambda run: run[1].seed)


def _begin_or_check_data(folder: SweepFolder, data: TrainingData, data_digest: str) -> None:
    identity = data.cache.with_grid().identity
    description = {"identity": identity.to_json(), "data_digest": data_digest}
    if not folder.exists():
        data.check_distinct_embeddings()
        folder.begin(description)
    if changes := data_differences(folder.describe(), description):
        raise DhdError(
            f"{folder.path / DESCRIPTION} describes a sweep on other data ({'; '.join(changes)}), "
            "so the figures could not be compared. Choose another folder."
        )


def _check_same_code(
    folder: SweepFolder, runs: list[tuple[Trial, Request]], overwrite: bool
) -> None:
    """Refuse to keep, or to average with, results that an earlier version of a user's head gave."""
    classes = {r.head: r.head_class for _, r in runs if r.head not in BUILT_IN}
    replaced = {folder.run_path(trial, request.seed) for trial, request in runs if overwrite}
    for head, head_class in classes.items():
        stored = {
            str(path.relative_to(folder.path)): RunFolder(path).describe()
            for trial, outcomes in folder.trials()
            for path, outcome in outcomes.items()
            if trial.head == head and outcome["error"] is None and path not in replaced
            if RunFolder(path).exists()
        }
        if stale := [name for name in stored if edit_since(stored[name], head_class)]:
            raise DhdError(
                f"The code of {head} has changed since it trained {some(stale, 3)} in "
                f"{folder.path}. Choose another folder, or train all of those again with "
                "--overwrite, or delete their settings' folders."
            )
        if any(run["head_source"] is None for run in stored.values()):
            log.warning(
                "If you have changed the code of %s since it trained, use --overwrite.", head
            )


def _is_done(folder: SweepFolder, trial: Trial, seed: int) -> bool:
    """Whether the stored figures are those of the weights that the run folder holds now."""
    outcome, run = folder.outcome(trial, seed), RunFolder(folder.run_path(trial, seed))
    if outcome is None or outcome["error"] is not None or not run.exists():
        return False
    result = run.describe()["result"]
    return result is not None and result["weights_digest"] == outcome["weights_digest"]


def _attempt(
    data: TrainingData,
    test: HeldOutScorer,
    path: Path,
    request: Request,
    trial: Trial,
    device: str | None,
    overwrite: bool,
) -> dict[str, Any]:
    try:
        run = train_or_open(
            data,
            path,
            run_class=TrainedRun,
            head=request.head,
            preset=request.preset,
            settings=request.settings | {"seed": request.seed},
            device=device,
            overwrite=overwrite,
            kept_defaults=trial.kept_defaults,
        )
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
    return splits | {
        "error": None,
        "train_seconds": run.train_seconds,
        "weights_digest": run.weights_digest,
    }


def _outcome_text(outcome: dict[str, Any]) -> str:
    if outcome["error"] is not None:
        return f"failed. {outcome['error']}"
    auc = outcome["val"] and outcome["val"]["closed"]["auc"]
    return (
        f"val AUC {'undefined' if auc is None else f'{auc:.2f}'}, {outcome['train_seconds']:.1f} s"
    )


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
