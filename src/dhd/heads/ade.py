"""ADE (Hao et al., 2023): attention between two clips that share a word isolates that word.

A clip is 1 + L tokens: the frame's own features, in the class token's role, and then its cells.

Shapes: B clips, L cells, H attention heads, n features a token.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize

from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task
from dhd.heads.composed import ComposedPairs, PairsAndWords, ThreeBranchHead
from dhd.heads.layers import (
    MeanAndSlope,
    SeenPairs,
    cosines,
    normed_mlp,
    select_rows,
    word_encoders,
)
from dhd.heads.partners import draw_partners, mean_where

_SINKHORN_STEPS, _SINKHORN_TEMPERATURE = 20, 0.05


class Tokens(NamedTuple):
    """What one attention block has computed of each clip alone."""

    first: Tensor
    """(B, n) the class token."""
    queries: Tensor
    """(B, H, 1 + L, n / H), as are the keys and the values."""
    keys: Tensor
    values: Tensor

    def rows(self, ids: Tensor) -> "Tokens":
        return Tokens(*(select_rows(part, ids) for part in self))

    def attention(self, other: "Tokens") -> Tensor:
        """(B, H, 1 + L, 1 + L) how these tokens attend to the `other` clip's."""
        return (self.queries @ other.keys.mT / self.keys.shape[3] ** 0.5).softmax(3)


class Disentangler(nn.Module):
    """A transformer block whose keys may be another clip's, then an MLP of its class token."""

    def __init__(self, options: "ADE.Options") -> None:
        super().__init__()
        n, self._heads = options.width, options.attention_heads
        inner = self._heads * max(1, n // self._heads)
        self.project = nn.Sequential(nn.LayerNorm(n), nn.Linear(n, 3 * inner, bias=False))
        self.out = nn.Linear(inner, n)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(n), nn.Linear(n, 2 * n), nn.GELU(), nn.Linear(2 * n, n)
        )
        self.embed = nn.Sequential(nn.LayerNorm(n), normed_mlp(n, 2 * n, n, options.dropout))

    def read(self, tokens: Tensor) -> Tokens:
        """From (B, 1 + L, n)."""
        parts = self.project(tokens).unflatten(2, (3, self._heads, -1)).permute(2, 0, 3, 1, 4)
        return Tokens(tokens[:, 0], *parts.contiguous())

    def forward(self, own: Tokens, other: Tokens) -> tuple[Tensor, Tensor]:
        """The (B, n) embedding of `own` as it attends to `other`, and that attention."""
        attention = own.attention(other)
        token = own.first + self.out((attention[:, :, 0, :, None] * other.values).sum(2).flatten(1))
        return self.embed(token + self.feed_forward(token)), attention

    def alone(self, tokens: Tensor) -> Tensor:
        """(B, n) the embedding of clips that attend to themselves."""
        own = self.read(tokens)
        return self(own, own)[0]


def transport_similarity(there: Tensor, back: Tensor) -> Tensor:
    """(B,) the earth mover's similarity of two clips, from their attention to each other.

    A cell supplies as much as the other clip's class token attends to it, and two cells are as
    alike as they attend to each other. Sinkhorn's steps find the flow, which takes no gradient.
    """
    there, back = there.float().mean(1), back.float().mean(1)
    alike = (there[:, 1:, 1:] + back[:, 1:, 1:].mT) / 2
    with torch.no_grad():
        supply, demand = (normalize(a[:, 0, 1:] + 1e-6, p=1, dim=1) for a in (back, there))
        flow = (alike / _SINKHORN_TEMPERATURE).exp()
        for _ in range(_SINKHORN_STEPS):
            flow *= (supply / flow.sum(2))[:, :, None]
            flow *= (demand / flow.sum(1))[:, None]
    return (flow * alike).sum((1, 2))


