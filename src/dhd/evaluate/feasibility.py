"""Masking implausible pairs in the open world."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.evaluate.benchmark import Benchmark
from dhd.heads.base import Lexicon
from dhd.manifest.lists import read_pairs
from dhd.manifest.vocabulary import Vocabulary
from dhd.metrics.bias_sweep import best_bias, compute_metrics

_SHARES_KEPT = (1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02)


def feasible_pairs(
    benchmark: Benchmark, source: str | os.PathLike[str], words: Vocabulary | None = None
) -> tuple[tuple[Tensor, float], dict[str, Any]]:
    """The (C, O) pairs to keep with the bias that validation chooses among them, and a report.

    `source` is "compcos" or a file that lists the plausible pairs. With a file, the mask can be
    over `words`: the benchmark's, followed by others.
    """
    if source == "compcos":
        if not benchmark.has("val"):
            raise DhdError(
                "The feasibility threshold is chosen on the val split, and there is none. "
                "Add one, or give --feasibility a file of plausible pairs."
            )
        scores = feasibility_scores(benchmark.lexicon, benchmark.seen)
        ranked = scores[~benchmark.seen].sort(descending=True).values.tolist() or [0.0]
        thresholds = dict.fromkeys(ranked[int(share * (len(ranked) - 1))] for share in _SHARES_KEPT)
        masks = [scores >= threshold for threshold in thresholds]
        reports = [{"source": "compcos", "threshold": threshold} for threshold in thresholds]
    else:
        listed = _listed_pairs(words or benchmark.vocabulary, Path(source))
        masks, reports = [listed.to(benchmark.seen.device)], [{"source": str(source)}]

    own = tuple(map(slice, benchmark.seen.shape))
    best, bias = 0, benchmark.run.bias["open"]
    if benchmark.has("val"):
        worlds = [benchmark.world(mask[own], is_open=True) for mask in masks]
        outcomes = benchmark.judge(worlds, benchmark.samples("val"))
        areas = [compute_metrics(o, worlds[0].shape[1], "exact").auc or 0.0 for o in outcomes]
        best = areas.index(max(areas))  # among equals, the one that masks least
        bias = best_bias(outcomes[best])
    mask = masks[best]
    mask[own] |= benchmark.seen
    return (mask, bias), reports[best] | {"masked_pairs": int((~mask).sum())}


def feasibility_scores(lexicon: Lexicon, seen: Tensor) -> Tensor:
    """(C, O) CompCos's score: how near each primitive is to one seen with the other."""
    by_object = _nearest_seen(lexicon.objects.embeddings, seen)
    by_condition = _nearest_seen(lexicon.conditions.embeddings, seen.T)
    return (by_object + by_condition.T) / 2


def _nearest_seen(embeddings: Tensor, seen: Tensor) -> Tensor:
    """For row i and word j, j's best cosine to a word that row i was seen with; -1 if none."""
    directions = normalize(embeddings, dim=1)
    nearest = torch.full(seen.shape, -1.0, device=seen.device)
    for row, partners in enumerate(seen):
        if partners.any():
            nearest[row] = (directions[partners] @ directions.T).amax(0)
    return nearest


def _listed_pairs(words: Vocabulary, path: Path) -> Tensor:
    if not path.is_file():
        raise DhdError(f"There is no file {path}. --feasibility takes compcos or a list of pairs.")
    pairs = read_pairs(path)
    ids = words.encode(pairs)
    unknown = [" ".join(pair) for pair, row in zip(pairs, ids, strict=True) if row.min() < 0]
    if len(unknown) == len(pairs):
        raise DhdError(
            f"{path} lists no pair of known or added words, only {some(unknown)}. Check the "
            "spelling, and that the condition comes before the object."
        )
    if unknown:
        log.warning("%s has pairs with words neither known nor added: %s.", path, some(unknown))
    return torch.from_numpy(words.mask(pairs))
