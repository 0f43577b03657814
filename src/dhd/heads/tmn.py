"""TMN (Purushwalkam et al., 2019): a network of small modules, which each pair wires its own way.

Shapes: B clips, P pairs, M modules in a layer, d features in a module.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task
from dhd.heads.built_in import BuiltInHead
from dhd.heads.layers import Dropout, MeanAndSlope, SeenPairs, select_rows, word_encoders

_GATE_GAIN = 10.0  # stands for the gating network's tenfold learning rate
_BLOCK_ELEMENTS = 1 << 19  # activations held at once: few enough to stay in a CPU's cache

GateInputs = tuple[Tensor, Tensor]
"""Each condition's and each object's summand of the gating network's hidden layer."""
BothInputs = tuple[GateInputs, GateInputs]
"""Those of the lexicon's words, and those of the training words."""


class Gating(nn.Module):
    """From a pair's two words to the weights of the edges between modules."""

    def __init__(self, task: Task, options: "TMN.Options") -> None:
        super().__init__()
        n, self._count = options.gate_width, options.modules
        # One linear map of the two concatenated word vectors, kept as its two halves.
        self.conditions, self.objects = word_encoders(task, n, bias=False)
        self.norm = nn.LayerNorm(n)
        receivers = (options.layers - 1) * options.modules + 1
        self.edges = nn.Linear(n, receivers * options.modules, bias=False)
        nn.init.zeros_(self.edges.weight)  # all pairs start with one wiring

    def inputs(self, lexicon: Lexicon) -> GateInputs:
        return self.conditions(lexicon.conditions), self.objects(lexicon.objects)

    def forward(self, words: GateInputs, condition: Tensor, object: Tensor) -> Tensor:
        """(P, (layers - 1) M + 1, M) how each later module, then the output, mixes its inputs."""
        hidden = self.norm(select_rows(words[0], condition) + select_rows(words[1], object)).relu()
        return self.edges(_GATE_GAIN * hidden).unflatten(1, (-1, self._count)).softmax(2)


class ModuleLayer(nn.Module):
    """M linear modules side by side, each reading its own mix of the layer below."""

    def __init__(self, modules: int, width: int) -> None:
        super().__init__()
        self.weights = nn.Parameter(torch.randn(modules, width, width) / width**0.5)
        self.norm = nn.BatchNorm1d(modules * width)

    def forward(self, below: Tensor, gates: Tensor) -> Tensor:
        """(P or 1, M, d, B) and (P, M, M) -> (P, M, d, B)"""
        mixed = (gates @ below.flatten(2)).unflatten(2, below.shape[2:])
        return self.norm((self.weights @ mixed).flatten(1, 2)).relu_().view(mixed.shape)


class TMN(BuiltInHead):
    """The modular network's output under the pair's gates, less its log-sum-exp over seen pairs.

    No part of it past the first layer is shared between pairs, so time grows with clips x pairs.
    """

    epochs = 12

    @dataclass(frozen=True)
    class Options:
        layers: int = setting(2, least=1, most=8)
        modules: int = setting(24, least=2, most=256)
        module_width: int = setting(8, least=1, most=256)
        gate_width: int = setting(64, least=2, most=8192)
        negatives: int = setting(32, least=1)
        dropout: float = setting(0.0, least=0, below=1)
        input_dropout: float = setting(0.3, least=0, below=1)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        m, d = options.modules, options.module_width
        self.summary = MeanAndSlope(task, options.input_dropout)
        self.first = nn.Sequential(
            nn.Linear(self.summary.size, m * d, bias=False),
            nn.BatchNorm1d(m * d),
            nn.ReLU(),
            Dropout(options.dropout),
        )
        self.later = nn.ModuleList(ModuleLayer(m, d) for _ in range(options.layers - 1))
        self.last_norm, self.last = nn.BatchNorm1d(d), nn.Linear(d, 1, bias=False)
        self.gating = Gating(task, options)
        self.seen_pairs = SeenPairs(task.seen)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return super().defaults(task) | {"validation_samples": 8192}

    def encode_words(self, lexicon: Lexicon) -> BothInputs:
        return self.gating.inputs(lexicon), self.gating.inputs(self.lexicon)

    def scores(self, features: Tensor, words: BothInputs) -> Tensor:
        conditions, objects = (len(side) for side in words[0])
        pairs = torch.arange(conditions * objects, device=features.device)
        scores = self.pair_scores(features, words, pairs // objects, pairs % objects)
        return scores.unflatten(1, (conditions, objects))

    def pair_scores(
        self, features: Tensor, words: BothInputs, condition: Tensor, object: Tensor
    ) -> Tensor:
        first, seen = self._first_layer(features), self.seen_pairs
        # The loss leaves each clip's level free, and search compares clips.
        level = self._outputs(first, words[1], seen.condition, seen.object).logsumexp(1, True)
        return self._outputs(first, words[0], condition, object).sub_(level)

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        """A cross-entropy over the batch's own pairs and a random draw of the other seen ones."""
        seen = self.seen_pairs
        true = seen.position[condition, object]
        priority = torch.rand(len(seen.condition), device=true.device).index_fill_(0, true, 2)
        drawn = priority.topk(min(len(priority), len(true) + self.options.negatives)).indices
        words = self.gating.inputs(self.lexicon)
        gates = self.gating(words, seen.condition[drawn], seen.object[drawn])
        logits = self._output(self._first_layer(features), gates)
        return cross_entropy(logits, (true[:, None] == drawn).int().argmax(1))

    def _first_layer(self, features: Tensor) -> Tensor:
        """(B, T, D) -> (1, M, d, B). These modules read the clip itself, whatever the pair."""
        hidden = self.first(self.summary(features)).T.contiguous()
        return hidden.view(1, self.options.modules, self.options.module_width, -1)

    def _outputs(
        self, first: Tensor, words: GateInputs, condition: Tensor, object: Tensor
    ) -> Tensor:
        """(B, P) `_output`, a block of pairs at a time."""
        step = max(1, _BLOCK_ELEMENTS // (first.numel() + self.gating.edges.out_features))
        # Filled in place: small results kept between large temporaries fragment the heap.
        outputs = first.new_empty(first.shape[3], len(condition), dtype=torch.float32)
        for start in range(0, len(condition), step):
            block = slice(start, start + step)
            gates = self.gating(words, condition[block], object[block])
            outputs[:, block] = self._output(first, gates)
        return outputs

    def _output(self, hidden: Tensor, gates: Tensor) -> Tensor:
        """(B, P) from the first layer and the pairs' gates."""
        *inner, final = gates.split(self.options.modules, 1)
        for layer, its_gates in zip(self.later, inner, strict=True):
            hidden = layer(hidden, its_gates)
        mixed = (final @ hidden.flatten(2)).view(-1, *hidden.shape[2:])
        return self.last(self.last_norm(mixed).mT)[..., 0].T
