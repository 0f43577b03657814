"""The vocabulary, seen pairs and candidate pairs for evaluating a run on a cache."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.base.relocatable_path import find_place
from dhd.cache.overlap import leave_out
from dhd.cache.reader import FeatureCache
from dhd.datasets.groups import follows_protocol
from dhd.evaluate.scored_split import ScoredSplit
from dhd.heads.base import Head
from dhd.heads.checks import check_follows_lexicon
from dhd.heads.pair_prior import prior_for
from dhd.heads.registry import BUILT_IN
from dhd.manifest.rows import SPLITS
from dhd.manifest.samples import Samples, select_samples
from dhd.manifest.vocabulary import Vocabulary, split_pairs
from dhd.metrics.outcomes import Outcomes
from dhd.metrics.world import Scores, World, compute_outcomes, head_scores
from dhd.runs.batches import feature_batches
from dhd.runs.trained import TrainedRun


class Benchmark:
    """A run and the labelled cache that it is evaluated on.

    Another data set than the run's own brings its vocabulary and, if it has a train split, its
    seen pairs.
    """

    def __init__(self, run: TrainedRun, head: Head, cache: FeatureCache, *, is_own: bool) -> None:
        self.run, self.head, self.cache = run, head, cache
        self.trained_on: dict[str, dict[str, int]] = {}
        """By split, how many clips that share footage with training `samples` has found."""
        self._pairs = {split: split_pairs(cache.rows, split) for split in SPLITS}
        self._is_own = is_own = is_own or self._is_own_data_relabelled()
        self._trained = set(run.vocabulary.pairs(head.seen.cpu().numpy()))
        self.vocabulary = run.vocabulary
        if not is_own and any(self._pairs.values()):
            self.vocabulary = Vocabulary.of_pairs(set().union(*self._pairs.values()))
        self._seen_from_cache = not is_own and bool(self._pairs["train"])
        self.seen = self.mask(self._pairs["train"] if self._seen_from_cache else self._trained)
        self.lexicon = run.lexicon(self.vocabulary, cache=cache)
        if self.vocabulary != run.vocabulary and run.head_name not in BUILT_IN:
            clips = torch.ones(2, *cache.features.shape[1:], device=run.device)
            check_follows_lexicon(head, self.lexicon, clips)

    def _is_own_data_relabelled(self) -> bool:
        """Whether this is the run's cache with no new words. A subset keeps the run's pairs."""
        own = find_place(self.run.description["cache"], self.run.home)
        return own == self.cache.path.resolve() and not self._new_words(*SPLITS)

    def _new_words(self, *splits: str) -> list[str]:
        used = Vocabulary.of_pairs(pair for split in splits for pair in self._pairs[split])
        known = self.run.vocabulary
        conditions = [word for word in used.conditions if word not in known.condition_ids]
        return conditions + [word for word in used.objects if word not in known.object_ids]

    def mask(self, pairs: set[tuple[str, str]]) -> Tensor:
        return torch.from_numpy(self.vocabulary.mask(pairs)).to(self.run.device)

    def listed(self, split: str) -> Tensor:
        """(C, O) the pairs of a split."""
        return self.mask(self._pairs[split])

    def has(self, split: str) -> bool:
        return bool(self._pairs[split])

    def samples(self, split: str) -> Samples:
        cache = self.cache
        if self._is_own and (new := self._new_words(split)):
            raise DhdError(
                f"The {split} split of {cache.rows.source} has gained words since {self.run.path} "
                f"was trained: {some(new)}. Train again, or score them as new words with "
                f"--cache {cache.path}."
            )
        samples = select_samples(cache.rows, cache.present, split, self.vocabulary)
        if not len(samples):
            others = [name for name in SPLITS if name != split and self.has(name)]
            raise DhdError(
                f"{cache.rows.source} has no labelled {split} rows with features. "
                + (f"Use --split {others[-1]}." if others else "Give it labels and a split column.")
            )
        return samples if split == "train" else self._held_out(samples, split)

    def _held_out(self, samples: Samples, split: str) -> Samples:
        """Without the footage that the run trained on, unless the split's protocol counts it."""
        is_trained_on = self.run.was_trained_on(self.cache)
        kept = leave_out(samples, is_trained_on & ~self._follows_protocol(), split)
        if not len(kept):
            raise DhdError(
                f"{self.run.path} was trained on the footage of all {len(samples):,} {split} clips "
                f"of {self.cache.rows.source}. Evaluate on other footage, or make new splits with "
                "`dhd data split` and train on those."
            )
        if counted := int(is_trained_on[kept.rows].sum()):
            log.warning(
                "%s of %s %s clips share footage with a training clip, as their protocol allows. "
                "New footage will score lower.",
                *(f"{counted:,}", f"{len(kept):,}", split),
            )
        if counted or len(kept) < len(samples):
            self.trained_on[split] = {"left_out": len(samples) - len(kept), "counted": counted}
        return kept

    def _follows_protocol(self) -> NDArray[np.bool_]:
        """By row, whether it is of a published split that the run took."""
        rows, run = self.cache.rows, self.run
        is_runs = np.isin(run.train_keys, self.cache.keys[np.array(rows.split) == "train"]).all()
        return is_runs & follows_protocol(rows)

    def batches(self, samples: Samples) -> Iterator[Tensor]:
        return feature_batches(self.cache, samples.rows, self.run.device)

    def world(self, candidates: Tensor | None, top_k: int = 1, *, is_open: bool) -> World:
        """The closed or the open world of these candidates. The open one has the run's prior."""
        prior = prior_for(self.run.prior, self.lexicon, self.seen) if is_open else None
        return World(self.seen, candidates, top_k, is_open=is_open, prior=prior)

    def judge(self, worlds: Sequence[World], samples: Samples) -> list[Outcomes]:
        """The samples' outcomes in each world."""
        true_pairs = torch.from_numpy(samples.pairs).to(self.run.device)
        return compute_outcomes(self.head, self.lexicon, worlds, self.batches(samples), true_pairs)

    def score(
        self, split: str, world: str, top_k: int = 1, feasible: tuple[Tensor, float] | None = None
    ) -> ScoredSplit:
        """A split in a world at the run's bias, or among the feasible pairs at theirs."""
        whole = self.listed(split) if world == "closed" else None, self.run.bias[world]
        candidates, bias = feasible or whole
        pairs = self.world(candidates, top_k, is_open=world == "open")
        samples = self.samples(split)

        def scores() -> Iterator[Scores]:
            return head_scores(self.head, self.lexicon, [pairs], self.batches(samples))

        return ScoredSplit(self.cache.rows, split, samples, self.vocabulary, pairs, bias, scores)

    def transfer_report(self, samples: Samples) -> dict[str, Any] | None:
        """How another data set relates to what the run was trained on."""
        if self._is_own:
            return None
        trained_but_unseen = (self.mask(self._trained) & ~self.seen).cpu().numpy()
        return {
            "seen_from": "cache" if self._seen_from_cache else "run",
            "new_conditions": int((self.lexicon.conditions.trained_ids < 0).sum()),
            "new_objects": int((self.lexicon.objects.trained_ids < 0).sum()),
            "unseen_samples_of_trained_pairs": int(trained_but_unseen.ravel()[samples.pairs].sum()),
        }
