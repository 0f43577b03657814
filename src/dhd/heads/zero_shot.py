"""No training: the cosine between a clip's mean frame and a prompt for each pair."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize

from dhd.base.errors import DhdError
from dhd.base.settings import setting
from dhd.heads.base import Lexicon, Task
from dhd.heads.composed import ComposedHead, ComposedPairs
from dhd.heads.text import CentredFrames, CentredPrompts

_LOGIT_SCALE = 100.0  # CLIP's own
_CENTRED_LOGIT_SCALE = 20.0  # centred cosines spread about five times as far
_CONDITION_SHARE = 0.6  # beside the object: a text tower sees things better than what they do


class Prompts(NamedTuple):
    """The pairs' text embeddings: real prompts where there are some, else sums of two words."""

    composed: ComposedPairs
    rows: Tensor | None
    """(C, O) each pair's row in `pair_embeddings`, or -1 where its primitives stand in."""


class ZeroShot(ComposedHead):
    """CLIP's zero-shot classifier over pairs.

    Real prompts score differently from composed ones. They are used only where every candidate
    has one; else having one would tell the head which pairs the test set holds.
    """

    @dataclass(frozen=True)
    class Options:
        centred: bool = setting(False)
        sentences: bool = setting(False)

    needs_pair_prompts = True

    pair_embeddings: Tensor
    prompt_rows: Tensor

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        if not task.aligned or task.prompted is None or task.pair_embeddings is None:
            raise DhdError(
                "The zero-shot head needs frames and text embedded in one space, and this cache's "
                "encoders are not aligned. Extract with a CLIP model, or train another head."
            )
        rows = task.prompted.flatten().cumsum(0).view(task.prompted.shape) * task.prompted - 1
        self.register_buffer("prompt_rows", rows, persistent=False)
        embeddings = normalize(task.pair_embeddings, dim=1)
        self.frames = CentredFrames(task.dim) if options.centred else None
        if self.frames:  # on the seen pairs, as the others would tell of the test set
            trained = embeddings[rows[task.seen]]
            embeddings = normalize(embeddings - trained.mean(0) * (len(trained) > 1), dim=1)
        self.register_buffer("pair_embeddings", embeddings, persistent=False)
        self.condition_prompts = CentredPrompts(task.condition_embeddings, task.condition_prompts)
        self.object_prompts = CentredPrompts(task.object_embeddings, task.object_prompts)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        return {"centred": True, "sentences": True}

    @classmethod
    def needs_sentences(cls, options: Options) -> bool:
        return options.sentences

    def calibrate(self, features: Tensor, condition: Tensor, object: Tensor) -> None:
        if self.frames:
            self.frames.calibrate(features)

    def encode_words(self, lexicon: Lexicon) -> Prompts:
        conditions, objects = lexicon.conditions, lexicon.objects
        if self.frames:
            a = _CONDITION_SHARE * self.condition_prompts(conditions)
            b = self.object_prompts(objects)
        else:
            a, b = normalize(conditions.embeddings, dim=1), normalize(objects.embeddings, dim=1)
        c, o = conditions.trained_ids[:, None], objects.trained_ids
        rows = self.prompt_rows[c, o].masked_fill_((c < 0) | (o < 0), -1)
        wanted = rows[: conditions.base, : objects.base]
        wanted = wanted if lexicon.candidates is None else wanted[lexicon.candidates]
        return Prompts(ComposedPairs(a, b, lexicon.base), rows if (wanted >= 0).all() else None)

    def clip_vectors(self, features: Tensor, words: Prompts) -> Tensor:
        if self.frames:
            return _CENTRED_LOGIT_SCALE * normalize(self.frames(features).mean(1), dim=1)
        return _LOGIT_SCALE * normalize(normalize(features, dim=2).mean(1), dim=1)

    def query_vectors(
        self, words: Prompts, condition: Tensor | None, object: Tensor | None
    ) -> Tensor:
        composed = words.composed.embeddings(condition, object)
        if words.rows is None or condition is None or object is None:
            return composed
        rows = words.rows[condition, object]
        return torch.where(rows[:, None] >= 0, self.pair_embeddings[rows], composed)

    def scores(self, features: Tensor, words: Prompts) -> Tensor:
        scores = words.composed.products(self.clip_vectors(features, words))
        if words.rows is not None:
            condition, object = (words.rows >= 0).nonzero().T
            scores[:, condition, object] = self.pair_scores(features, words, condition, object)
        return scores
