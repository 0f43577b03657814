"""The dhd-plus head. A primitive's logits are a weighted sum of these parts:

a small network, a kernel ridge regression (memory), Gaussian prototypes, the text's own score, with
local features a memory of the frames' layout, and the votes of very near training clips.

The first two learn from seen pairs only: a clip of "open book" is no evidence against "peel" when
training never shows "peel book". Counting it would teach a head to expect the pairs it has seen.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, normalize, pad

from dhd.base.progress import progress
from dhd.base.settings import setting
from dhd.heads.additive import AdditiveHead, Keys
from dhd.heads.base import Lexicon, Task, Words
from dhd.heads.layers import Dropout, SeenPairs, WordTable
from dhd.heads.plus.layout import Layout
from dhd.heads.plus.memory import KernelRidge
from dhd.heads.plus.mix import fit_mix
from dhd.heads.plus.neighbours import Neighbours
from dhd.heads.plus.prototypes import Prototypes
from dhd.heads.plus.summary import ClipSummary
from dhd.heads.text import CentredFrames, CentredPrompts

_MEMORY_SCALE = 12.0  # brings the memory's outputs, about 0 to 1, to the range of logits
_TEXT_SCALE = 14.0  # likewise for a cosine
_FRAME_SHARPNESS = 30.0  # of the soft maximum over time: an action may fill only part of a clip
_NEW_WORD_TEXT_SCALE = 8.0  # not tuned on val, which has no new word
_MOST_SAMPLES_FOR_EXACT_MEMORY = 10_000
_MOST_WORDS_FOR_PROTOTYPES = 5000  # solving for their means costs the cube
_MOST_NEIGHBOURS = 32_768  # each clip that is scored meets them all


class Branch(nn.Module):
    """One kind of primitive: the network's query and keys, and the memory."""

    def __init__(self, text: Tensor, dim: int, clips: int, options: "DHDPlus.Options") -> None:
        super().__init__()
        self.input_scale = math.sqrt(dim)  # unit variance
        self.network = nn.Sequential(
            Dropout(options.input_dropout),
            nn.Linear(dim, options.width),
            nn.ReLU(),
            Dropout(options.dropout),
        )
        # Keys start at zero: on little data, a random start is noise that training never removes.
        self.own_keys = WordTable(text, torch.zeros(len(text), options.width))
        self.text_keys = nn.Parameter(torch.zeros(text.shape[1], options.width))
        self.text_scale = options.text_weight / math.sqrt(text.shape[1])
        self.memory = KernelRidge(clips, dim, len(text), options.sharpness)

    def query(self, view: Tensor) -> Tensor:
        """(B, dim) -> (B, n)"""
        return self.network(view * self.input_scale)

    def keys(self, words: Words) -> Tensor:
        """(N, n) a free vector for each word, plus a linear map of its text embedding."""
        text = self.own_keys.scaler(words.embeddings) * self.text_scale
        return self.own_keys(words) + text @ self.text_keys


