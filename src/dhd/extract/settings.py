"""The options of an extraction."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

from dhd.base.errors import DhdError, check_choice, check_count
from dhd.cache.steps import check_fps
from dhd.encoders.choice import EncoderChoice
from dhd.media.decoders import check_decoder
from dhd.media.pool import TIMEOUT_SECONDS

_REMEMBERED = ("decoder", "precision", "frame_folders")

Precision = Literal["auto", "float32", "float16", "bfloat16", "int8"]


@dataclass(frozen=True, kw_only=True)
class Settings(EncoderChoice):
    """The arguments of `build_cache`, which describes them. None leaves a choice open."""

    decoder: str | None = None
    device: str | None = None
    precision: str | None = None
    compile: bool = False
    batch_size: int | None = None
    workers: int | None = None
    timeout: float = TIMEOUT_SECONDS
    skip_missing: bool = False
    frame_folders: bool | None = None
    redo: tuple[str, ...] = ()
    timeline: bool | None = None
    fps: float | None = None
    add: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        check_decoder(self.decoder or "av")
        if self.precision is not None:
            check_choice("precision", self.precision, get_args(Precision))
        check_fps(self.fps)
        check_count("batch_size", self.batch_size, 16384)
        check_count("workers", self.workers, 1024)
        if not self.timeout > 0:
            raise DhdError(f"timeout must be a positive number of seconds, not {self.timeout!r}.")

    def remembered(self) -> dict[str, Any]:
        """The options for a cache to keep, apart from those in its identity."""
        return {
            name: getattr(self, name) for name in _REMEMBERED if getattr(self, name) is not None
        }

    def inheriting(self, options: dict[str, Any]) -> "Settings":
        """These settings, with the open choices made as a cache remembers them."""
        known = {name: options[name] for name in _REMEMBERED if name in options}
        return replace(self, **known | self.remembered())
