"""The encoders, frames, resizing and prompts that a user asks for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import get_args

from dhd.base.errors import DhdError, check_choice, check_count
from dhd.encoders.base import MAX_FRAMES, MAX_GRID, Encoder
from dhd.encoders.identity import TEXT_KINDS
from dhd.encoders.own import check_own
from dhd.media.preprocessing import ResizeMode

DEFAULT_ENCODER = "hf:google/siglip2-base-patch16-224"
DEFAULT_TEXT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
DEFAULT_FRAMES = 8


@dataclass(frozen=True, kw_only=True)
class EncoderChoice:
    """The arguments of `build_cache` that decide the features. None leaves a choice open."""

    encoder: str | Encoder | None = None
    text_encoder: str | None = None
    aligned: bool = False
    frames: int | None = None
    grid: int | None = None
    resize: str | None = None
    prompts: Mapping[str, str | Sequence[str]] | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.encoder, str | None):
            check_own(self.encoder)
        if self.aligned and self.text_encoder is None:
            raise DhdError(
                "--aligned says that the features are in a text tower's space. "
                "Name that model with --text-encoder."
            )
        if self.resize is not None:
            check_choice("resize mode", self.resize, get_args(ResizeMode))
        check_count("frames", self.frames, MAX_FRAMES)
        if self.grid != 0:  # which leaves out the grid of `like`
            check_count("grid", self.grid, MAX_GRID)
        self.templates({}, aligned=False)

    def templates(self, stored: dict[str, list[str]], *, aligned: bool) -> dict[str, list[str]]:
        pair = "a photo of {}" if aligned else "{}"
        chosen = {"condition": ["{}"], "object": ["{}"], "pair": [pair]} | stored
        for kind, given in (self.prompts or {}).items():
            check_choice("kind of prompt", kind, TEXT_KINDS)
            chosen[kind] = [given] if isinstance(given, str) else list(given) or chosen[kind]
            for template in chosen[kind]:
                if "{}" not in template:
                    raise DhdError(f"The prompt {template!r} needs {{}} where the {kind} goes.")
        return chosen
