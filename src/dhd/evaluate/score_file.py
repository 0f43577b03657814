"""Evaluating another model's scores by a manifest's labels, with the code that evaluates a run."""

import math
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.cache.overlap import leave_out, overlaps_train
from dhd.datasets.groups import follows_protocol
from dhd.evaluate.score_columns import ScoreColumns, own_manifest
from dhd.evaluate.score_matrix import open_scores, small_array, texts
from dhd.evaluate.score_rows import manifest_rows
from dhd.evaluate.score_warnings import score_warnings
from dhd.evaluate.scored_split import ScoredSplit, Unavailable
from dhd.extract.imported.arrays import Array
from dhd.heads.base import GRID_ELEMENTS
from dhd.manifest.read_write import read_manifest
from dhd.manifest.rows import SPLITS, Rows
from dhd.manifest.samples import Samples, select_samples
from dhd.manifest.vocabulary import Vocabulary, split_pairs
from dhd.metrics.bias_sweep import best_bias
from dhd.metrics.world import World


@contextmanager
def open_score_file(path: Path, manifest: Path | None, split: str) -> Iterator["ScoreFile"]:
    """A file with the rows of one split is taken to hold `split`, unless it names its own."""
    rows = None if manifest is None else read_manifest(manifest)
    if rows is not None and not split_pairs(rows, "train"):
        raise DhdError(
            f"{manifest} has no labelled train rows, so it does not say which pairs are seen. "
            "Give the whole manifest, with its split column."
        )
    with open_scores(path, _vocabulary(rows) if rows else None) as arrays:
        if len(shape := tuple(arrays["scores"].shape)) not in (2, 3):
            raise DhdError(
                f"The scores in {path} have the shape {shape}. Save them as "
                "(samples, conditions, objects) or (samples, pairs)."
            )
        if len(own := set(texts(arrays["split"])) if "split" in arrays else set()) == 1:
            split = own.pop() if own <= set(SPLITS) else split
        yield ScoreFile(path, arrays, rows or own_manifest(path, arrays, split), split)


def _vocabulary(rows: Rows) -> Vocabulary:
    return Vocabulary.of_pairs(pair for split in SPLITS for pair in split_pairs(rows, split))


class ScoreFile:
    """A score matrix whose rows and columns have been matched to a manifest."""

    def __init__(self, path: Path, arrays: dict[str, Array], rows: Rows, split: str) -> None:
        self.path, self.rows, self.vocabulary = path, rows, _vocabulary(rows)
        self._arrays, self._scores = arrays, arrays["scores"]
        numbers = manifest_rows(path, arrays, rows, split)
        self._place = np.full(len(rows), -1)
        self._place[numbers] = np.arange(len(numbers))
        labels = [(rows.condition[row], rows.object[row]) for row in numbers.tolist()]
        self._columns = ScoreColumns(path, arrays, self.vocabulary, labels)
        self._seen = self._mask("train")
        self._is_left_out = overlaps_train(rows) & ~follows_protocol(rows)
        self._has_warned = False

    def score(self, split: str, world: str, top_k: int = 1) -> ScoredSplit:
        """At the bias that the file stores, or that its val rows choose, or else at 0."""
        bias = self._bias(world)
        scored = self._score(split, world, top_k, bias or 0.0)
        if not self._has_warned:
            self._has_warned = True
            for warning in score_warnings(scored):
                log.warning("%s %s", self.path, warning)
            if bias is None:
                log.info("%s has no val scores, so its pair accuracy is at bias 0.", self.path)
        return scored

    def _bias(self, world: str) -> float | None:
        if (name := f"{world}_bias") in self._arrays:
            stored = small_array(self._arrays[name])
            if stored.size != 1 or stored.dtype.kind not in "iuf" or not np.isfinite(stored).all():
                raise DhdError(f"{name} in {self.path} must be one finite number.")
            return float(stored.item())
        if self.has("val") and self._covers("val", world):
            return best_bias(self._score("val", world, 1, 0.0).outcomes)
        return None

    def has(self, split: str) -> bool:
        return bool((self._place[np.equal(self.rows.split, split)] >= 0).any())

    def _mask(self, split: str) -> Tensor:
        return torch.from_numpy(self.vocabulary.mask(split_pairs(self.rows, split)))

    def _world(self, split: str, world: str, top_k: int = 1) -> World:
        if world == "closed":
            return World(self._seen, self._mask(split), top_k)
        prior = self._columns.prior
        return World(self._seen, None, top_k, prior=None if prior is None else prior * ~self._seen)

    def _covers(self, split: str, world: str) -> bool:
        return bool((self._columns.of(self._world(split, world).candidates.pairs) >= 0).all())

    def _score(self, split: str, name: str, top_k: int, bias: float) -> ScoredSplit:
        if not self.has(split):
            raise Unavailable(f"{self.path} has no scores of {split} rows. Choose another --split.")
        world = self._world(split, name, top_k)
        pairs = world.candidates.pairs
        if len(lacking := pairs[self._columns.of(pairs) < 0]):
            words, objects = self.vocabulary, world.shape[1]
            first = (divmod(pair, objects) for pair in lacking[:3].tolist())
            named = [f"{words.conditions[c]} {words.objects[o]}" for c, o in first]
            raise Unavailable(
                f"{self.path} lacks the scores of {len(lacking):,} of the {name} world's "
                f"{len(pairs):,} pairs, such as {some(named)}. Save scores for all of them."
            )
        samples = select_samples(self.rows, self._place >= 0, split, self.vocabulary, self.path)
        if split != "train" and not len(samples := leave_out(samples, self._is_left_out, split)):
            raise Unavailable(f"{self.rows.source} has no {split} clip that is apart from train's.")
        batches = partial(self._batches, samples, world)
        return ScoredSplit(self.rows, split, samples, self.vocabulary, world, bias, batches)

    def _batches(self, samples: Samples, world: World) -> Iterator[Tensor]:
        columns, places = self._columns.of(world.candidates.pairs), self._place[samples.rows]
        size = max(1, GRID_ELEMENTS // math.prod(self._scores.shape[1:]))
        # Neighbours in the file are read together, and a batch keeps the manifest's order.
        for part in np.split(places, np.flatnonzero(np.diff(places // size)) + 1):
            block = self._read(int(part.min()), int(part.max()) + 1)[part - part.min()]
            scores = block.flatten(1)[:, columns]
            if len(faulty := (~(scores.amax(1) < torch.inf)).nonzero()):
                raise DhdError(
                    f"{self.path}: sample {part[int(faulty[0])]} (counted from 0) has a score that "
                    "is NaN or +inf. Check the model that made it."
                )
            yield scores

    def _read(self, first: int, last: int) -> Tensor:
        try:
            block = self._scores[first:last]
            block = block.detach() if isinstance(block, Tensor) else np.array(block)
            is_double = block.dtype.itemsize == 8
            if isinstance(block, np.ndarray):
                return torch.from_numpy(block.astype(np.float64 if is_double else np.float32))
            return block.double() if is_double else block.float()
        except (ValueError, TypeError, EOFError, OSError, zipfile.BadZipFile, zlib.error) as error:
            raise DhdError(
                f"The scores in {self.path} are damaged or not numbers ({error}). Save them again."
            ) from error
