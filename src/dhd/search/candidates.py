"""What a search has found so far."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.int64]
Scores = NDArray[np.float32]


class Candidates(NamedTuple):
    """Ids of a corpus or of an index, with their scores."""

    ids: Ids
    scores: Scores

    def order(self, count: int) -> NDArray[np.intp]:
        """The places of the best, best first; among equals, the earliest."""
        near = np.arange(len(self.ids))
        if 0 < count < len(self.ids):
            near = np.flatnonzero(self.scores >= np.partition(self.scores, -count)[-count])
        return near[np.lexsort((self.ids[near], -self.scores[near]))[:count]]

    def best(self, count: int) -> "Candidates":
        order = self.order(count)
        return Candidates(self.ids[order], self.scores[order])

    def concat(self, other: "Candidates") -> "Candidates":
        return Candidates(np.append(self.ids, other.ids), np.append(self.scores, other.scores))
