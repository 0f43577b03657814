"""The best pairs of each clip, in the cheapest exact way that the head offers."""

from functools import cached_property

import torch
from torch import Tensor

from dhd.heads.base import GRID_ELEMENTS, Factors, Head
from dhd.heads.pair_prior import typical
from dhd.metrics.outcomes import Best
from dhd.metrics.ranking import PairSet, best_of_factors, best_of_grid, best_of_list
from dhd.metrics.world import check_scores
from dhd.search.words.encoded import EncodedVocabulary


class PairRanker:
    """Ranks the `allowed` pairs, or all of them, with the prior and `bias` added to unseen ones."""

    def __init__(
        self, head: Head, vocab: EncodedVocabulary, allowed: Tensor | None, bias: float
    ) -> None:
        self.head, self.vocab, self.allowed, self.bias = head, vocab, allowed, bias
        self.seen = head.seen.new_zeros(vocab.vocabulary.shape)
        self.seen[: vocab.base[0], : vocab.base[1]] = head.seen

    @cached_property
    def _groups(self) -> list[tuple[PairSet, float]]:
        """Sets of pairs, each with what is added to its scores. A mask may omit the added words."""
        unseen = ~self.seen if self.allowed is None else self.allowed & ~self.seen
        if (prior := self.vocab.prior) is None:
            return [(PairSet(self.seen), 0), (PairSet(unseen), self.bias)]
        # The prior stays at the trained words' size, however many are added.
        trained = unseen[: prior.shape[0], : prior.shape[1]]
        groups = [(PairSet(self.seen), 0.0), (PairSet(trained.clone(), prior), self.bias)]
        trained.fill_(False)
        return groups + [(PairSet(unseen), self.bias + self._new_prior)] * self.vocab.has_added

    @cached_property
    def _new_prior(self) -> float:
        return 0.0 if self.vocab.prior is None else typical(self.vocab.prior)

    def best(self, features: Tensor, k: int) -> Best:
        """From factors if the head has them, else from the grid, a few clips at a time."""
        if (factors := self.head.factors(features, self.vocab.encoded)) is not None:
            check_scores(*factors)
            return self._best_of_groups(factors, k)
        parts = []
        for clips in features.split(max(1, GRID_ELEMENTS // self.seen.numel())):
            scores = self.head.scores(clips, self.vocab.encoded)
            check_scores(scores)
            parts.append(self._best_of_groups(scores, k))
        return concat(parts, 0)

    def best_among(self, features: Tensor, conditions: Tensor, objects: Tensor, k: int) -> Best:
        """The best of the listed conditions times the listed objects."""
        condition, object = torch.cartesian_prod(conditions, objects).T
        scores = self.head.pair_scores(features, self.vocab.encoded, condition, object)
        check_scores(scores)
        if (prior := self.vocab.prior) is not None:
            rows, columns = prior.shape
            own = prior[condition.clamp_max(rows - 1), object.clamp_max(columns - 1)]
            scores = scores + own.where((condition < rows) & (object < columns), self._new_prior)
        scores = torch.where(self.seen[condition, object], scores, scores + self.bias)
        if self.allowed is not None:
            scores.masked_fill_(~self.allowed[condition, object], -torch.inf)
        return best_of_list(scores, condition * self.seen.shape[1] + object, k)

    def _best_of_groups(self, scores: Factors | Tensor, k: int) -> Best:
        found = []
        for group, offset in self._groups:
            rows, columns = group.mask.shape
            if isinstance(scores, Factors):
                part = Factors(scores.condition[..., :rows], scores.object[..., :columns])
                top, pairs = best_of_factors(part, group, k)
            else:
                top, pairs = best_of_grid(scores[:, :rows, :columns], group, k)
            renumbered = pairs // columns * self.seen.shape[1] + pairs % columns
            found.append(Best(top + offset, renumbered.where(pairs >= 0, pairs)))
        return best_of_list(*concat(found, 1), k)


def concat(parts: list[Best], dim: int) -> Best:
    return Best(*(torch.cat(tensors, dim) for tensors in zip(*parts, strict=True)))
