"""How strongly each frame and each region of a clip responds to a condition and to an object.

Shapes: T frames, K cells in a frame's grid, D features. A `clip` is (T, 1 + K, D), each frame
before its cells, and its responses are (2, T, 1 + K).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dhd.heads.base import Head
from dhd.heads.dhd.model import DHD

_VALUES_AT_ONCE = 1 << 22


class Responses(NamedTuple):
    """For the condition and then the object, in logits above the clip's mean."""

    frames: Tensor
    """(2, T)"""
    cells: Tensor | None
    """(2, T, K)"""


def responses(
    head: Head,
    words: Any,
    shape: tuple[int, int],
    frames: Tensor,
    cells: Tensor | None,
    pair: tuple[int, int],
    *,
    reads_grid: bool,
) -> Responses:
    """For one clip of (T, D) frames and any (T, K, D) cells. `shape` counts the words."""
    clip = frames[:, None] if cells is None else torch.cat([frames[:, None], cells], 1)

    def log_odds(clips: Tensor) -> Tensor:
        features = clips.flatten(2) if reads_grid else clips[:, :, 0].contiguous()
        return _log_odds(head, words, shape, features, pair)

    if isinstance(head, DHD):
        found = _by_decoders(head, words, clip, pair)
    else:
        found = _by_occlusion(clip, log_odds)
    by_frame, by_cell = found[..., 0], found[..., 1:]
    return Responses(
        by_frame - by_frame.mean(1, keepdim=True),
        None if cells is None else by_cell - by_cell.mean((1, 2), keepdim=True),
    )


def _by_decoders(head: DHD, words: Any, clip: Tensor, pair: tuple[int, int]) -> Tensor:
    """The paper's Fig. 6: each local feature queries the first step's two attentions."""
    frames, cells = clip[:, :1], clip[:, 1:]
    # A transformer's patches lie off its class token, so centre them on it.
    clips = torch.cat([frames, frames + cells - cells.mean(1, keepdim=True)], 1).transpose(0, 1)
    sides = zip(head.logits_by_frame(clips.contiguous(), words), pair, strict=True)
    return torch.stack([logits[..., word] - logits.mean(2) for logits, word in sides]).mT


def _by_occlusion(clip: Tensor, log_odds: Callable[[Tensor], Tensor]) -> Tensor:
    """For any head: how far a word's log-odds fall once the clip's mean takes a part's place."""
    steps, count = clip.shape[0], clip.shape[1] - 1
    mean_frame, mean_cell = clip.mean(0), clip[:, 1:].mean((0, 1))

    def without(step: int, cell: int) -> Tensor:
        changed = clip.clone()
        if cell:
            change = mean_cell - clip[step, cell]
            changed[step, cell] += change
            changed[step, 0] += change / count
        else:
            changed[step] = mean_frame
        return changed

    parts = torch.cartesian_prod(torch.arange(steps), torch.arange(1 + count))
    batches = parts.split(max(1, _VALUES_AT_ONCE // clip.numel()))
    odds = [log_odds(torch.stack([without(*part) for part in b.tolist()])) for b in batches]
    return -torch.cat(odds, 1).view(2, steps, 1 + count)


def _log_odds(
    head: Head, words: Any, shape: tuple[int, int], clips: Tensor, pair: tuple[int, int]
) -> Tensor:
    """(2, B) the pair's score, against the mean with another condition and another object."""
    conditions, objects = (torch.arange(size, device=clips.device) for size in shape)
    condition = torch.cat([conditions, torch.full_like(objects, pair[0])])
    object = torch.cat([torch.full_like(conditions, pair[1]), objects])
    scores = head.pair_scores(clips, words, condition, object)
    sides = scores.nan_to_num(neginf=0).split(list(shape), 1)  # a head may rule a pair out
    return torch.stack([s[:, i] - s.mean(1) for s, i in zip(sides, pair, strict=True)])
