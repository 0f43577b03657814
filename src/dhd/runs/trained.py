"""A trained head with its vocabulary, which evaluation, prediction and search work on."""

import os
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from dhd.base.device import choose_device
from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.base.recent import Recent
from dhd.base.relocatable_path import find_place
from dhd.cache.layout import last_change
from dhd.cache.overlap import footage_of, overlapping, without_namesakes
from dhd.cache.reader import FeatureCache
from dhd.cache.relabel import moved_with_media
from dhd.cache.removed import without_removed
from dhd.encoders.base import Encoder
from dhd.encoders.identity import Identity
from dhd.encoders.stored import embed_text, use_own_encoder
from dhd.heads.base import Head, Lexicon, Words
from dhd.heads.checks import scores_as_before
from dhd.heads.registry import BUILT_IN, find_head, head_name
from dhd.heads.source import STORED, first_edit, head_source, stored_class
from dhd.manifest.prompts import Prompter
from dhd.manifest.read_write import STORED_MANIFEST, read_manifest
from dhd.manifest.table import Reading
from dhd.manifest.vocabulary import Vocabulary
from dhd.runs.config import Training, build_config, config_fields
from dhd.runs.folder import DESCRIPTION, RunFolder

CacheSource = FeatureCache | str | os.PathLike[str]


