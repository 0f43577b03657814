"""The DHD head. docs/method.md gives our reading wherever the paper leaves a choice."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from dhd.base.errors import DhdError
from dhd.base.settings import setting
from dhd.heads.base import Factors, Lexicon, Task
from dhd.heads.built_in import BuiltInHead
from dhd.heads.dhd.attention import KeysValues, PrimitiveAttention
from dhd.heads.dhd.copula import log_copula_density
from dhd.heads.layers import (
    ClipDropout,
    Dropout,
    SeenPairs,
    Standardize,
    key_vectors,
    log_probabilities,
    mlp,
    with_normalizer,
)
from dhd.heads.temporal import CausalConvolution

BRANCHES = ("both", "condition-first", "object-first", "no-context")
WordKeys = tuple[KeysValues, KeysValues]
"""Of the conditions and of the objects."""
_OURS = {  # docs/method.md says what each is for
    "width": 256,
    "learning_rate": 2e-3,
    "pair_weight": 3,
    "condition_mlp": True,
    "eps_condition": 0,
    "eps_object": 0,
    "temperature": 0.25,
    "second_temperature": 0.25,
    "zero_keys": True,
    "dropout": 0.1,
    "input_dropout": 0.4,
    "weight_decay": 0.3,
    "unseen_margin": 3,
}


class Logits(NamedTuple):
    """The four classifiers' logits. A second step is None when its branch is switched off."""

    s_c: Tensor
    """(B, C) the condition, in the first step."""
    s_o: Tensor
    """(B, O) the object, in the first step."""
    a_c: Tensor | None
    """(B, C) the condition, given the object's context."""
    a_o: Tensor | None
    """(B, O) the object, given the condition's context."""


