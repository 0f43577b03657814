"""Adding up the scorers of one request."""

import numpy as np
import torch
from torch import Tensor

from dhd.search.candidates import Candidates, Ids
from dhd.search.corpus import Corpus
from dhd.search.filters import Selection
from dhd.search.scorers.base import Scorer
from dhd.search.scorers.cosine import Cosine
from dhd.search.scorers.detected import Detected
from dhd.search.sequence import Sequence

_MORE_HITS = 20  # that each part shortlists, since the sum's best need not be either's


def combined(terms: list[Scorer]) -> Scorer:
    """Cosines become one vector, which one search of the cache's index serves."""
    cosines = [term for term in terms if isinstance(term, Cosine)]
    heads = [term for term in terms if not isinstance(term, Cosine)]
    if not cosines:
        return heads[0]
    total, *others = sorted(cosines, key=lambda term: not isinstance(term, Detected))
    weight = total.weight
    if others:
        vector = torch.stack([term.weight / term.usual[1] * term.vector for term in others]).sum(0)
        lead, total = total, total.plus(vector / weight)
        total.cut_seconds = next(filter(None, (t.cut_seconds for t in [*others, lead])), None)
        weight *= total.usual[1] / lead.usual[1]
    if not heads:
        return total
    (head,) = heads
    return HeadAndCosine(head, total, weight / head.weight * head.usual[1] / total.usual[1])


def plus(scorer: Scorer, vector: Tensor, change: Tensor | None, length: int) -> Scorer:
    """Any scorer, with what `Cosine.plus` adds."""
    if isinstance(scorer, Cosine):
        return scorer.plus(vector, change, length)
    if isinstance(scorer, Sequence):
        return Sequence(scorer.request, [plus(part, vector, None, length) for part in scorer.parts])
    if isinstance(scorer, HeadAndCosine):
        head, cosine, factor = scorer.head, scorer.cosine, scorer.factor
    else:
        head, cosine, factor = scorer, Cosine(scorer.context, scorer.request), 1
        cosine.vector, cosine.sample, cosine.usual = 0 * vector, np.empty(0, np.float32), (0, 1)
    scale = scorer.usual[1] / (factor * cosine.usual[1])
    change = None if change is None else scale * change
    return HeadAndCosine(head, cosine.plus(scale * vector, change, length), factor)


class HeadAndCosine(Scorer):
    """A head's score, plus a cosine times a factor."""

    def __init__(self, head: Scorer, cosine: Cosine, factor: float) -> None:
        super().__init__(head.context, head.request)
        self.head, self.cosine, self.factor = head, cosine, factor
        self.reading, self.known_answers = head.reading, head.known_answers  # type: ignore

    @property
    def seconds(self) -> float:
        return self.head.seconds

    def scores(self, features: Tensor) -> Tensor:
        own = self.head.scores(features)
        return own + self.factor * self.cosine.scores(features.cpu()).to(own.device)

    def score_steps(self, features: Tensor, length: int) -> Tensor:
        own = self.head.score_steps(features, length)
        return own + self.factor * self.cosine.score_steps(features, length)

    def scan(self, corpus: Corpus, ids: Ids) -> Candidates:
        found = self.head.scan(corpus, ids)
        cosines = self.cosine.scores_at(corpus, found.ids)
        return Candidates(found.ids, found.scores + np.float32(self.factor) * cosines)

    def from_index(self, corpus: Corpus, chosen: Selection, top: int) -> Candidates | None:
        """Both parts' shortlists. That of the part that counts for less may be missing."""
        top += _MORE_HITS
        fine = self.context.corpus(lambda: self.request.length or self.seconds, is_stepwise=True)
        by_head = self.head.from_index(corpus, chosen, top)
        if by_head is None:
            return None
        by_cosine = self.cosine.from_index(fine, chosen, top)
        if by_cosine is None and self.factor * self.cosine.usual[1] > self.head.usual[1]:
            by_cosine = self.cosine.scan(fine, fine.ids(chosen))
        ids = by_head.ids
        if by_cosine is not None:
            ids = np.append(ids, corpus.around(fine, by_cosine.best(fine.enough_for(top)).ids))
        return self.scan(corpus, np.unique(ids))