class TrainedRun:
    """A finished run, loaded: its head, vocabulary and results, and access to its cache."""

    def __init__(
        self,
        folder: RunFolder,
        head_class: type[Head],
        device: torch.device,
        cache: FeatureCache | None = None,
    ) -> None:
        self.description = description = folder.describe()
        result = description["result"]
        if result is None:
            raise DhdError(
                f"{folder.path} has not finished training. Run the same `dhd train` to resume it."
            )
        self.path = folder.path
        self.home = folder.path.resolve()
        self._use(cache)
        self._others: Recent[FeatureCache] = Recent(2)
        self._footage: Recent[FeatureCache] = Recent(1)
        self._recut: Recent[FeatureCache] = Recent(2)
        self._accepted: Recent[FeatureCache] = Recent(2)
        self._warned_about: set[Path] = set()
        self.device = device
        self.head_name: str = description["head"]
        self.config: dict[str, Any] = description["config"]
        self.identity = Identity.from_json(description["identity"])
        task, self.train_keys, self._train_footage = folder.read_task()
        self.vocabulary = folder.read_vocabulary(task)
        self.history = folder.read_history()
        self.best_epoch: int = result["best_epoch"]
        self.bias: dict[str, float] = result["bias"]
        """By world, what validation found best to add to the scores of unseen pairs."""
        self.validation: dict[str, dict[str, Any]] | None = result["validation"]
        """By world, the metrics of the kept weights on the val split."""
        self.train_seconds: float = result["train_seconds"]
        self.weights_digest: str = result["weights_digest"]
        self.prior = folder.read_prior().to(device) if result.get("prior_weight") else None
        """(C, O) what the open world adds to each unseen pair's score, beside the bias."""
        self.detector = folder.read_detector()
        self._check_config(head_class)
        with torch.random.fork_rng([]):
            self.head = head_class(task, build_config(head_class, self.config).options)
        folder.load_weights(self.head)
        self.head.to(device).eval().requires_grad_(False)
        if (probe := folder.read_probe()) and not scores_as_before(self.head, **probe):
            raise DhdError(
                f"{self.head_name} no longer gives the scores that it gave when it trained "
                f"{self.path}. Restore what it depends on, such as a global value or a library, "
                "or train again with --overwrite."
            )

    def _check_config(self, head_class: type[Head]) -> None:
        lost = [key for key in config_fields(head_class) if key not in self.config]
        fault = f"{self.path / DESCRIPTION} lacks the settings {some(lost)}"
        if any(self.head_name in BUILT_IN or hasattr(Training, key) for key in lost):
            raise DhdError(f"{fault}. Restore it from a copy, or train again with --overwrite.")
        if lost:  # a user's head has gained options since
            log.warning("%s, so their defaults apply.", fault)

    @classmethod
    def load(
        cls,
        path: str | os.PathLike[str],
        *,
        head: str | type[Head] | None = None,
        device: str | None = None,
        encoder: Encoder | None = None,
    ) -> Self:
        """Open a finished run.

        Args:
            path: Its folder.
            head: If it was trained with your own head, that class or its "MODULE:CLASS"; or
                "stored" for the run's copy of that code. A run never runs code unasked, and
                refuses code other than that which trained it.
            device: "cpu", "cuda" or "cuda:N". By default CUDA when present.
            encoder: If its features are from your own `dhd.Encoder`, that one, to embed new media.
        """
        folder = RunFolder(path)
        while True:  # training may replace the run while its files are read
            version = folder.version()
            try:
                run = cls(folder, _head_class(folder, head), choose_device(device))
            except DhdError:
                if folder.version() == version:
                    raise
            if folder.version() == version:
                break
        if encoder is not None:
            use_own_encoder(run.path, run.identity, encoder)
        return run

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r}, head={self.head_name!r})"

    def open_cache(self, other: CacheSource | None = None) -> FeatureCache:
        """The run's own cache under the labels it trained with, or another made the same way."""
        if isinstance(other, FeatureCache):
            return self._checked(other)
        if other is not None:
            place = Path(other).absolute()
            return self._others.get(
                (place, last_change(place)), lambda: self._checked(FeatureCache(other))
            )
        if self._cache is None or last_change(self._place) not in (self._version, None):
            cache = self._checked(FeatureCache(self.find("cache")))
            if self.description["manifest"] is not None:
                cache = self._under_own_manifest(cache)
            self._use(cache)
            return cache
        return self._cache

    def _under_own_manifest(self, cache: FeatureCache) -> FeatureCache:
        """The manifest is read in the way that finds the training clips, as its release read it."""
        path, words = self.find("manifest"), self.vocabulary
        labels = {"condition": words.condition_ids, "object": words.object_ids}

        def relabelled(**how: bool) -> FeatureCache:
            rows = read_manifest(path, Reading(labels, **how))
            view = cache.relabelled(left := without_removed(cache.path, cache.rows, rows))
            RunFolder(self.home).check_stored_manifest(view.rows if left is rows else rows)
            return view

        earlier = ({"is_checked": False, "infers_times": infers} for infers in (True, False))
        for how in ({}, *earlier):
            with suppress(DhdError):
                is_found = np.isin(self.train_keys, (view := relabelled(**how)).keys)
                if is_found.all() if how else is_found.any():  # a user may have edited it since
                    return view
        return relabelled()

    def open_footage(self, other: CacheSource | None = None) -> FeatureCache:
        """Like `open_cache`, but the clips that the run's own manifest left out come after it."""
        cache = self.open_cache(other)
        return cache if other is not None else self._footage.get(cache, cache.with_other_clips)

    def was_trained_on(self, cache: FeatureCache) -> NDArray[np.bool_]:
        """By row of `cache`, whether it is a training clip or overlaps one."""
        footage, trained = footage_of(cache), self._train_footage
        is_same = np.isin(cache.keys, self.train_keys)
        if trained is None:  # an early release stored only the keys
            trained = footage[:0]
            with suppress(DhdError):  # the run's own cache may be gone
                own = self.open_cache()
                trained = footage_of(own)[np.isin(own.keys, self.train_keys)]
        trained = np.concatenate([without_namesakes(trained, footage), footage[is_same]])
        return is_same | overlapping(footage, trained)

    def _use(self, cache: FeatureCache | None) -> None:
        """Keep the run's own cache open until it is written to."""
        self._cache = cache
        if cache is not None:
            self._place = cache.path.absolute()
            self._version = last_change(self._place)

    def lexicon(
        self,
        vocabulary: Vocabulary | None = None,
        *,
        base: tuple[int, int] | None = None,
        cache: FeatureCache | None = None,
    ) -> Lexicon:
        """Any vocabulary as the head's input. Words past the `base` counts are added words.

        Words that training never saw come from `cache` or, failing that, the text encoder.
        """
        vocabulary, own, trained = vocabulary or self.vocabulary, self.vocabulary, self.head.lexicon
        cache = self._cache if cache is None else cache
        source = partial(embed_text, self.identity) if cache is None else cache.embed_text
        embed = partial(source, device=str(self.device))
        sides = (
            ("condition", vocabulary.conditions, own.condition_ids, trained.conditions),
            ("object", vocabulary.objects, own.object_ids, trained.objects),
        )
        lexicon = []
        for (kind, words, known, side), count in zip(sides, base or vocabulary.shape, strict=True):
            ids = torch.tensor([known.get(word, -1) for word in words], device=self.device)
            embeddings, prompts = side.embeddings[ids], None
            if new := [word for word in words if word not in known]:
                embeddings[ids < 0] = torch.from_numpy(embed(kind, new)).to(self.device)
                if self.head.reads_prompts:
                    found = Prompter(own).embed_words(kind, new, partial(embed, "pair"))
                    prompts = torch.from_numpy(found).to(self.device)
            lexicon.append(Words(embeddings, ids, count, prompts))
        return Lexicon(lexicon[0], lexicon[1])

    def find(self, what: str) -> os.PathLike[str]:
        """Where the "cache" or the "manifest" that the run trained on is now."""
        place = self.description[what]
        if place["relative"] == STORED_MANIFEST:
            place = place | {"relative": RunFolder(self.home).file(STORED_MANIFEST)}
        found = find_place(place, self.home)
        if found is None and what == "manifest":
            found = moved_with_media(Path(self.find("cache")), place["absolute"])
        if found is None:
            raise DhdError(
                f"The {what} that {self.path} was trained on is no longer at {place['absolute']}. "
                f"Put it back, or give its new place with --{what}"
                + ("." if what == "cache" else " to `dhd eval`. Other commands take --cache alone.")
            )
        return found

    def _checked(self, cache: FeatureCache) -> FeatureCache:
        identity, frames = cache.identity, self.identity.frames
        if cache.timeline is not None and identity.frames != frames and not identity.clip_frames:
            cache = self._recut.get(cache, partial(cache.view, cache.keyed, frames))
        cache = cache.with_grid(bool(self.identity.grid))
        # Once for a cache, since looking up the training clips takes longer than a search.
        return self._accepted.get(cache, partial(self._accept, cache))

    def _accept(self, cache: FeatureCache) -> FeatureCache:
        if differences := self.identity.differences(cache.identity):
            raise DhdError(
                f"{self.path} was trained on other features than those in {cache.path} "
                f"({'; '.join(differences)}). Extract with the run's encoder and settings."
            )
        doubt = None
        is_own = find_place(self.description["cache"], self.home) == cache.path.resolve()
        is_own &= cache.timeline is not None  # which holds videos, and not the clips cut from them
        if not (self.identity.encoder or is_own or cache.holds_any(self.train_keys)):
            doubt = (
                "hold imported features whose encoder is not named, and share no clip. dhd cannot "
                "tell whether one encoder made both; if not, the results mean nothing."
            )
        elif self.identity.may_differ_unseen(cache.identity):
            doubt = (
                "may have read their checkpoint with different activations, since an early release "
                "made one of them. To be sure, make the newer with `dhd extract --like` the older."
            )
        if doubt and cache.path not in self._warned_about:
            self._warned_about.add(cache.path)
            log.warning("%s and %s %s", self.path, cache.path, doubt)
        return cache


def _head_class(folder: RunFolder, head: str | type[Head] | None) -> type[Head]:
    description = folder.describe()
    if (name := description["head"]) in BUILT_IN:
        return find_head(name)
    if head is None:
        raise DhdError(
            f"{folder.path} was trained with the head {name!r}, which is not part of dhd. "
            f"If you trust that code, name it: --head {name}"
        )
    if isinstance(head, str) and head_name(head) == STORED:
        return find_head(stored_class(description["head_source"] or {}, name))
    if edit := first_edit(description["head_source"], head_source(head_class := find_head(head))):
        raise DhdError(
            f"The head's code has changed since it trained {folder.path}: {edit}. Undo that, or "
            f"use the run's own copy of the code, if you trust it: --head {STORED}"
        )
    return head_class
