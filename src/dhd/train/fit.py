"""Training a run from start to end: resume or skip, train, choose the bias, and store."""

import os
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, TypeVar

import torch

from dhd.base.device import choose_device, denormals_flushed
from dhd.base.errors import DhdError
from dhd.base.float32 import full_float32
from dhd.base.locks import file_version
from dhd.base.progress import log
from dhd.base.relocatable_path import remember_place
from dhd.encoders.identity import Identity
from dhd.heads.base import Head
from dhd.heads.checks import PROBE_CLIPS, check_before_training, probe_scores
from dhd.heads.registry import BUILT_IN, head_name
from dhd.heads.source import first_edit, head_source
from dhd.manifest.read_write import STORED_MANIFEST
from dhd.runs.config import RESOURCE_KEYS, Config, Request, Training, resolve_config
from dhd.runs.digests import weights_digest
from dhd.runs.folder import DESCRIPTION, RunFolder, check_free
from dhd.runs.trained import TrainedRun
from dhd.train.data import TrainingData
from dhd.train.head_weight import weigh_head
from dhd.train.loader import BatchLoader
from dhd.train.loop import OnEpoch, train
from dhd.train.validation import calibrate_on_validation

RunClass = TypeVar("RunClass", bound=TrainedRun)


@denormals_flushed()
def train_or_open(
    data: TrainingData,
    output: str | os.PathLike[str],
    request: Request,
    run_class: type[RunClass],
    *,
    overwrite: bool = False,
    on_epoch: OnEpoch | None = None,
) -> RunClass:
    """Train, resume or skip, as `dhd.fit` says, and open the finished run as a `run_class`."""
    head, head_class = request.head, request.head_class
    where, folder = choose_device(data.device), RunFolder(output)
    check_free(folder.path, "run")
    version_at_start = file_version(folder.path / DESCRIPTION)
    if not overwrite and folder.successor.has_progress():  # --overwrite was interrupted
        overwrite = _holds(folder.successor, _describe(data, folder, request)[1])
    if not overwrite and folder.exists() and folder.has_progress():
        stored = folder.describe()
        kept_defaults = stored["kept_defaults"] if stored["head"] == head else {}
        request = replace(request, kept_defaults=kept_defaults)
    config, description = _describe(data, folder, request)
    data = data.as_read_by(head_class, config.options)
    if not overwrite and _is_trained(folder, description):
        return run_class(folder, head_class, where, data.cache)
    data.check_before_new_run()
    task = data.task_for(head_class, config.options)
    description["text"] = "labels" if task.condition_prompts is None else "sentences"

    def build() -> Head:
        return head_class(task, config.options).to(where)

    on_cuda = where.type == "cuda"
    with (
        torch.random.fork_rng(range(torch.cuda.device_count()) if on_cuda else []),
        torch.cuda.device(where) if on_cuda else nullcontext(),
        torch.enable_grad(),
        full_float32(),
    ):
        loader = BatchLoader(data, config.training.batch_size, config.training.memory_gb, where)
        if head not in BUILT_IN:
            torch.manual_seed(config.training.seed)
            check_before_training(build, loader.calibration_sample(), loader.batch_size)
        torch.manual_seed(config.training.seed)
        model = build()
        with folder.locked():
            # Another rank with the same command may have done the work while this one waited.
            if overwrite and file_version(folder.path / DESCRIPTION) != version_at_start:
                overwrite = not _holds(folder, description)
            if overwrite or not _is_trained(folder, description):
                place = folder.successor if overwrite and folder.has_progress() else folder
                afresh = not (_holds if overwrite else _can_resume)(place, description)
                clips = data.cache.keys[data.train.rows], data.trained_footage
                place.begin(
                    description, data.vocabulary, task, *clips, data.rows_in_memory, afresh=afresh
                )
                _log_start(head, model, data, where)
                _train_and_store(model, loader, config.training, place, on_epoch)
                if place is not folder:
                    folder.adopt_successor()
            return run_class(folder, head_class, where, data.cache)


def _describe(
    data: TrainingData, folder: RunFolder, request: Request
) -> tuple[Config, dict[str, Any]]:
    """The whole config of the run that is asked for, and its run.json before training."""
    head, head_class, kept_defaults = request.head, request.head_class, request.kept_defaults
    config = resolve_config(head_class, data.task, request.preset, request.settings, kept_defaults)
    manifest = data.manifest if data.rows_in_memory is None else folder.path / STORED_MANIFEST
    return config, {
        "head": head,
        "head_source": None if head in BUILT_IN else head_source(head_class),
        "config": config.to_json(),
        "kept_defaults": kept_defaults,
        "identity": data.as_read_by(head_class, config.options).cache.identity.to_json(),
        "data_digest": data.digest,
        "cache": remember_place(data.cache.path, folder.path),
        "manifest": manifest and remember_place(manifest, folder.path),
        "result": None,
    }


