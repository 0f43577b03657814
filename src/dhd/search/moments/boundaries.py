"""Where a moment starts and ends, given a score for each step around it.

Nothing here depends on the place in the video, or on the direction of time. The constants were
chosen on validation queries: see docs/timelines.md.
"""

import math
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

REACH = 4
"""The longest moment, in typical lengths."""
_LENGTH_SPREAD = 0.3  # of the log-normal prior on a moment's length
_EMPHASIS = 0.25  # the highest scores say more than the lowest
_THRESHOLD = 0.55  # between the level around a moment, at 0, and the level in it, at 1
_MOTION_WEIGHT = 0.4
_NOISE_INFLATION = 1.5  # noise is more alike than its first autocorrelation says
_MOST_ALIKE = 0.4  # the most steps that count as one, in typical lengths
_CUT_COST = 2  # in nats, for each cut within a span
_CUT_RATIO, _LEAST_CUT = 2, 0.15  # to the changes next to it, and as a cosine distance
_MOST_CUTS_IN_A_ROW = 3  # at a step a second, a short shot has a cut on each side of its one step
_NEAR_SHARE = 0.25  # of the probability, kept for the spans that overlap the window
_HIT_BONUS = 3  # what an IoU of 0.5 is worth beyond the IoU itself
_MOST_PLACES, _MOST_SPANS = 16, 128  # boundaries in a typical length, and spans that are weighed

Array = NDArray[Any]


def best_span(
    scores: Array, features: Array, around: tuple[int, int], typical: int
) -> tuple[int, int]:
    """The steps, from the first up to the last, of the moment that overlaps the span `around`.

    `scores` is (n,) and `features` (n, dim). Each possible span gets a probability, and the one
    with the best expected overlap wins: a clear event is cut exactly, and a vague one hedged.
    """
    first, last = _spans(len(scores), typical)
    changes = _changes(features)
    prior = _log_prior(first, last, typical, _cuts(changes))
    near = np.flatnonzero((first < around[1]) & (last > around[0]))
    scores = _standardized(np.exp(_EMPHASIS * _standardized(scores)))
    evidence, alike = _contrast(scores, first[near], last[near], prior[near])
    evidence += _MOTION_WEIGHT * _motion(changes)
    logits = _sums(evidence, first, last) / min(alike, max(_MOST_ALIKE * typical, 1)) + prior
    # Spans further off have a say, but not so much that a neighbouring event takes over.
    groups = [_likeliest(logits, ids) for ids in (near, np.arange(len(logits)))]
    choices = groups[0][0]
    gain = np.zeros(len(choices))
    starts, ends = first.astype(np.float32), last.astype(np.float32)
    for (ids, chances), share in zip(groups, (_NEAR_SHARE, 1 - _NEAR_SHARE), strict=True):
        overlaps = iou(starts[ids, None], ends[ids, None], starts[choices], ends[choices])
        gain += share * chances @ (overlaps + np.float32(_HIT_BONUS) * (overlaps >= 0.5))
    best = choices[np.argmax(gain)]
    return int(first[best]), int(last[best])


def iou(start: Array, end: Array, other_start: Array, other_end: Array) -> Array:
    """The intersection of spans over their union."""
    shared = np.maximum(np.minimum(end, other_end) - np.maximum(start, other_start), 0)
    return shared / (end - start + other_end - other_start - shared)


@lru_cache(maxsize=64)
def _spans(count: int, typical: int) -> tuple[Array, Array]:
    places = np.unique([*range(0, count, math.ceil(typical / _MOST_PLACES)), count])
    lengths = places - places[:, None]
    rows, columns = np.nonzero((lengths > 0) & (lengths <= REACH * typical))
    return places[rows], places[columns]


def _likeliest(logits: Array, ids: Array) -> tuple[Array, Array]:
    """Those of the spans that matter, with their probabilities."""
    ids = ids[logits[ids] >= logits[ids].max() - 6]
    ids = ids[logits[ids] >= np.sort(logits[ids])[-_MOST_SPANS:][0]]
    weights = np.exp(logits[ids] - logits[ids].max())
    return ids, (weights / weights.sum()).astype(np.float32)


