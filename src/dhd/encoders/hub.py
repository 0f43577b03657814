"""Models of the Hugging Face hub: read from disk whenever they are there, and known by commit.

Left to themselves, the libraries ask the hub for its newest commit at every load, some of them
with no time limit.
"""

import threading
from collections.abc import Callable, Sequence
from itertools import product
from pathlib import Path
from traceback import format_exception
from typing import Any, TypeVar

from dhd.base.errors import DhdError, explained
from dhd.encoders.base import Encoder
from dhd.encoders.weights import digest_of, digest_of_files

T = TypeVar("T")

_LOADING = threading.RLock()  # offline mode is the whole process's


def disk_first(load: Callable[[], T], *, is_local: bool = False) -> T:
    """Call `load` offline and, if that fails, online. A local model may name a hub's tokenizer."""
    from huggingface_hub import constants, get_session

    with _LOADING:
        was_offline, constants.HF_HUB_OFFLINE = constants.HF_HUB_OFFLINE, True
        try:
            return load()
        except Exception as error:
            may_lack_files = not is_local or "LocalEntryNotFound" in str(format_exception(error))
            if was_offline or isinstance(error, DhdError) or not may_lack_files:
                raise
        finally:
            constants.HF_HUB_OFFLINE = was_offline
        cure = "Connect to the network, or give a folder that holds the model."
        with explained(
            f"A model must be downloaded, but {constants.ENDPOINT} does not answer", cure
        ):
            get_session().head(
                constants.ENDPOINT, timeout=constants.HF_HUB_ETAG_TIMEOUT, follow_redirects=False
            )
        return load()


def load_as_stored(load: Callable[[str | None], Encoder], revision: str, digest: str) -> Encoder:
    """Call `load` with the stored commit or, failing that, with one that has the stored weights."""

    def at(commit: str | None) -> Encoder:
        return disk_first(lambda: load(commit))

    try:
        encoder = at(revision or None)
    except Exception:  # the hub's history was rewritten, or this machine holds another commit
        if not revision or digest_of(encoder := at(None)) != digest:
            raise
    if digest and digest_of(encoder) != digest and (earlier := _commit_with(encoder, digest)):
        return at(earlier)
    return encoder


def revision_of(encoder: Encoder) -> str:
    """The commit of the weights, or "" if they are not in the hub's cache."""
    snapshot = _snapshot(encoder)
    return snapshot.name if snapshot else ""


def downloaded_file(repositories: Sequence[str], files: Sequence[str], **where: str | None) -> Path:
    """The first of `files` in the hub's cache, where loading a model has just put it."""
    from huggingface_hub import try_to_load_from_cache

    for repository, file in product(repositories, files):
        if isinstance(found := try_to_load_from_cache(repository, file, **where), str):
            return Path(found)
    raise FileNotFoundError(f"{files[0]} of {repositories[0]} is not in the hub's cache")


def check_tokenizer(tokenizer: Any) -> None:
    """Where a tokenizer's files are missing, transformers makes one that knows no word."""
    if (special := getattr(tokenizer, "all_special_tokens", ())) and len(tokenizer) <= len(special):
        raise FileNotFoundError("the tokenizer's files are missing")


def _snapshot(encoder: Encoder) -> Path | None:
    folders = (folder for file in encoder.weight_files for folder in Path(file).parents)
    return next((folder for folder in folders if folder.match("models--*/snapshots/*")), None)


def _commit_with(encoder: Encoder, digest: str) -> str | None:
    """Another commit of the encoder's repository that is on disk, and has these weights."""
    if own := _snapshot(encoder):
        for other in own.parent.iterdir():
            files = [other / file.relative_to(own) for file in encoder.weight_files]
            if all(map(Path.is_file, files)) and digest_of_files(files) == digest:
                return other.name
    return None
