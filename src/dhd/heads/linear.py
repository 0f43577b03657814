"""Two linear classifiers, on each feature's mean and on its slope over time."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy, pad

from dhd.base.settings import setting
from dhd.heads.additive import AdditiveHead, Keys
from dhd.heads.base import Lexicon, Task
from dhd.heads.layers import ClipDropout, Standardize, WordTable, mean_and_slope


class Linear(AdditiveHead):
    """`p(c) p(o)`, each a softmax of a linear map of the clip."""

    learning_rate = 3e-3

    @dataclass(frozen=True)
    class Options:
        input_dropout: float = setting(0.5, least=0, below=1)
        label_smoothing: float = setting(0.0, least=0, below=1)

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        self.standardize = Standardize(task.dim)
        self.dropout = ClipDropout(options.input_dropout)
        inputs = task.dim * min(task.frames, 2) + 1
        self.conditions, self.objects = (
            WordTable(text, torch.zeros(len(text), inputs))
            for text in (task.condition_embeddings, task.object_embeddings)
        )

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return super().defaults(task) | {"weight_decay": 0.3}

    def queries(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) -> (B, 2 D + 1) twice: mean, slope, and a 1 for the bias."""
        summary = mean_and_slope(self.dropout(self.standardize(features)))
        with_bias = pad(summary, (0, 1), value=1)
        return with_bias, with_bias

    def encode_words(self, lexicon: Lexicon) -> tuple[Keys, Keys]:
        return (
            Keys(self.conditions(lexicon.conditions), lexicon.conditions.base),
            Keys(self.objects(lexicon.objects), lexicon.objects.base),
        )

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        log_c, log_o = self.factors(features, self.encode_words(self.lexicon))
        entropy = partial(cross_entropy, label_smoothing=self.options.label_smoothing)
        return entropy(log_c[:, 0], condition) + entropy(log_o[:, 0], object)
