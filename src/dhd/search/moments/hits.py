"""From the best windows of a timeline to spans that do not overlap, whatever scored them."""

from bisect import bisect, insort
from collections.abc import Callable, Iterable, Iterator

import numpy as np
from numpy.typing import NDArray

from dhd.cache.timeline import Timeline

Span = tuple[int, int]
"""A first step, and the one after the last."""
FindSpan = Callable[[Span, Span], Span | None]
"""From a window, and the free steps around it, to its moment."""


def pick_spans(
    timeline: Timeline, windows: Iterable[Span], find_span: FindSpan, taken: NDArray[np.int64]
) -> Iterator[tuple[int, int, int]]:
    """The moment around each window in turn, after the window's number.

    A window that touches an earlier one or its moment is passed over. None may touch the (n, 2)
    `taken` spans.
    """
    is_used = np.zeros(len(timeline), bool)
    starts, ends = (sorted(side) for side in taken.T.tolist())
    for number, (first, last) in enumerate(windows):
        if is_used[first:last].any():
            continue
        low, high = timeline.stored_around(first)
        low = max([low, *ends[: bisect(ends, first)][-1:]])
        high = min([high, *starts[bisect(starts, first) :][:1]])
        if span := find_span((first, last), (low, high)):
            is_used[min(first, span[0]) : max(last, span[1])] = True
            insort(starts, span[0])
            insort(ends, span[1])
            yield number, *span