class ADE(ThreeBranchHead):
    """`scale * (cos(pair) + beta cos(condition) cos(object))`, each from its own attention block.

    In evaluation, every block attends to the clip itself.
    """

    epochs, learning_rate = 12, 3e-3

    @dataclass(frozen=True)
    class Options:
        width: int = setting(128, least=1, most=8192)
        attention_heads: int = setting(4, least=1, most=256)
        beta: float = setting(1.0, least=0)
        dropout: float = setting(0.2, least=0, below=1)
        input_dropout: float = setting(0.3, least=0, below=1)
        scale: float = setting(20.0, above=0)
        transport_weight: float = setting(1.0, least=0)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n = options.width
        self.frames, self.cells = (MeanAndSlope(task, options.input_dropout) for _ in range(2))
        self.narrow = nn.Linear(self.frames.size, n)
        self.see_pair, self.see_condition, self.see_object = map(Disentangler, [options] * 3)
        self.conditions, self.objects = word_encoders(task, n)
        # One linear map of the two concatenated word vectors, kept as its two halves.
        self.from_condition, self.from_object = nn.Linear(n, n), nn.Linear(n, n, bias=False)
        self.seen_pairs = SeenPairs(task.seen)

    @classmethod
    def needs_grid(cls, options: Options) -> bool:
        return True

    def calibrate(self, features: Tensor, condition: Tensor, object: Tensor) -> None:
        frames, cells = self.split_grid(features)
        self.frames.calibrate(frames)
        self.cells.calibrate(cells)

    def encode_words(self, lexicon: Lexicon) -> PairsAndWords:
        conditions, objects = self.conditions(lexicon.conditions), self.objects(lexicon.objects)
        pairs = ComposedPairs(
            self.from_condition(conditions), self.from_object(objects), lexicon.base
        )
        return PairsAndWords(pairs, conditions, objects)

    def read(self, features: Tensor) -> Tensor:
        """(B, 1 + L, n) tokens."""
        frames, cells = self.split_grid(features)
        return self.narrow(torch.cat([self.frames(frames)[:, None], self.cells(cells)], 1))

    def pair_vectors(self, clips: Tensor) -> Tensor:
        """(B, n) of length `scale`."""
        return self.options.scale * normalize(self.see_pair.alone(clips), dim=1)

    def word_scores(self, clips: Tensor, words: PairsAndWords) -> tuple[Tensor, Tensor]:
        by_condition = cosines(self.see_condition.alone(clips), words.conditions)
        by_object = cosines(self.see_object.alone(clips), words.objects)
        return self.options.scale * self.options.beta * by_condition, by_object

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> dict[str, Tensor]:
        tokens, words = self.read(features), self.encode_words(self.lexicon)
        seen, scale = self.seen_pairs, self.options.scale
        pairs = words.pairs.embeddings(seen.condition, seen.object)
        logits = scale * cosines(self.see_pair.alone(tokens), pairs)
        terms = {"pair": seen.cross_entropy(logits, condition, object)}

        partners = draw_partners(condition, object), draw_partners(object, condition)
        gaps = []
        for name, block, keys, labels, ((sharing, found), (not_sharing, other_found)) in (
            ("condition", self.see_condition, words.conditions, condition, partners),
            ("object", self.see_object, words.objects, object, partners[::-1]),
        ):
            own = block.read(tokens)
            right, wrong = own.rows(sharing), own.rows(not_sharing)
            (first, there), (second, back) = block(own, right), block(right, own)
            logits = scale * cosines(torch.cat([first, second]), keys)
            terms[name] = 2 * cross_entropy(logits, labels.repeat(2))
            # A block should find clips alike only if they share its own kind of word.
            with_right, with_wrong = transport_similarity(
                torch.cat([there, own.attention(wrong)]), torch.cat([back, wrong.attention(own)])
            ).chunk(2)
            gaps.append(mean_where(with_wrong - with_right, found & other_found))
        return terms | {"transport": self.options.transport_weight * (gaps[0] + gaps[1])}
