"""Each clip's top words with their score factors, which bound the score of any pair.

A head's `clip_vectors` give only part of its score, such as DHD's first step. Its factors give all
of it, and few words of a clip have factors that matter.
"""

import math
from functools import reduce

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from dhd.heads.base import Factors
from dhd.search.index.store import Columns, StoredIndex
from dhd.search.words.encoded import KINDS

TOP_WORDS = 32


def log_mean(scores: Tensor) -> Tensor:
    return scores.logsumexp(-1, keepdim=True) - math.log(scores.shape[-1])


def top_word_columns(factors: Factors) -> Columns:
    """(B, K) top words and (B, K + 2, R) factors: theirs, the rest's maximum, the mean."""
    columns = {}
    for kind, own, other in zip(KINDS, factors, factors[::-1], strict=True):
        upper_bounds = Factors(own, other.amax(2, keepdim=True)).grid()[:, :, 0]
        words = upper_bounds.topk(min(TOP_WORDS, own.shape[2]), dim=1, sorted=False).indices
        index = words[:, None].expand(-1, own.shape[1], -1)
        rest = own.scatter(2, index, -torch.inf).amax(2, keepdim=True)
        values = torch.cat([own.gather(2, index), rest, log_mean(own)], 2).mT
        columns[f"{kind}_words"] = words.cpu().numpy().astype(np.min_scalar_type(own.shape[2]))
        columns[f"{kind}_factors"] = values.clamp(-6e4, 6e4).half().cpu().numpy()
    return columns


def estimate_scores(
    index: StoredIndex, condition: int | None, object: int | None
) -> tuple[NDArray[np.int64], Tensor]:
    """The clips that list either word, with their scores; too high where one word is unlisted."""
    names = [f"{kind}_{part}" for kind in KINDS for part in ("words", "factors")]
    parts = [
        _estimate(dict(zip(names, arrays, strict=True)), (condition, object))
        for arrays in zip(*map(index.column, names), strict=True)
    ]
    ids = [ids + start for (ids, _), start in zip(parts, index.starts, strict=False)]
    return np.concatenate(ids), torch.cat([scores for _, scores in parts])


def _estimate(segment: Columns, query: tuple[int | None, ...]) -> tuple[NDArray[np.int64], Tensor]:
    listed = np.zeros(len(segment["object_words"]), bool)
    slots = []
    for kind, word in zip(KINDS, query, strict=True):
        words = segment[f"{kind}_words"]
        length = words.shape[1]
        slots.append(np.full(len(words), length + (word is None), np.int16))
        if word is not None:
            clips, slot = np.divmod(np.flatnonzero(words.ravel() == word), length)
            slots[-1][clips], listed[clips] = slot, True
    ids = np.flatnonzero(listed)
    sides = []
    for kind, slot in zip(KINDS, slots, strict=True):
        factors = segment[f"{kind}_factors"]
        chosen = factors.reshape(-1, factors.shape[2]).take(ids * factors.shape[1] + slot[ids], 0)
        sides.append(torch.from_numpy(chosen).float().T)
    return ids, reduce(torch.logaddexp, (sides[0] + sides[1]).contiguous())
