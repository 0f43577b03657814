"""CGE (Naeem et al., 2021): a graph convolution over words and pairs makes each pair's classifier.

A seen pair's node, its condition and its object are joined in a triangle, and each node to itself.
Each of two layers averages a node's neighbours and maps the result. An unseen pair reads its two
words in the same way, but they do not read it, so no graph over all pairs is ever built.

Shapes: N words, P pairs, E text features, h hidden features, n output features.
"""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task, Words
from dhd.heads.composed import ComposedHead, NetworkPairs
from dhd.heads.layers import (
    Dropout,
    MeanAndSlope,
    SeenPairs,
    TextScaler,
    WordTable,
    normed_mlp,
    with_normalizer,
)


def neighbourhoods(own: Tensor, others: Tensor, seen: Tensor) -> WordTable:
    """Each word's mean over itself, the words seen with it, and the nodes of those pairs.

    `own` and `others` are the two kinds' text embeddings, and `seen` is their (N, others) mask.
    A pair's node starts as the mean of its two words. None of this is trained.
    """
    words, edges = TextScaler(own)(own), seen.float()
    partners, count = edges @ TextScaler(others)(others), edges.sum(1, keepdim=True)
    pairs = (count * words + partners) / 2
    return WordTable(own, (words + partners + pairs) / (1 + 2 * count)).requires_grad_(False)


class Classifiers(NamedTuple):
    """Those of the lexicon's pairs, and the (seen pairs, n) ones of training."""

    pairs: NetworkPairs
    seen: Tensor


class CGE(ComposedHead):
    """`MLP(clip)` times the pair's node at unit length, less its log-sum-exp over seen pairs."""

    epochs = 20

    @dataclass(frozen=True)
    class Options:
        width: int = setting(256, least=1, most=8192)
        graph_width: int = setting(1024, least=1, most=16384)
        dropout: float = setting(0.5, least=0, below=1)
        graph_dropout: float = setting(0.5, least=0, below=1)
        input_dropout: float = setting(0.3, least=0, below=1)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n, conditions, objects = options.width, task.condition_embeddings, task.object_embeddings
        self.summary = MeanAndSlope(task, options.input_dropout)
        self.mlp = normed_mlp(self.summary.size, 2 * n, n, options.dropout)
        self.conditions = neighbourhoods(conditions, objects, task.seen)
        self.objects = neighbourhoods(objects, conditions, task.seen.T)
        self.first_layer = nn.Linear(task.text_dim, options.graph_width)
        self.second_layer = nn.Linear(options.graph_width, n)
        self.dropout = Dropout(options.graph_dropout)
        self.seen_pairs = SeenPairs(task.seen)

    def encode_words(self, lexicon: Lexicon) -> Classifiers:
        return Classifiers(self._pairs(lexicon), self._seen_classifiers())

    def clip_vectors(self, features: Tensor, words: Classifiers) -> Tensor:
        """(B, n + 1). The loss leaves each clip's level free, and search compares clips."""
        clips = self._embed(features)
        return with_normalizer(clips, clips @ words.seen.T, len(words.seen))

    def query_vectors(
        self, words: Classifiers, condition: Tensor | None, object: Tensor | None
    ) -> Tensor:
        # No pair's level suits one word: taking it off would punish the clips that are surest.
        is_pair = condition is not None and object is not None
        return pad(words.pairs.embeddings(condition, object), (0, 1), value=float(is_pair))

    def scores(self, features: Tensor, words: Classifiers) -> Tensor:
        clips = self.clip_vectors(features, words)
        return words.pairs.products(clips[:, :-1]) + clips[:, -1, None, None]

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        logits = self._embed(features) @ self._seen_classifiers().T
        return self.seen_pairs.cross_entropy(logits, condition, object)

    def _embed(self, features: Tensor) -> Tensor:
        """(B, T, D) -> (B, n). Its length is free, and acts as the temperature."""
        return self.mlp(self.summary(features)).relu()

    def _seen_classifiers(self) -> Tensor:
        seen = self.seen_pairs
        return self._pairs(self.lexicon).embeddings(seen.condition, seen.object)

    def _pairs(self, lexicon: Lexicon) -> NetworkPairs:
        conditions = self._word_nodes(self.conditions, lexicon.conditions)
        objects = self._word_nodes(self.objects, lexicon.objects)
        return NetworkPairs(conditions, objects, lexicon.base, self._pair_nodes)

    def _word_nodes(self, table: WordTable, words: Words) -> Tensor:
        """(N, 2 h) each word's half of its pairs' first layer, then its own node after that layer.

        The mean over a pair's triangle is the mean of its two words, which is why halves suffice.
        """
        half = self.first_layer(self.dropout(table.scaler(words.embeddings))) / 2
        node = self.first_layer(self.dropout(table(words))).relu()
        return torch.cat([half, self.dropout(node)], 1)

    def _pair_nodes(self, condition: Tensor, object: Tensor) -> Tensor:
        """(P, 2 h) twice -> (P, n) the pairs' nodes after the second layer."""
        own, words = (condition + object).chunk(2, -1)
        return self.second_layer((self.dropout(own.relu()) + words) / 3)