def _train_and_store(
    head: Head, loader: BatchLoader, training: Training, folder: RunFolder, on_epoch: OnEpoch | None
) -> None:
    record = train(head, loader, training, folder, on_epoch)
    result, prior = calibrate_on_validation(head, loader, training)
    result |= {
        "best_epoch": record.best_epoch,
        "train_seconds": record.closed_form_seconds + sum(e["seconds"] for e in record.history),
        "missing_rows": loader.data.train.missing + loader.data.val.missing,
        "weights_digest": weights_digest(head),
    }
    probe = None
    if head_name(type(head)) not in BUILT_IN:
        features = next(iter(loader.labelled_batches()))[0][:PROBE_CLIPS].float().cpu()
        probe = {"features": features, "scores": probe_scores(head, features)}
    if (detector := loader.data.detector) is not None:
        detector = replace(detector, head_weight=torch.tensor(weigh_head(head, detector, loader)))
    folder.finish(head.state_dict(), prior, probe, detector, record.history, result)


def _is_trained(folder: RunFolder, description: dict[str, Any]) -> bool:
    """Whether the folder holds this experiment, finished. It refuses another experiment."""
    if not folder.exists():
        return False
    stored = folder.describe()
    is_finished = stored["result"] is not None
    changes = _differences(stored, description) if folder.has_progress() else []
    if is_finished and _is_edited(stored, description):
        changes.append("the head's code has changed")
    if changes:
        raise DhdError(
            f"{folder.path} holds another run ({'; '.join(changes)}). "
            "Choose another folder, or replace it with --overwrite."
        )
    if is_finished and description["head_source"] and not stored["head_source"]:
        log.warning(
            "%s is already trained. If you have changed the head's code since, use --overwrite.",
            folder.path,
        )
    elif is_finished:
        log.info("%s is already trained; --overwrite trains it again.", folder.path)
    return is_finished


def _holds(folder: RunFolder, description: dict[str, Any]) -> bool:
    """Whether the folder holds this very experiment, finished or not."""
    try:
        stored = folder.describe()
    except DhdError:
        return False
    return not (_is_edited(stored, description) or _differences(stored, description))


def _can_resume(folder: RunFolder, description: dict[str, Any]) -> bool:
    if not folder.has_progress():
        return False
    if edited := _is_edited(folder.describe(), description):
        log.warning("The head's code has changed, so the unfinished %s starts again.", folder.path)
    return not edited


def _is_edited(old: dict[str, Any], new: dict[str, Any]) -> bool:
    """Whether two runs of one head hold different source."""
    return old["head"] == new["head"] and bool(first_edit(old["head_source"], new["head_source"]))


def _differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """How two runs' heads, settings, features and data differ."""
    before, after = ({"head": d["head"], **d["config"]} for d in (old, new))
    keys = before.keys() & after.keys() if _is_edited(old, new) else after.keys()
    changes = [
        f"{key}: {before.get(key, 'unset')} vs {after[key]}"
        for key in sorted(["head"] if old["head"] != new["head"] else keys)
        if before.get(key) != after[key] and key not in RESOURCE_KEYS
    ]
    return changes + data_differences(old, new)


def data_differences(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    """How the features and the samples of two runs, or of two sweeps, differ."""
    changes = Identity.from_json(old["identity"]).differences(Identity.from_json(new["identity"]))
    if old["data_digest"] != new["data_digest"]:
        changes.append("other clips, labels or splits")
    return changes


def _log_start(name: str, head: Head, data: TrainingData, device: torch.device) -> None:
    conditions, objects = data.vocabulary.shape
    weights = sum(p.numel() for p in head.parameters())
    log.info(
        f"Training {name} ({weights:,} weights) on {device}: {len(data.train):,} samples, "
        f"{conditions:,} conditions x {objects:,} objects, {int(head.seen.sum()):,} seen pairs."
    )
    seen = data.masks["train"].ravel()[data.val.pairs]
    if not len(seen):
        log.warning("There are no val rows, so the last epoch is kept and the bias is 0.")
    elif seen.all() or not seen.any():
        log.warning(
            "The val split has no %s pairs, so its AUC is undefined: "
            "accuracy chooses the epoch and the bias is 0.",
            "unseen" if seen.all() else "seen",
        )
