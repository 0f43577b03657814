"""Whether a cache is made in int8 or in floating point. Its first extraction decides, for good."""

import platform
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from dhd.base.errors import DhdError
from dhd.base.progress import log
from dhd.cache.layout import Header
from dhd.encoders.encoder_set import EncoderSet
from dhd.extract.settings import Settings

if TYPE_CHECKING:
    from dhd.encoders.int8.runtime import CompiledEncoder
    from dhd.encoders.runner import EncoderRunner

_LEAST_FLOPS = 5e9  # a frame. Below it, as with ResNet-18, int8 would hardly repay its preparation


class Arithmetic:
    """Chooses how an extraction's image encoder runs."""

    def __init__(self, cache: Path, encoders: EncoderSet, settings: Settings, cores: int) -> None:
        self._cache, self._encoders, self._settings, self._cores = cache, encoders, settings, cores

    def suits_int8(self, like: Header | None) -> bool:
        """For a new cache, perhaps `like` another. This prepares the encoder if need be."""
        from dhd.base.device import choose_device

        settings = self._settings
        if settings.precision == "int8":
            self._required_int8("--precision int8 cannot be used", "Leave it out.")
            return True
        if (
            settings.precision not in (None, "auto")
            or settings.compile
            or (like is not None and not like.is_int8)
            or choose_device(settings.device).type != "cpu"
            or self._encoders.probe.flops < _LEAST_FLOPS
        ):
            return False
        if isinstance(self._int8, str):
            log.info("The encoder runs in torch, not in int8, since %s.", self._int8)
        return not isinstance(self._int8, str)

    def check(self, header: Header) -> None:
        cache, asked = self._cache, self._settings.precision
        if asked not in (None, "auto") and (asked == "int8") != header.is_int8:
            raise DhdError(
                f"{cache} was made in {'int8' if header.is_int8 else 'floating point'}, and "
                f"features in {asked} would differ slightly from its own. Leave out --precision, "
                "or choose another output."
            )

    def runner(self, header: Header) -> "EncoderRunner":
        from dhd.base.device import choose_device
        from dhd.encoders.runner import EncoderRunner

        cache, encoders, settings, int8 = self._cache, self._encoders, self._settings, None
        if header.is_int8:
            fault = f"{cache} was made in int8, which cannot be used here"
            int8 = self._required_int8(fault, "Extract into a new cache.")
            if choose_device(settings.device).type != "cpu":
                log.info(
                    "%s is in int8, which runs on the CPU. A new cache would use the GPU.", cache
                )
        return EncoderRunner(
            encoders.image_encoder,
            choose_device("cpu" if int8 else settings.device),
            frames=encoders.frames,
            grid=header.identity.grid,
            flops=encoders.probe.flops,
            precision=settings.precision,
            compile=settings.compile,
            # Up to eight batches run at once, and in int8 each core needs a frame of its own.
            batch_size=settings.batch_size or (2 + self._cores // 4 if int8 else None),
            int8=int8,
        )

    def _required_int8(self, fault: str, cure: str) -> "CompiledEncoder":
        if self._settings.device not in (None, "auto", "cpu"):
            raise DhdError(
                f"{fault}, since int8 runs on the CPU and not on a GPU. Leave out --device."
            )
        if isinstance(self._int8, str):
            raise DhdError(f"{fault}, since {self._int8}. {cure}")
        return self._int8

    @cached_property
    def _int8(self) -> "CompiledEncoder | str":
        """The encoder, or why there is none."""
        if self._encoders.takes_clips:
            return "the encoder takes whole clips"
        if platform.machine().lower() not in ("x86_64", "amd64"):
            return "this is no x86 CPU"
        try:
            from dhd.encoders.int8.prepared import prepared_encoder
        except ImportError as error:
            return f"OpenVINO cannot be imported ({error})"
        return prepared_encoder(self._encoders, self._cores)
