"""Which pair each column of a score matrix belongs to."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.evaluate.score_matrix import pair_names, small_array, spelling, texts
from dhd.extract.imported.arrays import Array
from dhd.manifest.rows import Rows
from dhd.manifest.vocabulary import Vocabulary

_KINDS = ("condition", "object")


class ScoreColumns:
    """`labels` are the manifest's for each row of scores."""

    def __init__(
        self,
        path: Path,
        arrays: dict[str, Array],
        words: Vocabulary,
        labels: Sequence[tuple[str, str]],
    ) -> None:
        self._path, self._arrays, self._words = path, arrays, words
        shape, pairs = tuple(arrays["scores"].shape[1:]), arrays.get("pairs")
        pairs = None if pairs is None or len(shape) == 2 else small_array(pairs)
        self.prior: Tensor | None = None
        """(C, O) what a saved run adds to its scores in the open world."""
        if pairs is not None and pairs.dtype.kind not in "iu":
            ids = self._named_pairs(pairs)
        else:
            sides = [self._side(side, words.encode(labels)[:, side]) for side in (0, 1)]
            sizes = tuple(map(len, sides))
            grid = np.stack(np.meshgrid(*sides, indexing="ij"), -1)
            if pairs is None and shape not in (sizes, (math.prod(sizes),)):
                raise DhdError(
                    f"{path} has {' x '.join(map(str, shape))} scores a sample, for {sizes[0]:,} "
                    f"conditions x {sizes[1]:,} objects. Save all of those, or name the scores' "
                    "own words or pairs in arrays conditions and objects, or pairs."
                )
            if pairs is not None and (
                pairs.shape[1:] != (2,) or (pairs < 0).any() or (pairs >= sizes).any()
            ):
                raise DhdError(
                    f"pairs in {path} must be (pairs, 2): the indexes of a condition below "
                    f"{sizes[0]} and of an object below {sizes[1]}."
                )
            ids = grid.reshape(-1, 2) if pairs is None else grid[pairs[:, 0], pairs[:, 1]]
            self._read_prior(grid)
        if len(ids) != math.prod(shape):
            raise DhdError(
                f"{path} names {len(ids):,} pairs, but has {shape[0]:,} scores a sample. Save one "
                "for each pair."
            )
        known = np.flatnonzero((ids >= 0).all(1))
        numbers = ids[known, 0] * words.shape[1] + ids[known, 1]
        if len(np.unique(numbers)) < len(numbers):
            raise DhdError(f"{path} names a word or a pair twice. Keep one column for each pair.")
        self._columns = torch.full((math.prod(words.shape),), -1)
        self._columns[numbers] = torch.from_numpy(known)

    def of(self, pairs: Tensor) -> Tensor:
        """The column of each `condition * objects + object`, or -1."""
        return self._columns[pairs]

    def _named_pairs(self, pairs: NDArray[Any]) -> NDArray[np.int64]:
        names = texts(pairs)
        if pairs.shape[1:] == (2,):
            return np.stack([self._ids(side, names[side::2]) for side in (0, 1)], 1)
        known = pair_names(self._words)
        return self._words.encode([known.get(spelling(name), ("", "")) for name in names])

    def _ids(self, side: int, names: list[str]) -> NDArray[np.int64]:
        exact = (self._words.condition_ids, self._words.object_ids)[side]
        loose = {spelling(word): i for word, i in exact.items()}
        ids = {name: exact.get(name, loose.get(spelling(name), -1)) for name in names}
        if unknown := [name for name, i in ids.items() if i < 0]:
            log.warning(
                "%s has %ss that the manifest lacks, whose scores are ignored: %s.",
                *(self._path, _KINDS[side], some(unknown)),
            )
        return np.array([ids[name] for name in names])

    def _side(self, side: int, labels: NDArray[np.int64]) -> NDArray[np.int64]:
        """The vocabulary's index of each of the file's words: as named, or else sorted."""
        kind, count = _KINDS[side], self._words.shape[side]
        names = self._arrays.get(f"{kind}s")
        ids = np.arange(count) if names is None else self._ids(side, texts(names))
        own = small_array(self._arrays[kind]).ravel() if kind in self._arrays else None
        if own is None or own.dtype.kind not in "iuf":
            if names is None and not side:
                log.info("%s names no words, so they are taken in alphabetical order.", self._path)
            return ids
        own, labels = np.nan_to_num(own[labels >= 0], nan=-1).astype(np.int64), labels[labels >= 0]
        if not ((own >= 0) & (own < len(ids))).all():
            raise DhdError(
                f"{kind} in {self._path} holds indexes outside its {len(ids)} {kind}s. Name all of "
                f"them, in the scores' order, in an array {kind}s."
            )
        if (ids[own] != labels).any():
            raise DhdError(
                f"The labels in the array {kind} of {self._path} are not the manifest's. Check "
                f"--split, keep the manifest's order of rows, and name the words in {kind}s."
            )
        return ids

    def _read_prior(self, grid: NDArray[np.int64]) -> None:
        if "prior" not in self._arrays:
            return
        prior, known = small_array(self._arrays["prior"]), (grid >= 0).all(2)
        if prior.shape != known.shape or prior.dtype.kind != "f" or not np.isfinite(prior).all():
            raise DhdError(f"prior in {self._path} must be {known.shape} finite numbers.")
        self.prior = torch.zeros(self._words.shape)
        self.prior[tuple(grid[known].T)] = torch.from_numpy(prior[known].astype(np.float32))