class ContextEncoder(nn.Module):
    """Eq. 13: `F + MLP(LN(F + d W))`."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.mix = nn.Linear(width, width, bias=False)
        self.norm = nn.LayerNorm(width)
        self.mlp = mlp(width, width, width, dropout)

    def forward(self, feature: Tensor, attended: Tensor) -> Tensor:
        """(B, n) `F` and `d` -> (B, n) `F'`."""
        return feature + self.mlp(self.norm(feature + self.mix(attended)))


class DHD(BuiltInHead):
    """Two branches decode one primitive first, and then the other in its context."""

    @dataclass(frozen=True)
    class Options:
        """The paper's values, which a preset keeps."""

        width: int = setting(1024, least=2, most=8192)
        attention_heads: int = setting(16, least=1)
        kernel: int = setting(8, least=1, most=1024)
        dropout: float = setting(0.5, least=0, below=1)
        temperature: float = setting(1.0, above=0)
        branches: str = setting("both", choices=BRANCHES)
        alpha: float = setting(1.0, least=0)
        beta: float = setting(1.0, least=0)
        sigma: float = setting(1.0, least=0)
        delta: float | None = setting(None, least=0)
        copula_sign: str = setting("independence", choices=("independence", "printed"))
        eps_condition: float = setting(0.1, least=0)
        eps_object: float = setting(0.1, least=0)
        input_dropout: float = setting(0.0, least=0, below=1)
        second_temperature: float = setting(1.0, above=0)
        zero_keys: bool = setting(False)
        unseen_margin: float = setting(0.0, least=0, most=100)
        pair_weight: float = setting(0.0, least=0)
        condition_mlp: bool = setting(False)

        def __post_init__(self) -> None:
            if self.width % self.attention_heads:
                raise DhdError(
                    f"The setting width ({self.width}) must be a multiple of attention_heads "
                    f"({self.attention_heads})."
                )

    options: Options

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        n = options.width
        self.standardize = Standardize(task.dim)
        self.input_dropout = ClipDropout(options.input_dropout)
        self.project = nn.Linear(task.dim, n)
        # F - ap is zero for an image, and with it the convolution.
        self.convolution = (
            CausalConvolution(n, n, options.kernel, task.frames) if task.frames > 1 else None
        )
        self.condition_norm = nn.BatchNorm1d(n)
        self.object_norm = nn.BatchNorm1d(n)
        self.object_mlp = mlp(n, n, n, options.dropout)
        self.dropout = Dropout(options.dropout)
        shape = (n, options.attention_heads, (options.temperature, options.second_temperature))
        self.condition_attention = PrimitiveAttention(task.condition_embeddings, *shape)
        self.object_attention = PrimitiveAttention(task.object_embeddings, *shape)
        if options.zero_keys:  # on little data, a random start is noise that training never removes
            for attention in (self.condition_attention, self.object_attention):
                nn.init.zeros_(attention.key.weight)
                nn.init.zeros_(attention.value.weight)
        self.condition_context = ContextEncoder(n, options.dropout)
        self.object_context = ContextEncoder(n, options.dropout)
        self.condition_mlp = (
            mlp(n, n, n, options.dropout) if options.condition_mlp else nn.Identity()
        )
        self.seen_pairs = SeenPairs(task.seen)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return super().defaults(task) | _OURS

    @classmethod
    def usual_epochs(cls, task: Task) -> int:
        return min(max(round(3000 / math.sqrt(task.samples)), 12), 30)

    def encode_words(self, lexicon: Lexicon) -> WordKeys:
        return (
            self.condition_attention.project_words(lexicon.conditions),
            self.object_attention.project_words(lexicon.objects),
        )

    def encode_clips(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """(B, T, D) -> the condition feature `Fd` and the object feature `Fo`, (B, n) each."""
        inputs, convolution = self.standardize(features.transpose(0, 1)), self.convolution
        inputs = self.input_dropout(inputs.transpose(0, 1)).transpose(0, 1)
        if self.training and convolution and convolution.folding_is_cheaper(*inputs.shape):
            mean = inputs.mean(0)  # the projection is linear, so it can come second
            pooled = self.project(mean)  # ap, (B, n)
            motion: Tensor | int = convolution(inputs - mean, self.project.weight.T).max(0).values
        else:
            frames = self.project(inputs)  # F, (T, B, n)
            pooled = frames.mean(0)  # ap, (B, n)
            motion = 0 if convolution is None else convolution(frames - pooled).max(0).values
        fd = self.condition_mlp(self.condition_norm(pooled + motion))  # Eq. 2
        fo = self.object_mlp(self.object_norm(2 * pooled))  # Eq. 8: mean_t(ap + F) = 2 ap
        return fd, fo

    def logits_by_frame(self, features: Tensor, words: WordKeys) -> tuple[Tensor, Tensor]:
        """(B, T, C) and (B, T, O) the first step's logits, before pooling over time."""
        frames = self.project(self.standardize(features.transpose(0, 1)))  # F, (T, B, n)
        pooled = frames.mean(0)
        motion = frames - pooled if self.convolution is None else self.convolution(frames - pooled)
        fd = self.condition_mlp(self.condition_norm((pooled + motion).flatten(0, 1)))
        fo = self.object_mlp(self.object_norm((pooled + frames).flatten(0, 1)))
        s_c, s_o, *_ = self.decode(fd, fo, words)
        shape = frames.shape[:2]
        return s_c.unflatten(0, shape).transpose(0, 1), s_o.unflatten(0, shape).transpose(0, 1)

    def decode(self, fd: Tensor, fo: Tensor, words: WordKeys) -> Logits:
        """Eq. 3-17: (B, n) `Fd` and `Fo` -> the logits of both steps."""
        conditions, objects = words
        condition_query = self.condition_attention.scaled_query(fd)
        object_query = self.object_attention.scaled_query(fo)
        a_c = a_o = None
        if self.options.branches in ("both", "condition-first"):
            d_c = self.condition_attention.attend(condition_query, conditions)  # Eq. 3-7
            fc_prime = self.condition_context(fd, d_c)  # Eq. 13
            a_o = self.object_attention.second_step(fc_prime, fo, objects)  # Eq. 14-17
        if self.options.branches in ("both", "object-first"):
            d_o = self.object_attention.attend(object_query, objects)  # Eq. 9-12
            fo_prime = self.object_context(fo, d_o)  # Eq. 13
            a_c = self.condition_attention.second_step(fo_prime, fd, conditions)  # Eq. 14-17
        s_c = self.condition_attention.logits(condition_query, conditions)
        s_o = self.object_attention.logits(object_query, objects)
        return Logits(s_c, s_o, a_c, a_o)

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> dict[str, Tensor]:
        """Eq. 24: `(L_con + alpha L_ocd) + beta (L_obj + sigma L_ccd) + delta L_ort`, and ours."""
        options = self.options
        alpha, beta, sigma = options.alpha, options.beta, options.sigma
        delta = 1 / (1 + beta) if options.delta is None else options.delta
        fd, fo = self.encode_clips(features)
        words = self.encode_words(self.lexicon)
        s_c, s_o, a_c, a_o = self.decode(self.dropout(fd), self.dropout(fo), words)

        def entropy(logits: Tensor, target: Tensor, is_seen: Tensor) -> Tensor:
            """A word that training never pairs with this clip's other word competes less."""
            return cross_entropy(logits - options.unseen_margin * ~is_seen, target)

        with_object, with_condition = self.seen.T[object], self.seen[condition]  # (B, C), (B, O)
        losses = {}  # an ablation leaves some out
        if options.branches != "object-first":
            losses["con"] = entropy(s_c, condition, with_object)
        if options.branches != "condition-first":
            losses["obj"] = entropy(s_o, object, with_condition)
        if a_o is not None:
            losses["ocd"] = entropy(a_o, object, with_condition)
        if a_c is not None:
            losses["ccd"] = entropy(a_c, condition, with_object)
        if delta:  # before dropout, which would tie half of the ranks
            losses["ort"] = log_copula_density(fd, fo)  # Eq. 23
        sign = -1 if options.copula_sign == "printed" else 1
        weights = {"con": 1, "ocd": alpha, "obj": beta, "ccd": beta * sigma, "ort": sign * delta}
        terms = {name: weights[name] * loss for name, loss in losses.items()}
        if options.pair_weight:  # each product of Eq. 25 must pick the clip's pair of those seen
            products = [(s_c, a_o, alpha), (a_c, s_o, beta * sigma)]  # weighted as in Eq. 24
            if a_c is None and a_o is None:
                products = [(s_c, s_o, beta)]
            entropies = [
                weight * self.seen_pairs.additive_entropy(c.T, o.T, condition, object)
                for c, o, weight in products
                if c is not None and o is not None
            ]
            terms["pair"] = options.pair_weight * torch.stack(entropies).sum()
        return terms

    def factors(self, features: Tensor, words: WordKeys) -> Factors:
        """Eq. 25 as (B, 2, C) and (B, 2, O): `p_c (q_o / 2 + eps) + (q_c / 2 + eps) p_o`.

        `p = softmax(s)` and `q = softmax(a)`, all held as logarithms. An ablation has rank 1.
        """
        return self._factors(*self.encode_clips(features), words)

    def vectors_and_factors(self, features: Tensor, words: WordKeys) -> tuple[Tensor, Factors]:
        fd, fo = self.encode_clips(features)
        return self._vectors(fd, fo, words), self._factors(fd, fo, words)

    def _factors(self, fd: Tensor, fo: Tensor, words: WordKeys) -> Factors:
        logits = self.decode(fd, fo, words)
        p_c, p_o, q_c, q_o = (
            None if scores is None else log_probabilities(scores.float(), side.base)
            for scores, side in zip(logits, 2 * words, strict=True)
        )
        assert p_c is not None and p_o is not None
        if q_c is None or q_o is None:
            return Factors(
                (p_c if q_c is None else q_c)[:, None], (p_o if q_o is None else q_o)[:, None]
            )
        return Factors(
            torch.stack([p_c, _half_plus(q_c, self.options.eps_object)], 1),
            torch.stack([_half_plus(q_o, self.options.eps_condition), p_o], 1),
        )

    def clip_vectors(self, features: Tensor, words: WordKeys) -> Tensor:
        """(B, 2 n + 2) whose product with `query_vectors` is the first step's `log p_c p_o`."""
        return self._vectors(*self.encode_clips(features), words)

    def _vectors(self, fd: Tensor, fo: Tensor, words: WordKeys) -> Tensor:
        sides = []
        attentions = (self.condition_attention, self.object_attention)
        for attention, feature, side in zip(attentions, (fd, fo), words, strict=True):
            query = attention.scaled_query(feature)
            logits = attention.logits(query, side)
            sides.append(with_normalizer(query * attention.logit_scale, logits, side.base))
        return torch.cat(sides, 1)

    def query_vectors(
        self, words: WordKeys, condition: Tensor | None, object: Tensor | None
    ) -> Tensor:
        return key_vectors(words[0].keys, words[1].keys, condition, object)


def _half_plus(log_q: Tensor, eps: float) -> Tensor:
    """`log(q / 2 + eps)`"""
    return (log_q.exp() / 2 + eps).log() if eps else log_q - math.log(2)
