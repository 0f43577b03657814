"""From the best windows of a timeline to hits that do not overlap, whatever scored them."""

from collections.abc import Callable, Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.cache.reader import FeatureCache
from dhd.search.moments.boundaries import REACH, best_span
from dhd.search.results import Hit


def pick_hits(
    cache: FeatureCache,
    windows: Iterable[tuple[int, int, float]],
    score_steps: Callable[[Tensor, int], Tensor],
    rows: NDArray[np.int64],
    typical: int,
    top: int,
) -> list[Hit]:
    """Find the moment around each window in turn, passing over those that touch an earlier one.

    A window is its first step, the one after its last, and its score. `rows` is by video.
    """
    timeline, hits = cache.timeline, list[Hit]()
    assert timeline is not None
    is_hit, is_used = np.zeros((2, len(timeline)), bool)
    for first, last, score in windows:
        if len(hits) == top:
            break
        if is_used[first:last].any():
            continue
        video = int(timeline.video_at(first))
        low = max(first - REACH * typical, int(timeline.starts[video]))
        high = min(last + REACH * typical, int(timeline.starts[video + 1]))
        walls = low + np.flatnonzero(is_hit[low:high] | (timeline.positions[low:high] < 0))
        low = int(walls[walls < first].max(initial=low - 1)) + 1
        high = int(walls[walls >= last].min(initial=high))
        features = torch.from_numpy(cache.read_steps(np.arange(low, high))).float()
        scores = score_steps(features, typical).cpu().numpy()
        span = best_span(scores, features.numpy(), (first - low, last - low), typical)
        start, end = low + span[0], low + span[1]
        is_hit[start:end] = is_used[min(first, start) : max(last, end)] = True
        row = int(rows[video])
        hits.append(Hit(cache.rows.path[row], *timeline.times(video, start, end), score, row))
    return hits
