"""HDF5 files that carry their own checksum and are written atomically.

A file is built in memory, because HDF5 cannot recover from a full disk. Its SHA-256 goes in the
user block, the leading bytes that HDF5 ignores. Its content is a dict by dataset name, in which a
list holds strings and anything else is an array.
"""

import hashlib
import io
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from dhd.base.errors import DhdError
from dhd.base.files import replacing
from dhd.cache.layout import REBUILD

_USER_BLOCK_BYTES = 512
_PREFIX = b"dhd sha256 "


class DamagedFileError(DhdError):
    """A file does not match its checksum."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged: its checksum is wrong. {REBUILD}")


def write(path: Path, datasets: Mapping[str, Any]) -> None:
    _write_if_changed(path, _build(datasets)[0])


def add(folder: Path, datasets: Mapping[str, Any]) -> Path:
    """Write a file named after its content, so that writers never have to agree on names."""
    content, digest = _build(datasets)
    path = folder / f"{digest[:24]}.h5"
    _write_if_changed(path, content)
    return path


def list_files(folder: Path) -> list[Path]:
    # Hidden files are unfinished, or are macOS's companions of copied files.
    return sorted(path for path in folder.glob("*.h5") if not path.name.startswith("."))


def read(path: Path) -> dict[str, Any]:
    """Load and check the whole file."""
    content = path.read_bytes()
    digest = hashlib.sha256(memoryview(content)[_USER_BLOCK_BYTES:]).hexdigest()
    if content[:_USER_BLOCK_BYTES] != _user_block(digest):
        raise DamagedFileError(path)
    with h5py.File(io.BytesIO(content), "r") as file:
        names: list[str] = []
        file.visit(names.append)
        return {n: _decoded(item[()]) for n in names if isinstance(item := file[n], h5py.Dataset)}


def is_intact(path: Path) -> bool:
    with path.open("rb") as file:
        stored = file.read(_USER_BLOCK_BYTES)
        return stored == _user_block(hashlib.file_digest(file, "sha256").hexdigest())


def _encoded(values: list[str]) -> Any:
    # Escapes keep file names that are not UTF-8; HDF5 strings cannot hold NUL.
    encoded = [s.replace("\0", "\ufffd").encode("utf-8", "surrogateescape") for s in values]
    return np.array(encoded, dtype=h5py.string_dtype())


def _decoded(array: Any) -> Any:
    if array.dtype != object:
        return array
    return [raw.decode("utf-8", "surrogateescape") for raw in array.tolist()]


def _user_block(digest: str) -> bytes:
    return (_PREFIX + digest.encode()).ljust(_USER_BLOCK_BYTES, b"\0")


def _build(datasets: Mapping[str, Any]) -> tuple[memoryview, str]:
    buffer = io.BytesIO()
    with h5py.File(buffer, "w", userblock_size=_USER_BLOCK_BYTES) as file:
        for name, values in datasets.items():
            if isinstance(values, list):
                file.create_dataset(name, data=_encoded(values))
            else:
                file[name] = values
    content = buffer.getbuffer()
    digest = hashlib.sha256(content[_USER_BLOCK_BYTES:]).hexdigest()
    content[:_USER_BLOCK_BYTES] = _user_block(digest)
    return content, digest


def _write_if_changed(path: Path, content: memoryview) -> None:
    with suppress(OSError):
        if path.stat().st_size == len(content) and path.read_bytes() == content.tobytes():
            return  # a run with nothing to do writes nothing
    with replacing(path) as partial:
        partial.write_bytes(content)
