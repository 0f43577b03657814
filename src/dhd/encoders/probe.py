"""Running an encoder once on a fixed input, to learn its sizes, its cost and what it computes.

The same weights give other features under another activation, pooling or tokenizer. So an identity
keeps a few projections of this output, its probe, beside the weights' digest.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import torch

from dhd.base.errors import DhdError, explained
from dhd.base.float32 import full_float32
from dhd.encoders.base import Encoder
from dhd.encoders.grid import encode_with_grid

# Stored probes depend on these, and on the formulas below.
_TEXTS = ["A person opens the Door.", "cut"]
_PROJECTIONS = 16


@dataclass(frozen=True)
class Probe:
    """What one frame, one clip or the fixed texts gave."""

    steps: int
    dim: int
    values: list[float]
    flops: int = 0


def probe_pixels(encoder: Encoder, name: str, frames: int, grid: int = 0) -> Probe:
    """`frames` matters only to a clip encoder. A `grid` is tried too."""
    from torch.utils.flop_counter import FlopCounterMode

    assert encoder.preprocessing
    clip = (frames,) if encoder.frames else ()
    shape = (1, *clip, 3, encoder.preprocessing.height, encoder.preprocessing.width)
    places = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    pixels = (torch.sin(places * 0.013) + torch.sin(places**1.5 * 1e-5)).float().view(shape)
    cure = "Correct it, or choose another."
    if encoder.frames not in (None, frames):
        cure = f"It is made for clips of {encoder.frames} frames: use --frames {encoder.frames}."
    failure = f"The encoder {name} failed on input of shape {shape}"
    with _probing(encoder, failure, cure), FlopCounterMode(display=False) as counter:
        output = (encoder.encode_pixels or encoder.model)(pixels)
    wanted = "(batch, time steps, dim) or (batch, dim)" if clip else "(batch, dim)"
    _check(output, f"The encoder {name}", 1, (2, 3) if clip else (2,), wanted)
    if grid:
        _check_grid(encoder, name, grid, pixels, output)
    steps = output.shape[1] if output.ndim == 3 else 1
    return Probe(steps, output.shape[-1], _projections(output), counter.get_total_flops())


def _check_grid(
    encoder: Encoder, name: str, grid: int, pixels: torch.Tensor, features: torch.Tensor
) -> None:
    if encoder.encode_grid is None:
        raise DhdError(f"{name} gives no local features. Give it an `encode_grid`, or no grid.")
    cure = "Leave out --grid, or choose another encoder."
    with _probing(encoder, f"The encoder {name} gives no grid", cure):
        beside = encode_with_grid(encoder, grid, pixels)[..., : features.shape[-1]].flatten()
        error = (beside - features.flatten()).norm() / features.norm()
    if error > 1e-3:
        raise DhdError(f"The encoder {name} gives other features with a grid than without. {cure}")


def probe_text(encoder: Encoder, name: str) -> Probe:
    assert encoder.encode_text
    with _probing(encoder, f"The text encoder {name} failed", "Correct it, or choose another."):
        output = encoder.encode_text(_TEXTS, torch.device("cpu"))
    _check(output, f"The text encoder {name}", len(_TEXTS), (2,), "(texts, dim)")
    return Probe(1, output.shape[1], _projections(output))


@contextmanager
def _probing(encoder: Encoder, failure: str, cure: str) -> Iterator[None]:
    """The model on the CPU in full float32, though the caller has traded precision for speed."""
    model = encoder.model.cpu()
    # The FLOP counter fails if a layer's input is a view of a trainable parameter.
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    try:
        for parameter in trainable:
            parameter.requires_grad_(False)
        with (
            explained(failure, cure),
            torch.no_grad(),
            full_float32(),
            torch.autocast("cpu", enabled=False),
        ):
            yield
    finally:
        for parameter in trainable:
            parameter.requires_grad_(True)


def _check(output: Any, who: str, count: int, axes: tuple[int, ...], wanted: str) -> None:
    if not isinstance(output, torch.Tensor):
        raise DhdError(f"{who} returned a {type(output).__name__}. It must be a {wanted} tensor.")
    if output.ndim not in axes or len(output) != count or not output.numel():
        raise DhdError(
            f"{who} returned the shape {tuple(output.shape)} for a batch of {count}. It must be "
            f"{wanted}: pool any tokens or feature map."
        )
    if not output.isfinite().all():
        raise DhdError(f"{who} returned NaN or infinity. Check its weights.")


def _projections(output: torch.Tensor) -> list[float]:
    places = torch.arange(1, output.numel() + 1, dtype=torch.float64)
    directions = torch.sin(torch.arange(1, _PROJECTIONS + 1)[:, None] * places**2 % 10007)
    return [float(f"{value:.6g}") for value in (directions @ output.flatten().double()).tolist()]
