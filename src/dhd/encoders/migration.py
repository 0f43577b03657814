"""Identities that earlier releases stored. `migrate` completes one when it is read.

Release 0.1 stored no probes, and none can be made without loading the encoder. So its identities
stay without them, and the other functions here stand in for what a probe would tell.
They import the backends late, since opening a cache should not load them.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dhd.encoders.backends.open_clip import Name


def migrate(stored: dict[str, Any]) -> dict[str, Any]:
    """An identity's JSON as it would be written today."""
    stored = dict(stored)
    if "probe" not in stored and "text_probe" not in stored:
        stored.update(probe=[], text_probe=[], clip_frames=stored.get("clip_frames", 0))
    if stored["preprocessing"]:
        stored["preprocessing"] = {"crop_rounds_down": False} | stored["preprocessing"]
    name = stored["encoder"]
    if name and not stored["probe"] and (checkpoint := _untagged_checkpoint(name)):
        # 0.1 gave it open_clip's default activation and preprocessing, which an empty tag names.
        for role in ("encoder", "text_encoder"):
            if stored[role] == name:
                stored[role] = f"{checkpoint.model}::{checkpoint.path}"
    return stored


def activations_may_differ(one: str, other: str) -> bool:
    """Whether two names may run the same weights in different ways."""
    ours, theirs = (
        (checkpoint := _untagged_checkpoint(name)) and (checkpoint.model, checkpoint.tag)
        for name in (one, other)
    )
    return ours != theirs


def digest_as_stored(name: str, files: Sequence[Path], stored: str) -> str:
    """The digest of `files`, or `stored` if that is of the file which 0.1 hashed in their stead.

    It did so where a timm model's folder holds open_clip's weights as well.
    """
    from dhd.encoders.weights import USUAL_FILES, digest_of_files, find_weights

    digest = digest_of_files(files)
    if stored and digest != stored and name.startswith("timm:"):
        hashed = find_weights(files[0].parent, (*USUAL_FILES, "*"))
        return stored if digest_of_files(hashed) == stored else digest
    return digest


def _untagged_checkpoint(name: str) -> "Name | None":
    """The parts of a `MODEL:CHECKPOINT` or `MODEL::CHECKPOINT`."""
    from dhd.encoders.backends import backend_of, open_clip

    if backend_of(name).load is not open_clip.load:
        return None
    parts = open_clip.parse(name)
    return parts if parts.path and not parts.tag and parts.model != "local-dir" else None
