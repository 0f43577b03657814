"""The options of an extraction. The command's flags and the API's keywords are made from them.

Imports nothing heavy, because `dhd --help` reads it.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

from dhd.base.options import option

if TYPE_CHECKING:
    from dhd.encoders.base import Encoder

Precision = Literal["auto", "float32", "float16", "bfloat16", "int8"]


@dataclass(frozen=True, kw_only=True)
class Options:
    """None leaves a choice to the cache, or else to the default."""

    timeline: bool | None = option(
        "SWITCH",
        "Keep each whole video at a steady rate, to find moments in, or else as one clip. By "
        "default a timeline if a folder or file has a video of over 30 s.",
    )
    fps: float | None = option("RATE", "A timeline's steps a second. By default 1.")
    add: bool = option("FLAG", "Put the rows beside the cache's own, not in their place.", False)
    encoder: "str | Encoder | None" = option(
        "NAME",
        "A transformers model as hf:REPOSITORY or hf:FOLDER; an open_clip MODEL:TAG, "
        "hf-hub:REPOSITORY or local-dir:FOLDER; or timm:MODEL. By default "
        "hf:google/siglip2-base-patch16-224.",
    )
    text_encoder: str | None = option(
        "NAME",
        "A sentence-transformers name or folder, or an image-text model named as an encoder is. By "
        "default the encoder's own text tower, else all-MiniLM-L6-v2.",
    )
    frames: int | None = option("COUNT", "Frames a clip. By default a clip encoder's own, else 8.")
    grid: int | None = option(
        "N", "Also keep N x N local features of each frame, which take N x N times the space."
    )
    resize: Literal["crop", "squash", "pad"] | None = option(
        "CHOICE", "How a frame is fitted to the encoder. By default its own way, mostly crop."
    )
    decoder: Literal["av", "decord"] | None = option("CHOICE", "By default av.")
    device: str | None = option("DEVICE", "cpu, cuda or cuda:N. By default CUDA when present.")
    precision: Precision | None = option(
        "CHOICE",
        "The encoder's arithmetic. auto, the default, is float16 on CUDA. On a CPU it is int8 for "
        "an encoder that keeps its features so, else bfloat16 or float32.",
    )
    compile: bool = option("FLAG", "Run the encoder through torch.compile.", False)
    batch_size: int | None = option("COUNT", "In frames. By default 256 on CUDA, else up to 32.")
    workers: int | None = option("COUNT", "Decoding processes. The default depends on the cores.")
    timeout: float = option(
        "SECONDS", "Give up on a file when its decoder makes no progress for this long.", 60.0
    )
    skip_missing: bool = option("FLAG", "List files that do not exist, and go on.", False)
    frame_folders: bool | None = option(
        "SWITCH", "In a plain folder, each folder of images is one clip."
    )
