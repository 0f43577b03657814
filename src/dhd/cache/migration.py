"""What release 0.1 stored differently in a cache. For its identity, see `encoders.migration`."""

from typing import Any

from dhd.media.fingerprints import hash_frames
from dhd.media.frame_folders import frame_names, middles, natural_key


def migrate_header(stored: dict[str, Any]) -> dict[str, Any]:
    return stored if "probe" in stored["identity"] else {"options": {}} | stored


def migrate_report(stored: dict[str, Any]) -> dict[str, Any]:
    return {"count": len(stored)} | stored


def former_fingerprint(folder: str, frames: int) -> int:
    """0.1 sampled a frame folder from all its images in natural order, and its keys follow that."""
    names = sorted(frame_names(folder), key=natural_key)
    return hash_frames([f"{folder}/{names[i]}" for i in middles(len(names), frames)])
