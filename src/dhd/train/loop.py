"""The epoch loop: learning rate schedule, validation, best weights and checkpoints."""

import copy
import math
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from dhd.base.errors import DhdError
from dhd.base.progress import log, progress
from dhd.heads.base import Head
from dhd.metrics.bias_sweep import compute_metrics
from dhd.metrics.world import World, compute_outcomes
from dhd.runs.config import Training
from dhd.runs.folder import RunFolder
from dhd.train.loader import BatchLoader
from dhd.train.step import Trainer

# Saving a wide head can take as long as an epoch on a GPU, so it gets this share of the time.
_CHECKPOINT_SHARE = 0.05
_STEPS_BETWEEN_LOSS_CHECKS = 200

OnEpoch = Callable[[dict[str, Any]], object]


@dataclass
class Record:
    """The epochs so far, which a checkpoint stores beside its tensors."""

    history: list[dict[str, Any]] = field(default_factory=list)
    best_epoch: int = 0
    closed_form_seconds: float = 0.0


def train(
    head: Head, loader: BatchLoader, training: Training, folder: RunFolder, on_epoch: OnEpoch | None
) -> Record:
    """Train from the folder's checkpoint, if it has one, and leave the best weights in `head`."""
    device = head.seen.device
    sample, *labels = loader.calibration_sample()
    started = time.perf_counter()
    with torch.no_grad():
        head.calibrate(sample, *labels)
        if not folder.has_checkpoint():  # which holds the result
            head.fit_closed_form(loader.labelled_batches())
    fresh = Record(closed_form_seconds=time.perf_counter() - started)
    # One pair has nothing to be told from, so its loss is zero from the start.
    if head.seen.sum() < 2 or not any(p.requires_grad for p in head.parameters()):
        return fresh
    trainer = Trainer(head, training, loader.steps)
    trainer.prepare(sample[: loader.batch_size], torch.stack(labels)[:, : loader.batch_size])
    del sample
    best = {name: value.clone() for name, value in head.state_dict().items()}
    kept = {f"best.{name}": value for name, value in best.items()}
    record = replace(fresh, **folder.restore_checkpoint(trainer.state() | kept))
    if record.history:
        log.info("Resuming after epoch %d of %d.", len(record.history), training.epochs)

    seen, listed = (torch.from_numpy(loader.data.masks[s]).to(device) for s in ("train", "val"))
    world = World(seen, listed)
    next_checkpoint = 0.0
    for epoch in range(len(record.history) + 1, training.epochs + 1):
        # An early best epoch may be luck: the rate has not yet reached its peak.
        if 0 < training.patience < epoch - max(record.best_epoch, training.warmup_epochs):
            log.info("Stopping: validation has been no better since epoch %d.", record.best_epoch)
            break
        started = time.perf_counter()
        entry = {"epoch": epoch} | _train_epoch(trainer, loader, training, epoch)
        with trainer.averaged():
            with trainer.autocast():
                entry["val"] = _validate(head, world, loader, training.validation_samples)
            entry["seconds"] = time.perf_counter() - started
            record.history.append(entry)
            if _val_score(entry) >= max(map(_val_score, record.history)):
                record.best_epoch = epoch
                for name, value in head.state_dict().items():
                    best[name].copy_(value)
        if epoch < training.epochs and (now := time.perf_counter()) >= next_checkpoint:
            folder.save_checkpoint(trainer.state() | kept, vars(record))
            next_checkpoint = now + (time.perf_counter() - now) / _CHECKPOINT_SHARE
        _log_epoch(entry, training.epochs, is_best=record.best_epoch == epoch)
        if on_epoch:
            on_epoch(copy.deepcopy(entry))
    head.load_state_dict(best)
    return record


def learning_rate(training: Training, step: int, steps_per_epoch: int) -> float:
    """Linear warm-up, then cosine decay to zero."""
    warmup, total = training.warmup_epochs * steps_per_epoch, training.epochs * steps_per_epoch
    if step < warmup:
        return training.learning_rate * min(1, (step + 1) / warmup)
    return training.learning_rate * (1 + math.cos(math.pi * (step - warmup) / (total - warmup))) / 2


def _train_epoch(
    trainer: Trainer, loader: BatchLoader, training: Training, epoch: int
) -> dict[str, Any]:
    """The history's "loss", any named "losses", and the last "learning_rate"."""
    # Each epoch's randomness follows from its number, so resuming needs no generator state.
    rng = np.random.default_rng([training.seed, epoch])
    torch.manual_seed(int(rng.integers(2**63)))
    trainer.head.train()
    sums: Counter[str | None] = Counter()
    with progress(f"Epoch {epoch}", loader.steps) as advance:
        for done, (features, labels) in enumerate(loader.batches(rng), 1):
            number = (epoch - 1) * loader.steps + done - 1
            rate = learning_rate(training, number, loader.steps)
            trainer.step(features, labels, rate, number)
            advance(1)
            if done % _STEPS_BETWEEN_LOSS_CHECKS == 0 or done == loader.steps:
                sums.update(trainer.take_sums())
                if not math.isfinite(total := sums[None]):
                    raise DhdError(
                        f"The loss turned {'NaN' if math.isnan(total) else 'infinite'} in epoch "
                        f"{epoch}. Lower learning_rate (now {training.learning_rate:g})."
                    )
    means = {name: value / loader.steps for name, value in sums.items()}
    return {"loss": means.pop(None), "losses": means, "learning_rate": rate}


def _validate(head: Head, world: World, loader: BatchLoader, most: int) -> dict[str, Any] | None:
    batches, true_pairs = loader.validation(most)
    if not len(true_pairs):
        return None
    (outcomes,) = compute_outcomes(head, head.lexicon, [world], batches, true_pairs)
    return compute_metrics(outcomes, world.shape[1], "standard").to_json()


def _val_score(entry: dict[str, Any]) -> float:
    """Validation AUC; where that is undefined, the one accuracy that is; else all epochs tie."""
    val = entry["val"] or {}
    return next((val[key] for key in ("auc", "seen", "unseen") if val.get(key) is not None), 0.0)


def _log_epoch(entry: dict[str, Any], epochs: int, *, is_best: bool) -> None:
    line = f"Epoch {entry['epoch']}/{epochs}  loss {entry['loss']:.3f}"
    if val := entry["val"]:
        measure = "accuracy" if val["auc"] is None else "AUC"
        line += f"  val {measure} {_val_score(entry):.2f}{' *' if is_best else '  '}"
    log.info("%s  %.1f s", line, entry["seconds"])
