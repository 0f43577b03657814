"""Closed and open worlds, and scoring clips against their seen and unseen candidate pairs."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor

from dhd.base.errors import DhdError
from dhd.base.progress import progress
from dhd.heads.base import GRID_ELEMENTS, Factors, Head, Lexicon
from dhd.metrics.outcomes import Outcomes, reduce_to_outcomes
from dhd.metrics.ranking import PairSet, best_of_factors, best_of_grid, best_of_listed

MOST_TOP_K = 1000

Scores = Factors | Tensor
"""A batch's factors, its (B, C, O) grid, or (B, P) scores of a world's candidates alone."""


class World:
    """The seen and the unseen candidate pairs, from boolean (C, O) masks.

    Seen pairs are always candidates, and `candidates=None` admits every pair. `is_open` marks an
    open world even though feasibility has masked some of it. A (C, O) `prior`, which is zero for
    seen pairs, is added to the scores.
    """

    def __init__(
        self,
        seen: Tensor,
        candidates: Tensor | None,
        top_k: int = 1,
        *,
        is_open: bool = False,
        prior: Tensor | None = None,
    ) -> None:
        if not 1 <= top_k <= MOST_TOP_K or top_k != int(top_k):
            raise DhdError(f"top_k must be a whole number from 1 to {MOST_TOP_K}, not {top_k}.")
        self.shape = (seen.shape[0], seen.shape[1])
        self.top_k = int(top_k)
        self.is_open = is_open or candidates is None
        self.seen = PairSet(seen)
        self.unseen = PairSet(~seen if candidates is None else candidates & ~seen, prior)
        self.candidates = PairSet(seen | self.unseen.mask)

    def outcomes(self, scores: Scores, true_pair: Tensor) -> Outcomes:
        """The (B,) true pairs are `condition * objects + object`."""
        k, groups = self.top_k + 1, (self.seen, self.unseen)
        if isinstance(scores, Factors):
            best = [best_of_factors(scores, group, k) for group in groups]
        elif scores.ndim == 3:
            best = [best_of_grid(scores, group, k) for group in groups]
        else:
            is_seen = self.seen.mask.flatten()[self.candidates.pairs]
            parts = zip((is_seen, ~is_seen), groups, strict=True)
            best = [best_of_listed(scores[:, part], group, k) for part, group in parts]
        true_score = self.unseen.with_prior(self.true_scores(scores, true_pair), true_pair)
        return reduce_to_outcomes(true_pair, true_score, self.seen.mask.flatten()[true_pair], *best)

    def true_scores(self, scores: Scores, true_pair: Tensor) -> Tensor:
        """(B,) without the prior. A true pair that is no candidate can never be the answer."""
        pair, pairs = true_pair[:, None].contiguous(), self.candidates.pairs
        if isinstance(scores, Factors):
            own = scores.pairs(pair[:, None] // self.shape[1], pair[:, None] % self.shape[1])
        elif scores.ndim == 3:
            own = scores.flatten(1).gather(1, pair)
        else:
            own = scores.gather(1, torch.searchsorted(pairs, pair).clamp_max(len(pairs) - 1))
        return own[:, 0].masked_fill(self.candidates.outside.flatten()[true_pair], -torch.inf)


def compute_outcomes(
    head: Head,
    lexicon: Lexicon,
    worlds: Sequence[World],
    batches: Iterable[Tensor],
    true_pairs: Tensor,
) -> list[Outcomes]:
    """Outcomes in one closed world or several open ones, from one pass of the head."""
    return outcomes_of_scores(worlds, head_scores(head, lexicon, worlds, batches), true_pairs)


@torch.inference_mode()
def outcomes_of_scores(
    worlds: Sequence[World], batches: Iterable[Scores], true_pairs: Tensor
) -> list[Outcomes]:
    parts = [
        [world.outcomes(scores, pairs) for world in worlds]
        for scores, pairs in with_pairs(batches, true_pairs, "Scoring")
    ]
    return [Outcomes.joined(of_world) for of_world in zip(*parts, strict=True)]


def with_pairs(
    batches: Iterable[Scores], true_pairs: Tensor, description: str
) -> Iterator[tuple[Scores, Tensor]]:
    """Each batch with its part of the true pairs, under a progress bar."""
    done = 0
    with progress(description, len(true_pairs)) as advance:
        for scores in batches:
            count = len(scores.condition if isinstance(scores, Factors) else scores)
            yield scores, true_pairs[done : (done := done + count)]
            advance(count)


@torch.inference_mode()
def head_scores(
    head: Head, lexicon: Lexicon, worlds: Sequence[World], batches: Iterable[Tensor]
) -> Iterator[Scores]:
    """Scores clips in the cheapest exact way that the head offers."""
    head.eval()
    listed = worlds[0].candidates
    candidates = None if worlds[0].is_open else listed.mask
    words = head.encode_words(dataclasses.replace(lexicon, candidates=candidates))
    for features in batches:
        if (factors := head.factors(features, words)) is not None:
            check_scores(*factors)
            yield factors
        elif len(worlds) == 1 and listed.is_short:
            scores = head.pair_scores(features, words, listed.condition, listed.object)
            check_scores(scores)
            yield scores
        else:
            for clips in features.split(max(1, GRID_ELEMENTS // listed.mask.numel())):
                scores = head.scores(clips, words)
                check_scores(scores)
                yield scores


def check_scores(*scores: Tensor) -> None:
    """A NaN would sort as the best score and pass for an answer."""
    if not all(part.amax() < torch.inf for part in scores):
        raise DhdError(
            "The head gave a score that is NaN or infinite. Check the features with "
            "`dhd cache verify`, or train again with a lower learning_rate."
        )
