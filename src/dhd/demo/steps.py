"""Run extraction and training for the demo, with its own error hints."""

import logging
from pathlib import Path

import torch

from dhd.api.fit import fit
from dhd.api.run import Run
from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.encoders.choice import DEFAULT_TEXT_ENCODER
from dhd.extract.pipeline import extract
from dhd.extract.settings import Settings
from dhd.extract.summary import ExtractionSummary
from dhd.runs.folder import RunFolder


def extract_features(
    manifest: Path, cache: Path, encoder: str, frames: int, device: str | None
) -> ExtractionSummary:
    # Named, so that the extractor does not offer --text-encoder, which the demo lacks.
    text_encoder = DEFAULT_TEXT_ENCODER if encoder.startswith("timm:") else None
    settings = Settings(encoder=encoder, text_encoder=text_encoder, frames=frames, device=device)
    summary = extract(manifest, cache, settings)
    if summary.unreadable:
        raise DhdError(f"{summary.complaint()}\nDelete those files, and the demo draws them again.")
    return summary


def train_head(cache: Path, run: Path, epochs: int, device: str | None) -> Run:
    was_there, level, threads = RunFolder(run).has_progress(), log.level, torch.get_num_threads()
    log.setLevel(logging.WARNING)  # an epoch is a few steps here, so log none of them
    torch.set_num_threads(1)  # on a busy machine, threads wait longer than steps this small take
    try:
        return fit(cache, run, head="dhd", config={"epochs": epochs}, device=device)
    except DhdError as error:
        if not was_there:
            raise
        raise DhdError(
            f"{run} is damaged, or was trained with other labels or settings than the demo's. "
            "Move it away, or give another folder."
        ) from error
    finally:
        log.setLevel(level)
        torch.set_num_threads(threads)
