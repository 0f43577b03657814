"""Finding an encoder's weights, and their digest.

Files are hashed rather than tensors, whose names and layout change between library releases.
"""

import hashlib
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.base.files import user_cache, write_text
from dhd.encoders.base import Encoder

USUAL_FILES = (
    "open_clip_model.safetensors",
    "open_clip_pytorch_model.safetensors",
    "open_clip_pytorch_model.bin",
    "model.safetensors",
    "pytorch_model.bin",
    "*.safetensors",
    "*.bin",
    "*.pth",
    "*/*.safetensors",
)
_LARGE_BYTES = 64 << 20


def find_weights(path: Path, patterns: Sequence[str]) -> list[Path]:
    """The file itself, or those of a folder that match the first pattern that any matches."""
    if path.is_file():
        return [path]
    for pattern in patterns:
        if files := sorted(path.glob(pattern)):
            return files
    raise DhdError(
        f"{path} holds no weights, and dhd never runs on random ones. "
        "Put the model's .safetensors file there."
    )


def digest_of_files(files: Sequence[Path]) -> str:
    """SHA-256 of one file, or of the digests of several."""
    statuses = [(file, file.stat()) for file in map(Path, files)]
    digests = [_file_digest(file, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in statuses]
    return digests[0] if len(files) == 1 else hashlib.sha256("".join(digests).encode()).hexdigest()


def digest_of(encoder: Encoder) -> str:
    """SHA-256 of an encoder's weight files or, if it names none, of its state dict."""
    if encoder.weight_files:
        return digest_of_files(encoder.weight_files)
    import torch

    digest = hashlib.sha256()
    for value in encoder.model.state_dict().values():
        if isinstance(value, torch.Tensor):
            digest.update(f"{value.dtype}{tuple(value.shape)}".encode())
            digest.update(value.cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@cache
def _file_digest(path: Path, size: int, *times: int) -> str:
    """A large file's is kept for later processes: hashing it takes longer than a search."""
    version = hashlib.sha256(ascii((os.path.realpath(path), size, times)).encode()).hexdigest()
    note = user_cache() / "digests" / version
    with suppress(OSError, ValueError):
        if re.fullmatch("[0-9a-f]{64}", known := note.read_text()):
            return known
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if size >= _LARGE_BYTES:
        with suppress(OSError):
            write_text(note, digest)
    return digest
