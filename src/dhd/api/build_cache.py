"""The public `build_cache`."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from dhd.api.keywords import with_keywords
from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.reader import FeatureCache
from dhd.encoders.base import Encoder
from dhd.extract.options import Options
from dhd.extract.pipeline import extract
from dhd.extract.settings import Settings
from dhd.manifest.in_memory import ManifestSource


class TorchDevice(Protocol):
    """A `torch.device`, described so that a call with nothing to extract imports no torch."""

    @property
    def type(self) -> str: ...


@with_keywords(Options)
def build_cache(
    manifest_or_folder: ManifestSource,
    output: str | os.PathLike[str],
    *,
    encoder: str | Encoder | None = None,
    like: str | os.PathLike[str] | None = None,
    text_encoder: str | os.PathLike[str] | None = None,
    prompts: Mapping[str, str | Sequence[str]] | None = None,
    device: str | TorchDevice | None = None,
    **options: Any,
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
        prompts: Templates such as "a photo of {}", by kind: "condition", "object" or "pair".
        **options: The other flags of `dhd extract`, such as `frames=16` or `skip_missing=True`.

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
        aligned=False,  # only an import can be told that
        prompts=prompts,
        device=None if device is None else str(device),
        **options,
    )
    model = None if like is None else Path(like)
    summary = extract(manifest_or_folder, Path(output), settings, model)
    for line in summary.lines():
        log.info("%s", line)
    if summary.unreadable:
        log.warning("%s", summary.complaint())
    return FeatureCache(output)
