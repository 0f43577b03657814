"""A model's outcome on each sample of a split, from which every figure follows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from dhd.base.errors import DhdError
from dhd.manifest.rows import Rows
from dhd.manifest.samples import Samples
from dhd.manifest.vocabulary import Vocabulary
from dhd.metrics.true_rank import Ranker
from dhd.metrics.world import Scores, World, outcomes_of_scores, with_pairs

_FEWEST_BEST_PAIRS = 5


class Unavailable(DhdError):
    """A model cannot be evaluated here. A report says why and goes on."""


@dataclass(eq=False)
class ScoredSplit:
    """A run or a file of scores, on one split in one world."""

    rows: Rows
    split: str
    samples: Samples
    vocabulary: Vocabulary
    world: World
    bias: float
    """What validation chose to add to the scores of unseen pairs."""
    batches: Callable[[], Iterator[Scores]]
    """Scores the samples again, in order."""

    def __post_init__(self) -> None:
        self._true_pairs = torch.from_numpy(self.samples.pairs).to(self.world.seen.mask.device)
        (self.outcomes,) = outcomes_of_scores([self.world], self.batches(), self._true_pairs)

    def without_model(self) -> "ScoredSplit":
        """Let go of the head or the file, so that many outcomes can be kept."""
        self.batches = lambda: iter(())
        return self

    @property
    def has_paths(self) -> bool:
        """False for a file of scores without a manifest."""
        return any(self.rows.path)

    def labels(self) -> list[tuple[str, str]]:
        return [self.words(pair) for pair in self.samples.pairs.tolist()]

    @torch.inference_mode()
    def predictions(self) -> list[dict[str, Any]]:
        """For each sample its clip, labels, rank and best pairs, then the manifest's own cells."""
        world = self.world
        top = min(max(world.top_k, _FEWEST_BEST_PAIRS), world.candidates.count)
        rank = Ranker(world, self.bias, top)
        parts = [rank(*batch) for batch in with_pairs(self.batches(), self._true_pairs, "Ranking")]
        ranks, true_scores, scores, pairs = (
            torch.cat(column).cpu().numpy()
            for column in zip(*((*part[:2], *part.best) for part in parts), strict=True)
        )
        chosen = self.rows.take(self.samples.rows.tolist())
        columns: dict[str, list[Any]] = {"row": self.samples.rows.tolist(), "id": chosen.id}
        columns |= {"path": chosen.path, "start": _finite(chosen.start), "end": _finite(chosen.end)}
        columns["condition"], columns["object"] = self._word_columns(self.samples.pairs)
        columns |= {
            "seen": self.outcomes.is_seen.tolist(),
            "rank": [rank or None for rank in ranks.tolist()],
            "score": _finite(true_scores),
        }
        for n in range(1, top + 1):
            columns[f"condition_{n}"], columns[f"object_{n}"] = self._word_columns(pairs[:, n - 1])
            columns[f"score_{n}"] = _finite(scores[:, n - 1])
        for name, cells in chosen.extra.items():
            columns[f"manifest_{name}" if name.strip().lower() in columns else name] = cells
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def words(self, pair: int) -> tuple[str, str]:
        condition, object = divmod(pair, len(self.vocabulary.objects))
        return self.vocabulary.conditions[condition], self.vocabulary.objects[object]

    def _word_columns(self, pairs: NDArray[np.int64]) -> Iterator[list[Any]]:
        words = [self.words(pair) if pair >= 0 else (None, None) for pair in pairs.tolist()]
        return map(list, zip(*words, strict=True))


def _finite(values: NDArray[np.floating]) -> list[float | None]:
    return np.where(np.isfinite(values), values.astype(object), None).tolist()  # type: ignore
