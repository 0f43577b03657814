"""OADis (Saini et al., 2022): what two clips share, and what they do not, are words of their own.

Those comparisons only shape the cells' embedding in training. The score is a plain cosine.

Shapes: B clips, L cells, P pairs, h features a cell, n features in the shared space.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task
from dhd.heads.composed import ComposedHead, ComposedPairs, NetworkPairs
from dhd.heads.layers import (
    ClipDropout,
    Dropout,
    MeanAndSlope,
    SeenPairs,
    TunedWords,
    cosines,
    select_rows,
)
from dhd.heads.partners import draw_partners, mean_where

_AFFINITY_SHARPNESS = 10.0
_WORD_DROPOUT = 0.1


class Comparison(NamedTuple):
    """Three (B, h) weighted means of cells, from a clip and its partner."""

    own: Tensor
    """The clip's cells that are like the partner's."""
    shared: Tensor
    """The partner's cells that are like the clip's."""
    different: Tensor
    """The partner's cells that are unlike the clip's."""

    @classmethod
    def of(cls, cells: Tensor, partner: Tensor) -> "Comparison":
        """From (B, L, h) cells. Each cell of one clip votes for cells of the other."""
        # Dividing the (L, L) products is cheaper than normalising the cells.
        a, b = (x.square().sum(2, keepdim=True).clamp_min(1e-12).rsqrt() for x in (cells, partner))
        affinity = cells @ partner.mT * a * b.mT * _AFFINITY_SHARPNESS
        own = affinity.mT.softmax(2).mean(1, keepdim=True) @ cells
        others = torch.stack([affinity, -affinity], 1).softmax(3).mean(2) @ partner
        return cls(own[:, 0], *others.unbind(1))


class Composer(nn.Module):
    """Pair embeddings: the object's code gates the condition's, or the two are simply added."""

    def __init__(self, text_dim: int, n: int, is_conditioned: bool) -> None:
        super().__init__()
        self.dropout = Dropout(_WORD_DROPOUT)
        self.from_condition = nn.Linear(text_dim, n)
        self.from_object = nn.Linear(text_dim, 2 * n if is_conditioned else n)
        self.layers = nn.ModuleList(nn.Linear(n, n) for _ in range(3 * is_conditioned))

    def forward(self, conditions: Tensor, objects: Tensor, base: tuple[int, int]) -> ComposedPairs:
        conditions = self.from_condition(self.dropout(conditions))
        rows = conditions, self.from_object(self.dropout(objects))
        return NetworkPairs(*rows, base, self._gated) if self.layers else ComposedPairs(*rows, base)

    def _gated(self, condition: Tensor, object: Tensor) -> Tensor:
        """(P, n) and (P, 2 n) -> (P, n). The object's second half goes round the gate."""
        (gate, direct), (mix, join, out) = object.chunk(2, -1), self.layers
        return out((join(mix(condition.relu() * gate.relu()).relu()) + direct).relu())


