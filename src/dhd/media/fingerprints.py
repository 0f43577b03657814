"""Content hashes of media, so that a copied data set keeps its features.

A clip's key is a hash of its file's fingerprint and its times.
"""

import hashlib
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from dhd.base.errors import DhdError
from dhd.media.frame_folders import is_image, sampled_frame_files

Kind = Literal["image", "video", "frames"]

_WHOLE_FILE_BYTES = 8 << 20
_SAMPLES, _SAMPLE_BYTES = 64, 32 << 10
_REDONE = np.uint64(0x9E3779B97F4A7C15)


class Source(NamedTuple):
    """What a cache remembers of a media file, so that it need not read the file again."""

    kind: Kind
    """By the suffix. It is part of the fingerprint, so the content must not change it."""
    size: int
    changed: int
    """The time of the last change; for a folder, a hash of its frames' names and times."""
    fingerprint: int = 0
    duration: float = float("nan")
    """Seconds, for videos whose segments have been checked."""
    misread: int = -1
    """In a cache of release 0.1, whether that misread the file: 1, 0, or -1 until it is known."""


def look_at(path: str, frames: int) -> Source:
    """The kind, size and time of change, from `stat` alone."""
    status = os.stat(path)  # noqa: PTH116 (a Path for each of a million files takes seconds)
    if stat.S_ISDIR(status.st_mode):
        files = [(file, os.stat(file)) for file in sampled_frame_files(path, frames)]  # noqa: PTH116
        changes = repr([(file, s.st_mtime_ns, s.st_ctime_ns) for file, s in files]).encode()
        return Source("frames", sum(s.st_size for _, s in files), hash64([changes]) >> 1)
    if not stat.S_ISREG(status.st_mode):
        raise DhdError("it is not a regular file")
    # ctime as well, because `cp -p` and `rsync -t` can put an old mtime on new content.
    changed = hash64([b"%d %d" % (status.st_mtime_ns, status.st_ctime_ns)]) >> 1
    return Source("image" if is_image(path) else "video", status.st_size, changed)


def fingerprint(path: str, source: Source, frames: int) -> int:
    kind = source.kind.encode()
    if source.kind == "frames":
        return hash64([kind, *(Path(f).read_bytes() for f in sampled_frame_files(path, frames))])
    with Path(path).open("rb") as file:
        if source.kind == "image" or source.size <= _WHOLE_FILE_BYTES:
            return hash64([kind, hashlib.file_digest(file, "sha256").digest()])
        parts = [kind, b"%d" % source.size]
        for sample in range(_SAMPLES):
            file.seek(sample * (source.size - _SAMPLE_BYTES) // (_SAMPLES - 1))
            parts.append(file.read(_SAMPLE_BYTES))
        return hash64(parts)


def check_unchanged(path: str, source: Source, frames: int) -> Source:
    """Refuse a file whose content is no longer `source`'s. Returns that with today's times."""
    now = look_at(path, frames)
    if now[:3] != source[:3] and fingerprint(path, now, frames) != source.fingerprint:
        raise DhdError("it changed while it was being extracted")
    return source._replace(changed=now.changed)


def hash64(parts: Iterable[bytes | memoryview]) -> int:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return int.from_bytes(digest.digest()[:8], "little")


def microseconds(start: NDArray[np.float64], end: NDArray[np.float64]) -> NDArray[np.int64]:
    """(n, 2) times that are equal however they were written. No start is 0 and no end is -1."""
    times = np.stack([np.nan_to_num(start) * 1e6, np.nan_to_num(end * 1e6, nan=-1)], axis=1)
    return times.round().astype(np.int64)


def clip_keys(
    fingerprints: ArrayLike, start: NDArray[np.float64], end: NDArray[np.float64]
) -> NDArray[np.uint64]:
    fields = np.empty((len(start), 3), "<u8")
    fields[:, 0] = np.array(fingerprints, np.uint64)
    fields[:, 1:] = microseconds(start, end).view(np.uint64)
    raw = fields.tobytes()
    digests = (hashlib.sha256(raw[i : i + 24]).digest()[:8] for i in range(0, len(raw), 24))
    return np.frombuffer(b"".join(digests), "<u8")


def redone_keys(keys: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """The keys of these clips where they were extracted again, as they had been misread.

    A stored key's features never change, since indexes and runs refer to them by it.
    """
    return keys ^ _REDONE
