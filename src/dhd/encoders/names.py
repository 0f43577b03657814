"""Encoders' names, and what can be told from them without loading anything."""

import os
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.encoders.backends import backend_of
from dhd.encoders.base import Encoder
from dhd.encoders.migration import digest_as_stored
from dhd.encoders.weights import find_weights

_OWN = "python:"


def own_name(encoder: Encoder) -> str:
    """A label for a user's own encoder. Nothing is ever imported by it."""
    return _OWN + type(encoder.model).__name__


def is_own(name: str) -> bool:
    return name.startswith(_OWN)


def local_path(name: str) -> Path | None:
    return None if is_own(name) or not name else backend_of(name).local_path(name)


def canonical(name: str, stored_name: str = "", stored_digest: str = "") -> str:
    """A name that means the same from any working directory.

    A new place of the stored encoder's weights takes from the stored name what `name` leaves out.
    """
    name = name.strip()
    if not name:
        raise DhdError("An encoder's name is empty.")
    if Path(name).is_file():  # a bare checkpoint, which could pass for a repository
        name = str(Path(name).absolute())
    if (path := local_path(name)) is None:
        return name
    if not path.exists():
        raise DhdError(
            f"The encoder {name} is not there: {path} does not exist. "
            "Correct the name, or put the model (or a link to it) in that place."
        )
    path = Path(os.path.normpath(path.absolute()))
    name = backend_of(name).name_at(name, path)
    prefix = name.removesuffix(str(path))
    if stored_name and not is_own(stored_name) and stored_name.startswith(prefix):
        moved = backend_of(stored_name).name_at(stored_name, path)
        if local_digest(moved, stored_digest) == stored_digest:
            return moved
    return name


def local_digest(name: str, stored_digest: str) -> str | None:
    """The digest of weights on disk. None for a hub's, and for a place that is gone."""
    if (path := local_path(name)) is None or not path.exists():
        return None
    return digest_as_stored(name, find_weights(path, backend_of(name).WEIGHT_FILES), stored_digest)
