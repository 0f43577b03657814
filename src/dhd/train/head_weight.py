"""How much a run's head should count beside its detector, judged on the val rows.

The detector is linear, and is hard to beat on few or noisy labels. A head that reads motion well
can know more.
"""

import numpy as np
import torch

from dhd.base.progress import log
from dhd.cache.steps import concatenated_ranges
from dhd.heads.base import Head
from dhd.heads.detector import Detector
from dhd.metrics.precision import average_precision
from dhd.runs.batches import feature_batches
from dhd.search.filters import ClipTable
from dhd.search.step_scores import StepScores
from dhd.train.loader import BatchLoader

_WEIGHTS = (0.5, 1.0, 2.0, 4.0)
_LEAST_GAIN = 1.1  # the head makes a search far slower, and its epoch was chosen on these rows
_FEWEST_ROWS, _MOST_ROWS, _MOST_PAIRS = 20, 2048, 256


@torch.no_grad()
def weigh_head(head: Head, detector: Detector, loader: BatchLoader) -> float:
    data, device = loader.data, head.seen.device
    kept = np.flatnonzero(data.cache.complete[data.val.rows])
    kept = kept[:: max(1, -(-len(kept) // _MOST_ROWS))]
    rows, truth = data.val.rows[kept], data.val.pairs[kept]
    pairs = np.unique(truth)
    if len(rows) < _FEWEST_ROWS or len(pairs) < 2 or head.seen.sum() < 2:
        return 0.0
    pairs, (conditions, objects) = pairs[:: -(-len(pairs) // _MOST_PAIRS)], data.vocabulary.shape
    c, o = torch.from_numpy(pairs // objects), torch.from_numpy(pairs % objects)
    words = head.eval().encode_words(head.lexicon)
    batches = feature_batches(data.cache, rows, device)
    by_head = torch.cat([head.pair_scores(x, words, c.to(device), o.to(device)) for x in batches])

    first, last = data.cache.row_steps(rows)
    steps = np.unique(concatenated_ranges(first, last - first))
    scorer = StepScores(detector, ClipTable(data.cache, quiet=True))
    ids = torch.stack([c, o + conditions], 1)
    logits = torch.cat([detector.logits(scores, ids) for _, scores in scorer.parts(steps)])
    spans = zip(np.searchsorted(steps, first), last - first, strict=True)
    by_detector = torch.stack([logits[start : start + size].mean(0) for start, size in spans])

    a, b = ((x / x.std(0).clamp_min(1e-6)).float().cpu().numpy() for x in (by_detector, by_head))
    is_right = truth[:, None] == pairs
    alone, *mixed = (average_precision(a + w * b, is_right).mean() for w in (0, *_WEIGHTS))
    if max(mixed) < _LEAST_GAIN * alone:
        return 0.0
    log.info(
        "On val, the head raises the detector's mAP from %.1f to %.1f.",
        100 * alone,
        100 * max(mixed),
    )
    return _WEIGHTS[int(np.argmax(mixed))]
