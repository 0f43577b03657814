"""CANet (Wang et al., 2023): each condition's vector adapts to the clip and its likeliest object.

Shapes: B clips, C conditions, O objects, n features in the shared space.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from dhd.base.settings import setting
from dhd.heads.base import GRID_ELEMENTS, Lexicon, Task
from dhd.heads.composed import NetworkPairs, PairsAndWords, ThreeBranchHead
from dhd.heads.layers import (
    ClipDropout,
    MeanAndSlope,
    SeenPairs,
    cosines,
    normed_mlp,
    select_rows,
    word_encoders,
)


class ConditionAdapter(nn.Module):
    """A base learner maps each condition's vector; a hyper learner scales its two layers."""

    def __init__(self, n: int, dropout: float) -> None:
        super().__init__()
        self.first, self.second = nn.Linear(n, 2 * n), nn.Linear(2 * n, n)
        self.first_gain, self.second_gain = nn.Linear(n, 2 * n), nn.Linear(n, n)
        self.activation = nn.Sequential(nn.LayerNorm(2 * n), nn.ReLU(), ClipDropout(dropout))

    def forward(self, conditions: Tensor, context: Tensor) -> Tensor:
        """(C, n) and (B, n) -> (B, C, n)"""
        hidden = self.activation(self.first(conditions) * self.first_gain(context)[:, None])
        return self.second(hidden) * self.second_gain(context)[:, None]


class CANet(ThreeBranchHead):
    """`(1 - alpha) p(pair) + alpha p(condition | object, clip) p(object)`; `p = (cos + 1) / 2`."""

    epochs = 20

    @dataclass(frozen=True)
    class Options:
        width: int = setting(128, least=1, most=8192)
        alpha: float = setting(0.4, least=0, below=1)
        dropout: float = setting(0.5, least=0, below=1)
        input_dropout: float = setting(0.3, least=0, below=1)
        scale: float = setting(20.0, above=0)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n, dropout = options.width, options.dropout
        self.summary = MeanAndSlope(task, options.input_dropout)
        self.see_pair, self.see_condition, self.see_object = (
            normed_mlp(self.summary.size, 2 * n, n, dropout) for _ in range(3)
        )
        self.conditions, self.objects = word_encoders(task, n)
        self.context = normed_mlp(self.summary.size + n, n, n, dropout)
        self.adapter = ConditionAdapter(n, dropout)
        self.composer = normed_mlp(2 * n, 2 * n, n, dropout)
        self.seen_pairs = SeenPairs(task.seen)

    def encode_words(self, lexicon: Lexicon) -> PairsAndWords:
        words = self.conditions(lexicon.conditions), self.objects(lexicon.objects)
        return PairsAndWords(NetworkPairs(*words, lexicon.base, self._compose), *words)

    def read(self, features: Tensor) -> Tensor:
        return self.summary(features)

    def pair_vectors(self, clips: Tensor) -> Tensor:
        """(B, n). Scores are the formula times `2 scale`, less a constant."""
        length = self.options.scale * (1 - self.options.alpha)
        return length * normalize(self.see_pair(clips), dim=1)

    def word_scores(self, clips: Tensor, words: PairsAndWords) -> tuple[Tensor, Tensor]:
        by_condition, by_object = self._word_cosines(clips, words)
        return self.options.scale * self.options.alpha * (by_condition + 1), (by_object + 1) / 2

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> dict[str, Tensor]:
        clips, words = self.read(features), self.encode_words(self.lexicon)
        seen, scale = self.seen_pairs, self.options.scale
        by_pair = cosines(self.see_pair(clips), words.pairs.embeddings(seen.condition, seen.object))
        by_condition, by_object = self._word_cosines(clips, words)
        return {
            "pair": seen.cross_entropy(scale * by_pair, condition, object),
            "condition": cross_entropy(scale * by_condition, condition) / 2,
            "object": cross_entropy(scale * by_object, object) / 2,
        }

    def _compose(self, condition: Tensor, object: Tensor) -> Tensor:
        return self.composer(torch.cat(torch.broadcast_tensors(condition, object), -1)).relu()

    def _word_cosines(self, clips: Tensor, words: PairsAndWords) -> tuple[Tensor, Tensor]:
        """(B, C) and (B, O), from the clips' summaries."""
        by_object = cosines(self.see_object(clips), words.objects)
        # An added object is never the guess, or it would change the known pairs' scores.
        guess = select_rows(words.objects, by_object[:, : words.pairs.base[1]].argmax(1))
        context = self.context(torch.cat([clips, guess], 1)).relu()
        query = normalize(self.see_condition(clips), dim=1)[:, None]
        by_condition = [
            (normalize(self.adapter(block, context), dim=2) * query).sum(2)
            for block in words.conditions.split(max(1, GRID_ELEMENTS // query.numel()))
        ]
        return torch.cat(by_condition, 1), by_object
