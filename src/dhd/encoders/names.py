"""Encoders by name: what a name tells by itself, and loading the model that it names."""

import os
from functools import partial
from pathlib import Path

from dhd.base.errors import DhdError, explained
from dhd.encoders.backends import backend_of, open_clip, sentences
from dhd.encoders.base import Encoder
from dhd.encoders.hub import disk_first, load_as_stored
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
    if backend_of(name).load is open_clip.load:
        open_clip.check_settings_known(name)
    return name


def local_digest(name: str, stored_digest: str) -> str | None:
    """The digest of weights on disk. None for a hub's, and for a place that is gone."""
    if (path := local_path(name)) is None or not path.exists():
        return None
    return digest_as_stored(name, find_weights(path, backend_of(name).WEIGHT_FILES), stored_digest)


def load_encoder(name: str, revision: str = "", digest: str = "", *, text: bool = False) -> Encoder:
    """The named model in eval mode. With `text`, it must embed text; otherwise pixels.

    A stored `revision` and `digest` choose among the commits of a model on the hub.
    """
    import torch

    role, flag = ("text encoder", "--text-encoder") if text else ("encoder", "--encoder")
    if is_own(name):
        raise DhdError(
            f"These features come from an encoder of your own ({name}), which only your code can "
            "make. In Python, pass it as `encoder` to dhd.Run.load or dhd.build_cache."
        )
    if (path := local_path(name)) and not path.exists():
        raise DhdError(
            f"The {role} {name} is no longer there. If it has moved, give the cache and its runs "
            f"the new place: dhd relink CACHE RUN {flag} PLACE"
        )
    backend = backend_of(name)
    load = open_clip.load if backend.load is sentences.load and not text else backend.load
    cure = "Check the name and the network, give a folder that holds the model, or choose another."
    with (
        explained(f"The weights of the {role} {name} could not be downloaded or loaded", cure),
        # Building a model draws random numbers, which must not shift the caller's seeded ones.
        torch.random.fork_rng(devices=[]),
        torch.inference_mode(False),
    ):
        if path:
            encoder = disk_first(partial(load, name, None), is_local=True)
        else:
            encoder = load_as_stored(partial(load, name), revision, digest)
    if text and encoder.encode_text is None:
        raise DhdError(
            f"{name} has no text tower. Give an image-text model, or a sentence-transformers "
            "name or folder with no prefix."
        )
    encoder.model.eval()
    return encoder