def own_manifest(path: Path, arrays: dict[str, Array], split: str) -> Rows:
    """The rows of a file that holds its own labels and seen pairs. It gains names for its words."""
    if not {"condition", "object", "seen"} <= arrays.keys():
        raise DhdError(
            f"{path} does not hold the arrays condition, object and seen, so give its samples' "
            "labels with --manifest."
        )
    seen, count = small_array(arrays["seen"]) != 0, arrays["scores"].shape[0]
    listed = small_array(arrays.get("candidates", np.zeros_like(seen))) != 0
    if seen.ndim != 2 or listed.shape != seen.shape or not seen.any():
        raise DhdError(f"seen and candidates in {path} must be (conditions, objects) masks.")
    names, labels = [], []
    for kind, size in zip(_KINDS, seen.shape, strict=True):
        names.append(texts(arrays.setdefault(f"{kind}s", np.arange(size))))
        own = small_array(arrays[kind])
        is_valid = own.shape == (count,) and own.dtype.kind in "iu" and len(names[-1]) == size
        if not (is_valid and count and 0 <= own.min() <= own.max() < size):
            raise DhdError(
                f"{kind} in {path} must hold an index below {size} for each of its {count:,} "
                f"samples, and {kind}s as many names as seen has places."
            )
        labels.append([names[-1][i] for i in own.tolist()])
    for name in ("rows", "id", "path", "start", "end"):  # which are a manifest's
        arrays.pop(name, None)
    words = Vocabulary(tuple(names[0]), tuple(names[1]))
    if "pairs" in arrays and "candidates" not in arrays and "closed_bias" in arrays:
        listed[tuple(small_array(arrays["pairs"]).T)] = True  # as a run saves its closed world
    # Every word takes part in the open world, also one without a seen or a listed pair.
    idle = [(c, names[1][0]) for c in names[0]] + [(names[0][0], o) for o in names[1]]
    pairs = {"train": words.pairs(seen), "val" if split == "test" else "test": idle}
    pairs.setdefault(split, words.pairs(listed))
    times, blank = np.full(count, np.nan), [""] * count
    clips = (str(path), np.arange(count), blank, times, times)
    return Rows(*clips, labels[0], labels[1], split=[split] * count, id=blank, pairs=pairs)
