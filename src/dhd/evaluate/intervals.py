"""Intervals and paired differences of scored models, by resampling groups of samples."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.datasets.groups import EVENT, column_keys, has_column
from dhd.evaluate.scored_split import ScoredSplit
from dhd.metrics.bias_sweep import Protocol
from dhd.metrics.bootstrap import LEVEL, RESAMPLES, Estimate, bootstrap

_FEWEST_GROUPS = 10
_LEAST_SHARED = 0.9


class NotPaired(DhdError):
    """Two models were scored on different samples or pairs."""


@dataclass(frozen=True, eq=False)
class Groups:
    """The samples that are drawn together, since they are not independent."""

    column: str | None
    """None where each sample is drawn alone."""
    numbers: NDArray[np.int64]

    @classmethod
    def of(cls, scored: ScoredSplit, column: str | None) -> "Groups":
        """By `column`, or else by the first of video, event and path that gives enough groups."""
        usual = [name for name in ("video", EVENT) if has_column(scored.rows, name)]
        for name in usual + ["path"] * scored.has_paths if column is None else [column]:
            keys = scored.rows.path if name == "path" else column_keys(scored.rows, name)
            numbers: dict[Hashable, int] = {}
            own = [
                numbers.setdefault(keys[row] or row, len(numbers))
                for row in scored.samples.rows.tolist()
            ]
            if len(numbers) >= _FEWEST_GROUPS or column is not None:
                return cls(name, np.array(own))
        return cls(None, np.arange(len(scored.samples)))

    @property
    def count(self) -> int:
        return int(self.numbers.max()) + 1

    def among(self, chosen: NDArray[np.int64]) -> "Groups":
        return Groups(self.column, np.unique(self.numbers[chosen], return_inverse=True)[1])

    def caveat(self) -> str | None:
        if self.column is None:
            return (
                f"The samples come from fewer than {_FEWEST_GROUPS} files, or no manifest names "
                "them, so each is drawn alone. The intervals then say nothing about other footage."
            )
        if self.count < _FEWEST_GROUPS:
            return (
                f"The column {self.column!r} makes only {self.count} group{'s' * (self.count > 1)} "
                "of these samples, too few for reliable intervals. Group by a finer one."
            )
        return None

    def to_json(self) -> dict[str, Any]:
        method = {"level": LEVEL, "resamples": RESAMPLES}
        return method | {"group_by": self.column, "groups": self.count}


def best_described(models: Sequence[ScoredSplit]) -> ScoredSplit:
    """The one to take groups from, since a file of scores may come without a manifest."""
    return max(models, key=lambda scored: (scored.has_paths, len(scored.rows.extra)))


def estimate(
    scored: ScoredSplit, groups: Groups, protocol: Protocol, chosen: NDArray[np.int64] | None = None
) -> Estimate:
    """Of all samples, or of the `chosen` ones, for which `groups` then has the numbers."""
    outcomes = scored.outcomes if chosen is None else scored.outcomes[chosen]
    return bootstrap(outcomes, groups.numbers, scored.world.shape[1], protocol, scored.bias)


def shared_samples(
    first: ScoredSplit, second: ScoredSplit, names: Sequence[str] = ("A", "B")
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Where each has the samples that both have. A data set that was moved matches by file name."""
    most = max(len(first.samples), len(second.samples))
    both = f"{names[0]} and {names[1]}"
    if first.has_paths and second.has_paths:
        places = _matches(first, second, by_name=False)
    elif first.labels() == second.labels():
        places = [(place, place) for place in range(most)]
    else:
        raise NotPaired(
            f"{both} do not have the same labels in the same order, so they cannot be paired. "
            "Name the samples of a file of scores with --manifest."
        )
    if len(places) < most:
        places = max(places, _matches(first, second, by_name=True), key=len)
    if len(places) < _LEAST_SHARED * most:
        raise NotPaired(
            f"{both} share only {len(places):,} of {most:,} samples with their labels, so they "
            "cannot be paired. Compare models of the same manifest and split."
        )
    ours, theirs = np.array(places).T
    counts = [(j.world.seen.count, j.world.candidates.count) for j in (first, second)]
    is_alike = np.array_equal(first.outcomes.is_seen[ours], second.outcomes.is_seen[theirs])
    if counts[0] != counts[1] or not is_alike:
        raise NotPaired(
            f"{both} have different seen or candidate pairs ({counts[0][0]:,} seen of "
            f"{counts[0][1]:,}, and {counts[1][0]:,} of {counts[1][1]:,}), so their tasks differ. "
            "Compare models of the same manifest."
        )
    return ours, theirs


def _matches(first: ScoredSplit, second: ScoredSplit, *, by_name: bool) -> list[tuple[int, int]]:
    """By path or only the file's name, by times and by labels. Repeats match in their order."""

    def places(scored: ScoredSplit) -> dict[Hashable, int]:
        rows = scored.rows.take(scored.samples.rows.tolist())
        names = [Path(path).name for path in rows.path] if by_name else rows.path
        times = (np.nan_to_num(t, nan=-1).round(3).tolist() for t in (rows.start, rows.end))
        keys = zip(names, *times, scored.labels(), strict=True)
        repeats: defaultdict[Hashable, Iterator[int]] = defaultdict(count)
        return {(key, next(repeats[key])): place for place, key in enumerate(keys)}

    theirs = places(second)
    return [(place, theirs[key]) for key, place in places(first).items() if key in theirs]