class OADis(ComposedHead):
    """`scale * cos(mean of the clip's embedded cells, the pair's embedding)`."""

    epochs = 15

    @dataclass(frozen=True)
    class Options:
        width: int = setting(128, least=1, most=8192)
        cell_width: int = setting(256, least=1, most=8192)
        composer: str = setting("linear", choices=("conditioned", "linear"))
        dropout: float = setting(0.3, least=0, below=1)
        input_dropout: float = setting(0.3, least=0, below=1)
        scale: float = setting(20.0, above=0)
        primitive_weight: float = setting(0.25, least=0)
        composed_weight: float = setting(0.05, least=0)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n, h = options.width, options.cell_width
        self.summary = MeanAndSlope(task, options.input_dropout)
        self.embed = nn.Sequential(
            nn.Linear(self.summary.size, h, bias=False), nn.BatchNorm1d(h), nn.ReLU()
        )
        self.dropout = ClipDropout(options.dropout)
        self.see_pair, self.see_condition, self.see_object = (nn.Linear(h, n) for _ in range(3))
        self.join = nn.Linear(2 * n, n)
        self.conditions = TunedWords(task.condition_embeddings)
        self.objects = TunedWords(task.object_embeddings)
        self.condition_keys, self.object_keys = (nn.Linear(task.text_dim, n) for _ in range(2))
        self.composer = Composer(task.text_dim, n, options.composer == "conditioned")
        self.seen_pairs = SeenPairs(task.seen)

    @classmethod
    def needs_grid(cls, options: Options) -> bool:
        return True

    def calibrate(self, features: Tensor, condition: Tensor, object: Tensor) -> None:
        self.summary.calibrate(self.split_grid(features)[1])

    def encode_words(self, lexicon: Lexicon) -> ComposedPairs:
        words = self.conditions(lexicon.conditions), self.objects(lexicon.objects)
        return self.composer(*words, lexicon.base)

    def clip_vectors(self, features: Tensor, words: ComposedPairs) -> Tensor:
        """(B, n) of length `scale`."""
        return self.options.scale * normalize(self.see_pair(self._cells(features).mean(1)), dim=1)

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> dict[str, Tensor]:
        seen, lexicon, options = self.seen_pairs, self.lexicon, self.options
        cells, words = self._cells(features), self.encode_words(lexicon)
        pairs = words.embeddings(seen.condition, seen.object)
        true = seen.position[condition, object]
        terms = {"pair": self._losses(self.see_pair(cells.mean(1)), pairs, true).mean()}

        # For "peel apple", partners such as "peel lemon" and "cut apple".
        same_condition, has_condition = draw_partners(condition, object)
        same_object, has_object = draw_partners(object, condition)
        by_condition = Comparison.of(cells, select_rows(cells, same_condition))
        by_object = Comparison.of(cells, select_rows(cells, same_object))
        keys = self.condition_keys(self.conditions(lexicon.conditions))
        losses = self._word_losses(self.see_condition, by_condition, keys, condition)
        terms["condition"] = options.primitive_weight * mean_where(losses, has_condition)
        keys = self.object_keys(self.objects(lexicon.objects))
        losses = self._word_losses(self.see_object, by_object, keys, object)
        terms["object"] = options.primitive_weight * mean_where(losses, has_object)

        # The partners' shared parts make "peel apple" again, and the rest makes "cut lemon".
        has_both, weight = has_condition & has_object, options.composed_weight
        recomposed = self._losses(self._joined(by_condition.shared, by_object.shared), pairs, true)
        imagined = self._joined(by_object.different, by_condition.different)
        label = condition[same_object], object[same_condition]
        is_seen, is_unseen = has_both & self.seen[label], has_both & ~self.seen[label]
        as_seen = self._losses(imagined, pairs, seen.position[label].clamp_min(0))
        as_unseen = self._losses_among_themselves(imagined, words, label, is_unseen)
        return terms | {
            "recomposed": weight * mean_where(recomposed, has_both),
            "imagined seen": weight * mean_where(as_seen, is_seen),
            "imagined unseen": weight * mean_where(as_unseen, is_unseen),
        }

    def _cells(self, features: Tensor) -> Tensor:
        """(B, L, h)"""
        cells = self.summary(self.split_grid(features)[1])
        return self.dropout(self.embed(cells.flatten(0, 1)).unflatten(0, cells.shape[:2]))

    def _joined(self, condition: Tensor, object: Tensor) -> Tensor:
        """(B, h) twice -> (B, n) a pair that is composed of two visual parts."""
        return self.join(torch.cat([self.see_condition(condition), self.see_object(object)], 1))

    def _losses(self, vectors: Tensor, keys: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(self.options.scale * cosines(vectors, keys), labels, reduction="none")

    def _word_losses(self, see: nn.Module, alike: Comparison, keys: Tensor, word: Tensor) -> Tensor:
        """(B,) how badly each of two clips' likeness to the other names the word they share."""
        own, shared = (self._losses(see(part), keys, word) for part in (alike.own, alike.shared))
        return (own + shared) / 2

    def _losses_among_themselves(
        self, vectors: Tensor, words: ComposedPairs, label: tuple[Tensor, Tensor], counts: Tensor
    ) -> Tensor:
        """(B,) each vector's cross-entropy, against the other pairs of `label` that count."""
        differs = (label[0][:, None] != label[0]) | (label[1][:, None] != label[1])
        is_own = torch.eye(len(vectors), dtype=torch.bool, device=vectors.device)
        logits = self.options.scale * cosines(vectors, words.embeddings(*label)).float()
        return -logits.where(is_own | (differs & counts), -torch.inf).log_softmax(1).diagonal()