class DHDPlus(AdditiveHead):
    """`p(c) p(o)`, each a softmax of the weighted parts."""

    epochs, most_steps = 20, 2150  # the closed-form parts have already seen every clip

    @dataclass(frozen=True)
    class Options:
        width: int = setting(512, least=1, most=8192)
        input_dropout: float = setting(0.3, least=0, below=1)
        dropout: float = setting(0.25, least=0, below=1)
        text_weight: float = setting(0.3, least=0)
        primitive_weight: float = setting(0.2, least=0, most=1)
        memory_size: int = setting(16_384, least=0, most=65_536)
        memory_share: float = setting(0.7, least=0, most=1)
        sharpness: float = setting(2.0, above=0, most=50)
        ridge: float = setting(0.03, least=1e-4)
        unseen_ridge: float = setting(3.0, least=0)
        centres: bool = setting(False)
        prototypes: bool = setting(False)
        text_score: bool = setting(False)
        tune_weights: bool = setting(False)
        grid: bool = setting(False)
        neighbours: int = setting(0, least=0, most=1_000_000)

    options: Options
    share: Tensor
    weights: Tensor
    """(2, parts) by side: network, memory, prototypes, text, any layout, and any neighbours."""

    def __init__(self, task: Task, options: Options) -> None:
        super().__init__(task, options)
        self._samples = task.samples
        self._size = min(options.memory_size, task.samples)
        self.summary = ClipSummary(task)
        condition_dim, object_dim = self.summary.sizes
        self.conditions = Branch(task.condition_embeddings, condition_dim, self._size, options)
        self.objects = Branch(task.object_embeddings, object_dim, self._size, options)
        self.seen_pairs = SeenPairs(task.seen)
        # Without centres, a memory that holds only part of the training set gets less weight.
        held = bool(self._size) if options.centres else self._size / task.samples
        self.register_buffer("share", torch.tensor(options.memory_share * held))
        start = torch.full((2, 4 + options.grid), 0.5 if options.tune_weights else 1.0)
        self.neighbours = None
        if options.neighbours > 1 and options.tune_weights:
            size = min(options.neighbours, task.samples)
            self.neighbours = Neighbours(size, task.dim, *task.seen.shape)
            start = pad(start, (0, 1))  # only val can tell whether new clips have such neighbours
        self.register_buffer("weights", start, persistent=options.tune_weights)
        self.prototypes = Prototypes(task.dim, *task.seen.shape) if options.prototypes else None
        self.layout = Layout(task, self._size, options.sharpness) if options.grid else None
        self.frames = CentredFrames(task.dim) if options.text_score and task.aligned else None
        self.condition_prompts = CentredPrompts(task.condition_embeddings, task.condition_prompts)
        self.object_prompts = CentredPrompts(task.object_embeddings, task.object_prompts)
        self._scores_by_word = bool(self._size or self.prototypes or self.frames or self.neighbours)

    @classmethod
    def defaults(cls, task: Task) -> dict[str, Any]:
        is_exact = task.samples <= _MOST_SAMPLES_FOR_EXACT_MEMORY
        return super().defaults(task) | {
            "weight_decay": 0.1,
            "validation_samples": 8192,
            "memory_size": _MOST_SAMPLES_FOR_EXACT_MEMORY if is_exact else 4096,
            "centres": True,
            "prototypes": sum(task.seen.shape) <= _MOST_WORDS_FOR_PROTOTYPES,
            "text_score": True,
            "tune_weights": True,
            "grid": task.grid > 1,
            "neighbours": _MOST_NEIGHBOURS,
        }

    @classmethod
    def needs_sentences(cls, options: Options) -> bool:
        return options.text_score

    @classmethod
    def needs_grid(cls, options: Options) -> bool:
        return options.grid

    def calibrate(self, features: Tensor, condition: Tensor, object: Tensor) -> None:
        features, cells = self.split_grid(features)
        if self.layout:
            self.layout.calibrate(cells)
        self.summary.calibrate(features)
        if self.frames:
            self.frames.calibrate(features)

    def fit_closed_form(self, batches: Iterable[tuple[Tensor, Tensor, Tensor]]) -> None:
        if not (self._size or self.prototypes or self.neighbours):
            return
        memories: list[Any] = [self.conditions.memory, self.objects.memory]
        memories += self.layout.memories if self.layout else []
        views = [
            self.share.new_empty(self._samples, memory.clips.shape[1], dtype=torch.half)
            for memory in memories
        ]
        labels, done = self.share.new_empty(2, self._samples, dtype=torch.long), 0
        with progress("Summarising clips", self._samples) as advance:
            for batch, *pair in batches:
                features, cells = self.split_grid(batch)
                rows = slice(done, done := done + len(features))
                found = self.summary.views(self.summary(features), whitened=True)
                laid_out = self.layout.views(cells) if self.layout else ()
                for number, view in enumerate((*found, *laid_out)):
                    views[number][rows] = view
                labels[:, rows] = torch.stack(pair)
                advance(len(features))
        condition, object = labels
        if self.neighbours:
            self.neighbours.fit(views[1], labels)
        if self.prototypes:
            texts = self.condition_embeddings, self.object_embeddings
            self.prototypes.fit(views[1], (condition, object), texts)
        if self._size:
            if self._size < self._samples and not self.options.centres:
                kept = torch.randperm(self._samples)[: self._size]
                views, condition, object = [v[kept] for v in views], condition[kept], object[kept]
            ridge = self.options.ridge + self.options.unseen_ridge * ~self.seen
            while memories:  # each view is freed once it has served
                memories.pop().fit(views.pop(), object, condition, ridge)
                memories.pop().fit(views.pop(), condition, object, ridge.T)

    def fit_to_validation(self, batches: Iterable[Tensor], pairs: Tensor, listed: Tensor) -> None:
        if not self.options.tune_weights:
            return
        lexicon = self.lexicon
        keys = self.conditions.keys(lexicon.conditions), self.objects.keys(lexicon.objects)
        logits: tuple[list[Tensor], ...] = ([], [])
        for features in batches:
            for side, (query, *others) in enumerate(self._parts(features, with_votes=True)):
                logits[side].append(torch.stack([query @ keys[side].T, *others], 2))
        conditions, objects = map(torch.cat, logits)
        self.weights.copy_(fit_mix(conditions, objects, pairs, self.seen, listed, self.weights))

    def loss(self, features: Tensor, condition: Tensor, object: Tensor) -> Tensor:
        """The networks' loss. The other parts stay out of it: they hold the batch's labels."""
        views = self.summary.views(self.summary(self.split_grid(features)[0]), whitened=False)
        lexicon, pairs, weight = self.lexicon, self.seen_pairs, self.options.primitive_weight
        s_c = self.conditions.keys(lexicon.conditions) @ self.conditions.query(views[0]).T  # (C, B)
        s_o = self.objects.keys(lexicon.objects) @ self.objects.query(views[1]).T  # (O, B)
        pair_loss = pairs.additive_entropy(s_c, s_o, condition, object)
        primitive_loss = cross_entropy(s_c.T, condition) + cross_entropy(s_o.T, object)
        return (1 - weight) * pair_loss + weight * primitive_loss

    def queries(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """By side: the network's (B, n) query, the others' (B, words) logits, the mean frame."""
        sides, parts = [], self._parts(features, with_votes=bool(self.weights[:, -1].any()))
        for (query, *others), weights in zip(parts, self.weights, strict=True):
            by_word = (weights[1:, None, None] * torch.stack(others)).sum(0)
            sides.append([weights[0] * query, *[by_word / _MEMORY_SCALE] * self._scores_by_word])
        features = self.split_grid(features)[0]
        frame = [normalize(self.frames(features).mean(1), dim=1)] if self.frames else []
        return torch.cat(sides[0] + frame, 1), torch.cat(sides[1] + frame, 1)

    def encode_words(self, lexicon: Lexicon) -> tuple[Keys, Keys]:
        """A new word borrows from the trained ones near it in text, and meets the mean frame."""
        sides = []
        for branch, prompts, words in (
            (self.conditions, self.condition_prompts, lexicon.conditions),
            (self.objects, self.object_prompts, lexicon.objects),
        ):
            keys = branch.keys(words)
            if self._scores_by_word:
                choices = torch.eye(len(branch.own_keys.vectors), device=keys.device)
                keys = torch.cat([keys, _MEMORY_SCALE * branch.own_keys.look_up(words, choices)], 1)
            if self.frames:
                is_new = words.trained_ids[:, None] < 0
                keys = torch.cat([keys, _NEW_WORD_TEXT_SCALE * is_new * prompts(words)], 1)
            sides.append(Keys(keys, words.base))
        return sides[0], sides[1]

    def _parts(self, features: Tensor, *, with_votes: bool) -> list[list[Tensor]]:
        """By side: the network's (B, n) query, then each other part's (B, words) logits."""
        with torch.autocast(features.device.type, enabled=False):  # the memory's terms cancel
            features, cells = self.split_grid(features)
            summary = self.summary(features)
            views = self.summary.views(summary, whitened=False)
            whitened = self.summary.views(summary, whitened=True) if self._scores_by_word else views
            likelihoods = self.prototypes(whitened[1]) if self.prototypes else None
            frames = normalize(self.frames(features), dim=2) if self.frames else None
            sides = []
            for side, (branch, prompts) in enumerate(
                ((self.conditions, self.condition_prompts), (self.objects, self.object_prompts))
            ):
                memory = _MEMORY_SCALE * self.share * branch.memory(whitened[side])
                text = absent = torch.zeros_like(memory)
                if frames is not None:
                    cosines = frames @ prompts.vocabulary.T  # (B, T, words)
                    peak = (_FRAME_SHARPNESS * cosines).logsumexp(1)
                    text = peak * (_TEXT_SCALE / _FRAME_SHARPNESS)
                    text = text - text.mean(1, keepdim=True)
                query = (1 - self.share) * branch.query(views[side])
                sides.append([query, memory, likelihoods[side] if likelihoods else absent, text])
            if self.layout:
                laid_out = zip(sides, self.layout.memories, self.layout.views(cells), strict=True)
                for parts, recall, view in laid_out:
                    parts.append(_MEMORY_SCALE * self.share * recall(view))
            if self.neighbours:
                votes = self.neighbours(whitened[1]) if with_votes else [0 * s[1] for s in sides]
                for parts, logits in zip(sides, votes, strict=True):
                    parts.append(logits)
        return sides
