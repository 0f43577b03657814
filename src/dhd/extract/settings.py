"""An extraction's options once they are checked, and those that a cache remembers."""

from dataclasses import dataclass, replace
from math import inf
from typing import Any, get_args

from dhd.base.errors import DhdError, check_choice, check_count
from dhd.encoders.choice import EncoderChoice
from dhd.extract.options import Options, Precision
from dhd.media.decoders import check_decoder

_REMEMBERED = ("decoder", "precision", "frame_folders")


@dataclass(frozen=True, kw_only=True)
class Settings(Options, EncoderChoice):
    """The options, together with the prompts and whether imported features are aligned."""

    def __post_init__(self) -> None:
        super().__post_init__()
        check_decoder(self.decoder or "av")
        if self.precision is not None:
            check_choice("precision", self.precision, get_args(Precision))
        if not (self.fps is None or (isinstance(self.fps, int | float) and 0 < self.fps < inf)):
            raise DhdError(f"--fps must be a positive number, not {self.fps!r}.")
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
