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

    def best(self, count: int) -> "Candidates":
        """Best first; among equals, the earliest."""
        if count < len(self.ids):
            near = self.scores >= np.partition(self.scores, -count)[-count]
            ids, scores = self.ids[near], self.scores[near]
        else:
            ids, scores = self
        order = np.lexsort((ids, -scores))[:count]
        return Candidates(ids[order], scores[order])

    def concat(self, other: "Candidates") -> "Candidates":
        return Candidates(np.append(self.ids, other.ids), np.append(self.scores, other.scores))
