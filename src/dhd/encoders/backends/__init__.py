"""One module for each library of models. `NAME.py` serves the encoders named `NAME:...`.

A backend imports its library inside `load`, so that names and digests cost no start-up time.
"""

import pkgutil
from importlib import import_module
from pathlib import Path, PureWindowsPath
from typing import Protocol, cast

from dhd.encoders.base import Encoder

NAMES = tuple(module.name for module in pkgutil.iter_modules(__path__))


class Backend(Protocol):
    """What a backend's module defines."""

    WEIGHT_FILES: tuple[str, ...]
    """Patterns for the weights in a model's folder, in the order that the library prefers."""
    HAS_CLIP_ENCODERS: bool
    """Whether a model must be loaded to know how many frames it takes."""

    def local_path(self, name: str) -> Path | None:
        """The folder or file in a name, or None for a model on a hub."""

    def name_at(self, name: str, path: Path) -> str:
        """The name of the same model with its weights at `path`."""

    def load(self, name: str, revision: str | None) -> Encoder:
        """The model, on the CPU in float32. One on the hub is at this commit, if any."""


def backend_of(name: str) -> Backend:
    """Two backends need no prefix: open_clip's names have a colon, and the others are sentences."""
    prefix, colon, _ = name.partition(":")
    if not colon or looks_like_path(name):
        prefix = "sentences"
    elif prefix not in NAMES or prefix == "sentences":
        prefix = "open_clip"
    return cast(Backend, import_module(f"{__name__}.{prefix}"))


def looks_like_path(text: str) -> bool:
    return text.startswith(("/", "./", "../", "~")) or PureWindowsPath(text).is_absolute()


def as_folder(text: str) -> Path | None:
    """The folder that `text` names, or None where it names a repository."""
    folder = Path(text).expanduser()
    return folder if looks_like_path(text) or (text and folder.is_dir()) else None
