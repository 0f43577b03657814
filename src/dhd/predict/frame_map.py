"""`dhd eval --timeline`: frame mAP, which ranks every step of a split's videos for each pair."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dhd.base.errors import DhdError, check_choice
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.cache.steps import concatenated_ranges
from dhd.manifest.rows import SPLITS
from dhd.metrics.precision import average_precision
from dhd.runs.trained import TrainedRun
from dhd.search.filters import ClipTable
from dhd.search.inputs import segments_of
from dhd.search.step_scores import StepScores

_SCORES_AT_ONCE = 1 << 26


@torch.inference_mode()
def frame_map(run: TrainedRun, cache: FeatureCache, split: str) -> dict[str, Any]:
    """A step shows the pairs of all the rows over it. Those that were trained on are left out."""
    check_choice("split", split, SPLITS)
    detector, timeline, rows = run.detector, cache.timeline, cache.rows
    if detector is None or timeline is None:
        raise DhdError(
            "Frame mAP needs a run that trained on a timeline, and a timeline. Train on a cache "
            "made with --timeline; for a run of an earlier release, with --overwrite."
        )
    ids = run.vocabulary.encode(list(zip(rows.condition, rows.object, strict=True)))
    is_own = np.equal(rows.split, split) & np.not_equal(rows.object, "") & cache.present
    is_known = (ids >= 0).all(1)
    if not (is_own & is_known).any():
        raise DhdError(
            f"{rows.source} has no {split} rows of the run's words. Choose another --split."
        )
    if unknown := int((is_own & ~is_known).sum()):
        log.warning(
            "%s %s rows have words that the run lacks, and are not judged.", f"{unknown:,}", split
        )
    videos, (first, last) = np.unique(cache.videos[is_own]), cache.row_steps(np.arange(len(rows)))
    steps = concatenated_ranges(timeline.starts[videos], timeline.counts[videos])
    steps = steps[timeline.positions[steps] >= 0]
    if split != "train":
        own = timeline.video_at(steps)
        middles = (steps - timeline.starts[own] + 0.5) / timeline.fps
        a_row = np.empty(len(timeline.keys), np.int64)
        a_row[cache.videos] = np.arange(len(rows))
        steps = steps[~run.was_trained_on(segments_of(cache, a_row[own], middles, middles + 1e-3))]
    low, high = np.searchsorted(steps, [first, last])
    pairs = np.unique(ids[is_own & is_known & (high > low)], axis=0)
    if not len(pairs):
        raise DhdError(f"The run trained on all the {split} rows of {rows.source}. Give others.")

    scorer, precisions, shares = StepScores(detector, ClipTable(cache, quiet=True)), [], []
    shift = np.array([0, len(run.vocabulary.conditions)])
    for part in np.array_split(
        pairs, min(len(pairs), -(-len(pairs) * len(steps) // _SCORES_AT_ONCE))
    ):
        asked = torch.from_numpy(part + shift)
        logits = torch.cat([detector.logits(scores, asked) for _, scores in scorer.parts(steps)])
        shows = np.zeros(logits.shape, bool)
        for column, pair in enumerate(part):
            own = (ids == pair).all(1)
            shows[concatenated_ranges(low[own], (high - low)[own]), column] = True
        precisions += average_precision(logits.numpy(), shows).tolist()
        shares += shows.mean(0).tolist()
    is_seen = np.array([detector.is_seen((c, o)) for c, o in (pairs + shift).tolist()])

    def summary(kept: NDArray[np.bool_]) -> dict[str, Any]:
        means = (
            100 * float(np.mean(x, where=kept)) if kept.any() else None
            for x in (precisions, shares)
        )
        return {"pairs": int(kept.sum()), **dict(zip(("map", "chance"), means, strict=True))}

    sizes = {"split": split, "videos": len(videos), "steps": len(steps)}
    return sizes | {"seen": summary(is_seen), "unseen": summary(~is_seen)}