def _contrast(scores: Array, first: Array, last: Array, prior: Array) -> tuple[Array, float]:
    """Each step's lead over the threshold, in units of the noise. `scores` are standardised.

    The levels and the noise come from the span that best fits one level inside and one outside.
    Also returns how many steps count as one, because the noise of neighbours is alike.
    """
    count, lengths = len(scores), last - first
    sums = _sums(scores, first, last)
    explained = sums.clip(0) ** 2 / (lengths * np.maximum(count - lengths, 1))
    # Among spans that explain nothing, the scores break a tie, and not the place.
    best = (prior - count / 2 * np.log(1.0001 - explained.clip(max=1)) + 1e-6 * sums).argmax()
    inside = (first[best] <= np.arange(count)) & (np.arange(count) < last[best])
    high = scores[inside].mean()
    low = high if inside.all() else scores[~inside].mean()
    noise = scores - np.where(inside, high, low)
    correlation = max(float(noise[1:] @ noise[:-1] / (noise @ noise + 1e-3 * count)), 0)
    leads = (scores - low - _THRESHOLD * (high - low)) / (noise.std() + 0.02)
    return leads, _NOISE_INFLATION * (1 + correlation) / (1 - correlation)


def _log_prior(first: Array, last: Array, typical: int, cuts: Array) -> Array:
    """Log-normal in the length. A moment seldom crosses a cut, and a whole shot may be short."""
    prior = -(np.log((last - first) / typical) ** 2) / (2 * _LENGTH_SPREAD**2)
    if not cuts.any():
        return prior
    crossed, is_edge = _sums(cuts, first, last - 1), np.concatenate([[True], cuts, [True]])
    is_short_shot = is_edge[first] & is_edge[last] & (crossed == 0) & (last - first < typical)
    return np.where(is_short_shot, 0, prior - _CUT_COST * crossed)


def _changes(features: Array) -> Array:
    """(n - 1,) the cosine distance from each step to the next."""
    lengths = np.sqrt(np.einsum("nd,nd->n", features, features)) + 1e-12
    products = np.einsum("nd,nd->n", features[1:], features[:-1])
    return np.maximum(1 - products / lengths[1:] / lengths[:-1], 0)


def _cuts(changes: Array) -> Array:
    """Which changes are large and, alone or a few in a row, far larger than those around them."""
    cuts = np.zeros(len(changes), bool)
    if len(changes) < 2 or changes.max() <= _LEAST_CUT:
        return cuts
    padded = np.concatenate([changes[1:2], changes, changes[-2:-1]])
    smallest = changes  # of each `count` in a row
    for count in range(1, min(_MOST_CUTS_IN_A_ROW, len(changes)) + 1):
        around = np.maximum(padded[: -count - 1], padded[count + 1 :])
        is_cut = smallest > np.maximum(_CUT_RATIO * around, _LEAST_CUT)
        cuts |= np.convolve(is_cut, np.ones(count)) > 0
        smallest = np.minimum(smallest[1:], smallest[:-1])
    return cuts


def _motion(changes: Array) -> Array:
    """How much each step differs from both neighbours, so that a cut alone counts for nothing."""
    if len(changes) < 2:
        return np.zeros(len(changes) + 1)
    padded = np.concatenate([changes[:1], changes, changes[-1:]])
    least = np.minimum(padded[1:], padded[:-1])
    return _standardized(np.log(least + 0.1 * least.mean() + 1e-4))


def _sums(values: Array, first: Array, last: Array) -> Array:
    totals = np.concatenate([[0], values]).cumsum()
    return totals[last] - totals[first]


def _standardized(values: Array) -> Array:
    centred = values - values.sum(dtype=np.float64) / len(values)
    return centred / (math.sqrt(centred @ centred / len(values)) + 1e-9)
