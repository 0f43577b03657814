"""The public `build_cache`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Protocol

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.encoders.base import Encoder
from dhd.extract.pipeline import extract
from dhd.extract.settings import Precision, Settings
from dhd.manifest.in_memory import ManifestSource
from dhd.media.decoders import DecoderName
from dhd.media.preprocessing import ResizeMode


class TorchDevice(Protocol):
    """A `torch.device`, described so that a call with nothing to extract imports no torch."""

    @property
    def type(self) -> str: ...


def build_cache(
    manifest_or_folder: ManifestSource,
    output: str | os.PathLike[str],
    *,
    encoder: str | Encoder | None = None,
    like: str | os.PathLike[str] | None = None,
    text_encoder: str | os.PathLike[str] | None = None,
    frames: int | None = None,
    grid: int | None = None,
    resize: ResizeMode | None = None,
    prompts: Mapping[str, str | Sequence[str]] | None = None,
    decoder: DecoderName | None = None,
    device: str | TorchDevice | None = None,
    precision: Precision | None = None,
    compile: bool = False,
    batch_size: int | None = None,
    workers: int | None = None,
    timeout: float = 60,
    skip_missing: bool = False,
    frame_folders: bool | None = None,
    redo: str | Sequence[str] = (),
    timeline: bool | None = None,
    fps: float | None = None,
    add: bool = False,
) -> FeatureCache:
    """Embed whatever `output` still lacks of the manifest's clips and labels.

    Media that cannot be read are logged as a warning, and are False in the result's `present`.
    A cache that exists remembers its encoders, frames, grid, resizing, prompts, decoder,
    precision, `frame_folders`, `timeline` and `fps`, so they need not be repeated.

    Args:
        manifest_or_folder: A table of clips and labels, as a file, a pandas DataFrame or a list
            with a dict for each row; or a folder or one file of unlabelled media.
        output: The cache's folder, new or to be continued.
        encoder: A transformers model as `hf:REPO` or `hf:FOLDER`; an open_clip `MODEL:TAG`,
            `hf-hub:REPO` or `local-dir:FOLDER`; `timm:NAME`; or a `dhd.Encoder` of your own.
            By default "hf:google/siglip2-base-patch16-224".
        like: A cache or run whose encoders, frames, grid, resizing and prompts to take.
        text_encoder: A sentence-transformers name or folder, or an image-text model. By default
            the encoder's own text tower, and all-MiniLM-L6-v2 where it has none.
        frames: How many frames to take from each clip. By default a clip encoder's own, else 8.
        grid: Also keep each frame's patch tokens or feature map, pooled to `grid` x `grid` cells.
            Each cell takes as much space as the frame's own features.
        resize: By default the encoder's own way, which for most is "crop".
        prompts: Templates such as "a photo of {}", by kind: "condition", "object" or "pair".
        decoder: "av", the default, or "decord".
        device: "cpu", "cuda" or "cuda:N". By default CUDA when present.
        precision: Of the encoder's arithmetic. "auto", the default, is float16 on CUDA. On a
            CPU it is "int8" for an encoder that keeps its features so, else bfloat16 or float32.
        compile: Run the encoder through `torch.compile`.
        batch_size: Frames in one call of the encoder.
        workers: Decoding processes.
        timeout: Seconds without progress after which a decoder counts as hung.
        skip_missing: Treat a file that does not exist as unreadable, rather than stop.
        frame_folders: In a plain folder, take each folder of images as one clip.
        redo: Paths or patterns such as "*.webp", whose clips are extracted again because an
            earlier release misread them. Each clip is redone once.
        timeline: Keep each whole video as features at a steady rate, to search for moments in it
            and to cut any segments out of it later. By default, if a folder or file has a video of
            over 30 s.
        fps: A timeline's steps a second. By default 1.
        add: Put the rows beside those that the cache has, rather than in their place.

    Returns:
        The cache, opened.

    Example:
        ```python
        cache = dhd.build_cache("manifest.csv", "cache", encoder="hf:facebook/dinov2-small")
        ```
    """
    if isinstance(text_encoder, Encoder):
        raise DhdError(
            "text_encoder is a name or a folder. To embed text yourself, give your `encoder` an "
            "`encode_text`."
        )
    settings = Settings(
        encoder=encoder,
        text_encoder=None if text_encoder is None else os.fspath(text_encoder),
        frames=frames,
        grid=grid,
        resize=resize,
        prompts=prompts,
        decoder=decoder,
        device=None if device is None else str(device),
        precision=precision,
        compile=compile,
        batch_size=batch_size,
        workers=workers,
        timeout=timeout,
        skip_missing=skip_missing,
        frame_folders=frame_folders,
        redo=(redo,) if isinstance(redo, str) else tuple(map(str, redo)),
        timeline=timeline,
        fps=fps,
        add=add,
    )
    model = None if like is None else Path(like)
    summary = extract(manifest_or_folder, Path(output), settings, model)
    for line in summary.lines():
        log.info("%s", line)
    if summary.unreadable:
        log.warning("%s", summary.complaint())
    return FeatureCache(output)
