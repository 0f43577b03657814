"""The samples, vocabulary and features that training reads from a cache."""

import copy
import dataclasses
import hashlib
import json
import os
from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.errors import DhdError, some
from dhd.base.progress import log, progress
from dhd.cache.overlap import footage_of, leave_out, overlapping
from dhd.cache.reader import FeatureCache
from dhd.datasets.groups import follows_protocol
from dhd.encoders.choice import EncoderChoice
from dhd.heads.base import Head, Task
from dhd.heads.detector import Detector
from dhd.heads.registry import head_name
from dhd.manifest.in_memory import ManifestSource
from dhd.manifest.prompts import Prompter
from dhd.manifest.rows import SPLITS, Rows
from dhd.manifest.samples import select_samples
from dhd.manifest.unread_times import check_times_were_read
from dhd.manifest.vocabulary import Vocabulary, split_pairs
from dhd.runs.batches import load_features
from dhd.train.marked_labels import with_marks
from dhd.train.timeline_labels import train_detector

MOST_PAIRS = 200_000_000
_MOST_PROMPTS_FOR_ALL_PAIRS = 5000
_SAME_EMBEDDING = 1e-4  # a relative distance: far above rounding, and far below two spellings


class TrainingData:
    """The splits of a cache. A sweep builds it once for all of its runs."""

    def __init__(
        self,
        cache: FeatureCache | str | os.PathLike[str],
        manifest: ManifestSource | Rows | None = None,
        device: str | None = None,
        marks: ManifestSource | None = None,
    ) -> None:
        cache = cache.with_grid(False) if isinstance(cache, FeatureCache) else FeatureCache(cache)
        self.manifest = Path(manifest) if isinstance(manifest, str | os.PathLike) else None
        self.cache = cache if manifest is None else cache.relabelled(manifest)
        self.wrong: Rows | None = None
        """Spans that were marked as not showing their pair."""
        if marks is not None:
            manifest, self.wrong = with_marks(self.cache, marks)
            self.manifest, self.cache = None, cache.relabelled(manifest)
        self.rows_in_memory = None if manifest is None or self.manifest else self.cache.rows
        """A manifest that has no file, and that a run must therefore store."""
        self.device = device
        """The name of the device to embed text and to train on."""
        rows = self.cache.rows
        pairs = {split: split_pairs(rows, split) for split in SPLITS}
        if not pairs["train"]:
            raise DhdError(
                f"{rows.source} has no labelled rows whose split is train. Give it condition, "
                "object and split columns (`dhd data label` and `dhd data split` make them), "
                "then pass it as --manifest."
            )
        self.vocabulary = Vocabulary.of_pairs(pairs["train"].union(*rows.pairs.values()))
        conditions, objects = self.vocabulary.shape
        if conditions * objects > MOST_PAIRS:
            raise DhdError(
                f"{rows.source} has {conditions:,} conditions and {objects:,} objects, over the "
                f"limit of {MOST_PAIRS:,} possible pairs. Check that those columns hold labels."
            )
        self.train, self._listed_val, self.test = (
            select_samples(rows, self.cache.present, split, self.vocabulary) for split in SPLITS
        )
        if len(self.train) < 2:
            raise DhdError(
                f"Training needs at least 2 train rows with features; {self.cache.path} has "
                f"{len(self.train)}. Add rows, or finish `dhd extract`."
            )
        self.footage = footage_of(self.cache)
        self.trained_footage = self.footage[self.train.rows]
        if self.wrong is not None:
            wrong = footage_of(cache.relabelled(self.wrong))
            self.trained_footage = np.concatenate([self.trained_footage, wrong])
        leaks = overlapping(self.footage, self.trained_footage) & ~follows_protocol(rows)
        self.val = leave_out(self._listed_val, leaks, "val")
        self.masks = {split: self.vocabulary.mask(pairs[split]) for split in SPLITS}
        self._resident: dict[torch.device, tuple[Tensor, Tensor]] = {}

    @cached_property
    def digest(self) -> str:
        """A hash of the vocabulary, and of the train and val clips and labels."""
        digest = hashlib.sha256(json.dumps(dataclasses.astuple(self.vocabulary)).encode())
        for split, samples in (("train", self.train), ("val", self._listed_val)):
            for array in (self.cache.keys[samples.rows], samples.pairs, self.masks[split]):
                digest.update(array.tobytes())
        if (wrong := self.wrong) is not None:
            digest.update(json.dumps([wrong.condition, wrong.object]).encode())
            digest.update(self.cache.relabelled(wrong).keys.tobytes())
        return digest.hexdigest()

    @cached_property
    def detector(self) -> Detector | None:
        """For a timeline. It is the same for every head."""
        if self.cache.timeline is None:
            return None
        task = self._with_sentences(self.task) if self.task.aligned else self.task
        cache = self.cache.with_grid(False)
        listed = np.logical_or.reduce(list(self.masks.values()))
        return train_detector(cache, self.train, self.wrong, self.vocabulary, task, listed)

    @cached_property
    def task(self) -> Task:
        """What any head is built from. Words that the cache lacks are embedded now."""
        identity, vocabulary = self.cache.identity, self.vocabulary
        return Task(
            samples=len(self.train),
            frames=identity.frames,
            dim=identity.dim,
            aligned=identity.aligned,
            condition_embeddings=self._embed("condition", vocabulary.conditions),
            object_embeddings=self._embed("object", vocabulary.objects),
            seen=torch.from_numpy(self.masks["train"]),
            grid=self.cache.grid_size,
        )

    def as_read_by(self, head: type[Head], options: Any) -> "TrainingData":
        """This data, with the grid in its features if the head asks for that."""
        if not head.needs_grid(options):
            return self
        if not self.cache.grid_size:
            raise DhdError(
                f"The head {head_name(head)} needs local features, and {self.cache.path} has "
                "none. Make a cache with `dhd extract --grid 2`."
            )
        return self._with_grid

    @cached_property
    def _with_grid(self) -> "TrainingData":
        data = copy.copy(self)
        data.cache, data._resident = self.cache.with_grid(), {}
        return data

    def task_for(self, head: type[Head], options: Any) -> Task:
        """`task`, with the prompts that the head asks for."""
        task = dataclasses.replace(self.task, grid=self.cache.identity.grid)
        vocabulary = self.vocabulary
        if not task.aligned:  # then a prompt means nothing to a frame
            return task
        if head.needs_sentences(options):
            task = self._with_sentences(task)
        if not head.needs_pair_prompts:
            return task
        prompted = np.logical_or.reduce(list(self.masks.values()))
        prompted |= prompted.size <= _MOST_PROMPTS_FOR_ALL_PAIRS
        log.info("Embedding prompts for %s pairs.", f"{prompted.sum():,}")
        write = "{} {}".format if task.condition_prompts is None else Prompter(vocabulary).pair
        texts = [write(*pair) for pair in vocabulary.pairs(prompted)]
        return dataclasses.replace(
            task, prompted=torch.from_numpy(prompted), pair_embeddings=self._embed("pair", texts)
        )

    def _with_sentences(self, task: Task) -> Task:
        identity, vocabulary = self.cache.identity, self.vocabulary
        usual = EncoderChoice().templates({}, aligned=True)
        if not identity.text_encoder or identity.prompts != usual:  # a user's own stay as they are
            return task
        prompter = Prompter(vocabulary)
        embed = partial(self.cache.embed_text, "pair", device=self.device)
        try:
            conditions = prompter.embed_words("condition", vocabulary.conditions, embed)
            objects = prompter.embed_words("object", vocabulary.objects, embed)
        except DhdError as error:
            raise DhdError(
                f"This head reads each label within sentences that {self.cache.path} lacks, so it "
                f"needs the text encoder. {error} Or train a weaker model without them: --set "
                "text_score=false for dhd-plus, and --set sentences=false for zero-shot."
            ) from error
        a, b = torch.from_numpy(conditions), torch.from_numpy(objects)
        return dataclasses.replace(task, condition_prompts=a, object_prompts=b)

    def check_before_new_run(self) -> None:
        """These do not hold back a run that is already trained."""
        if self.cache.timeline is not None or not self.cache.imported:  # imports are by row
            check_times_were_read(self.cache.rows)
        self._check_distinct_embeddings()

    def _check_distinct_embeddings(self) -> None:
        """Refuse labels with one embedding, as an encoder gives to words it cannot read."""
        faults, vocabulary = [], self.vocabulary
        for kind, words in (("condition", vocabulary.conditions), ("object", vocabulary.objects)):
            groups = _equal_rows(self._embed(kind, words).numpy())
            faults += [f"the {kind}s {some([words[i] for i in group])}" for group in groups]
        if faults:
            more = f"; and {len(faults) - 4:,} more groups" if faults[4:] else ""
            raise DhdError(
                f"Different labels have the same text embedding in {self.cache.path}: "
                f"{'; '.join(faults[:4])}{more}. If they mean the same, spell them alike. "
                "Otherwise make a new cache with a text encoder that knows their language, such as "
                "--text-encoder sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2."
            )

    def resident(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """The train and the val features on `device`, read on the first call only."""
        if device not in self._resident:
            with progress("Loading features", len(self.train) + len(self.val)) as advance:
                self._resident[device] = (
                    load_features(self.cache, self.train.rows, device, advance),
                    load_features(self.cache, self.val.rows, device, advance),
                )
        return self._resident[device]

    def _embed(self, kind: str, texts: Sequence[str]) -> Tensor:
        return torch.from_numpy(self.cache.embed_text(kind, texts, self.device))


def _equal_rows(vectors: NDArray[np.float32]) -> list[list[int]]:
    """Groups of rows that are equal but for rounding, without comparing all pairs.

    Equal rows are close in any projection, so only such neighbours are compared.
    """
    dim = vectors.shape[1]
    direction = np.random.default_rng(0).normal(size=(dim,))
    places = vectors @ (direction / np.linalg.norm(direction))
    order, reach = np.argsort(places), _SAME_EMBEDDING * np.linalg.norm(vectors, axis=1)
    # A random direction keeps about 1 / sqrt(dim) of a distance.
    ends = np.searchsorted(places[order], (places + 6 * reach / dim**0.5)[order], "right")
    groups, is_grouped = [], np.zeros(len(vectors), bool)
    for start in np.flatnonzero(ends > np.arange(len(order)) + 1):
        row, near = order[start], order[start : ends[start]]
        if not is_grouped[row]:
            group = near[np.linalg.norm(vectors[near] - vectors[row], axis=1) <= reach[row]]
            is_grouped[group] = True
            groups += [sorted(group.tolist())] if len(group) > 1 else []
    return sorted(groups)
