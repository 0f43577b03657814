"""Average precision."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def average_precision(scores: NDArray[Any], is_right: NDArray[np.bool_]) -> NDArray[np.float64]:
    """(n, Q) -> (Q,). Items that tie are found together."""
    precisions = []
    for own, right in zip(scores.T, is_right.T, strict=True):
        everything, wanted = np.sort(own), np.sort(own[right])
        found, ranks = (len(x) - np.searchsorted(x, wanted) for x in (wanted, everything))
        precisions.append((found / ranks).mean())
    return np.array(precisions)
