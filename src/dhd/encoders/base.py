"""The interface that every encoder has, a backend's or a user's own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dhd.media.preprocessing import Preprocessing

MAX_FRAMES = 4096
MAX_GRID = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoder:
    """A frozen model that embeds frames or whole clips, text, or both in one space.

    Pass one as `encoder` to `dhd.build_cache` and `dhd.Run.load`. dhd puts the model in eval
    mode, moves it between devices, and may call it from several threads at once.

    Attributes:
        model: The `torch.nn.Module` that holds all the weights.
        preprocessing: How frames are resized and normalised. None for a text encoder.
        encode_pixels: Turns normalised (batch, 3, height, width) frames into (batch, dim).
            By default the model itself is called.
        frames: For an encoder that sees a whole clip, its usual number of frames. It then turns
            (batch, frames, 3, height, width) into (batch, time steps, dim) or (batch, dim).
        encode_text: Turns a list of texts and the model's device into (texts, dim).
        tokenize: Turns a list of texts into the (texts, places) token ids that `encode_text`
            reads. With it, dhd sees that a text would be cut short, and embeds it in parts.
        encode_grid: For `--grid`. It takes the pixels and the grid's size N, and returns what
            `encode_pixels` does and a feature map of (batch, dim, height, width), or for clips
            (batch, time steps, dim, height, width), with the same dim. dhd pools that to N x N.
        weight_files: The files whose digest identifies the weights. By default the digest is
            that of the model's state dict.
    """

    model: Any
    preprocessing: Preprocessing | None = None
    encode_pixels: Callable[[Any], Any] | None = None
    frames: int | None = None
    encode_text: Callable[[list[str], Any], Any] | None = None
    tokenize: Callable[[list[str]], Any] | None = None
    encode_grid: Callable[[Any, int], tuple[Any, Any]] | None = None
    weight_files: Sequence[Path] = ()
