"""The file names of a cache folder, and reading and writing its cache.json."""

import os
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.files import PARTIAL_SUFFIX, WriteError, parsing, read_versioned_json, write_json
from dhd.cache.migration import migrate_header
from dhd.encoders.identity import Identity

FORMAT_VERSION = 3
"""With a grid. Without one, a timeline is version 2 and a cache of clips version 1."""

HEADER = "cache.json"
ROWS = "rows.h5"
INDEX = "index.h5"
SHARDS = "shards"
TEXT = "text"
SOURCES = "sources"
REPORTS = "reports"
REPLACED = "replaced"
REMOVED = "removed.h5"
INDEXES = "indexes"

OWN_NAMES = (HEADER, ROWS, INDEX, SHARDS, TEXT, SOURCES, REPORTS, REPLACED, REMOVED, INDEXES)
REBUILD = "Run `dhd extract` or `dhd cache import` again to rebuild it."
_ABANDONED_SECONDS = 600


@dataclass(frozen=True)
class Header:
    """The content of cache.json."""

    identity: Identity
    imported: bool = False
    """The features were made elsewhere, so `dhd extract` cannot add to them."""
    only_images: bool = False
    """The cache holds only images so far, so the first video sets the number of frames."""
    options: dict[str, Any] = field(default_factory=dict)
    """Options that extraction was last given and that later ones inherit, such as precision."""
    fps: float | None = None
    """A timeline's steps a second. None for a cache of clips."""

    @property
    def format_version(self) -> int:
        return 3 if self.identity.grid else 1 if self.fps is None else 2

    @property
    def is_int8(self) -> bool:
        return self.options.get("precision") == "int8"

    def check_rate(self, cache: Path, fps: float | None) -> None:
        """Refuse to put clips, or steps of another rate, among this cache's features."""
        if fps != self.fps:
            held, asked = (
                "clips" if rate is None else f"timelines at --fps {rate:g}"
                for rate in (self.fps, fps)
            )
            raise DhdError(f"{cache} holds {held}, not {asked}. Choose another output.")


def read_header(cache: Path) -> Header:
    path = cache / HEADER
    if not path.is_file():
        cause = f"it has no {HEADER}" if cache.is_dir() else "there is no such folder"
        raise DhdError(
            f"{cache} is not a feature cache: {cause}. "
            "Make one with `dhd extract MANIFEST -o CACHE`."
        )
    stored = read_versioned_json(path, FORMAT_VERSION)
    with parsing(path):
        stored = migrate_header(stored)
        identity = Identity.from_json(stored["identity"])
        version = stored["format_version"]  # which says what must be there
        fps = stored["fps"] if version > 1 else stored.get("fps")
        if version > 2 and not identity.grid:
            raise KeyError("grid")
        return Header(
            identity,
            stored["imported"],
            stored["only_images"],
            dict(stored["options"]),
            None if fps is None and version != 2 else float(stored["fps"]),
        )


def read_identity(path: Path) -> Identity:
    """The identity in a cache or a run, given as its folder or its JSON file."""
    file = next((f for f in (path / HEADER, path / "run.json", path) if f.is_file()), None)
    if file is None or file.suffix != ".json":
        raise DhdError(f"{path} is neither a cache nor a run. Check the path.")
    with parsing(file):
        return Identity.from_json(read_versioned_json(file, FORMAT_VERSION)["identity"])


def existing_header(cache: Path) -> Header | None:
    """The header, or None where a cache may be made. Refuses a folder that holds other things."""
    if cache.exists() and not cache.is_dir():
        raise DhdError(f"{cache} is a file, but a cache is a folder. Choose another output.")
    names = {path.name for path in cache.glob("[!.]*")}
    if HEADER in names:
        return read_header(cache)
    if any(file for folder in names & {SHARDS, TEXT} for file in (cache / folder).glob("*.h5")):
        raise DhdError(
            f"{cache} has embeddings but no {HEADER} to say what made them. "
            "Restore that file, or choose another output."
        )
    if names - {*OWN_NAMES, "lost+found"}:
        raise DhdError(f"{cache} holds other files and is not a cache. Choose an empty folder.")
    return None


def write_header(cache: Path, header: Header) -> None:
    write_json(cache / HEADER, _to_json(header))


def create_header(cache: Path, header: Header) -> Header:
    """Write the header unless another process has. Returns the one on disk."""
    draft = cache / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    try:
        write_json(draft, _to_json(header))
        os.link(draft, cache / HEADER)  # fails if the name is taken, also on NFS
    except WriteError as error:
        error.filename = str(cache / HEADER)
        raise
    except OSError:
        if not (cache / HEADER).exists():  # a file system without hard links
            draft.replace(cache / HEADER)
    finally:
        draft.unlink(missing_ok=True)
    return read_header(cache)


def last_change(cache: Path) -> tuple[int, ...] | None:
    """A value that changes whenever the cache gains or loses rows or features."""
    try:
        return tuple((cache / name).stat().st_mtime_ns for name in (ROWS, SHARDS))
    except OSError:
        return None


def partial_files(cache: Path) -> list[Path]:
    return list(cache.rglob(f".*{PARTIAL_SUFFIX}"))


def remove_abandoned_files(cache: Path) -> None:
    """Delete the temporary files of killed processes. A recent one may still be in use."""
    for path in partial_files(cache):
        with suppress(OSError):
            if time.time() - path.stat().st_mtime > _ABANDONED_SECONDS:
                path.unlink()


def _to_json(header: Header) -> dict[str, object]:
    stored = {"format_version": header.format_version, **vars(header)}
    if header.format_version == 1:
        del stored["fps"]
    return stored | {"identity": header.identity.to_json()}
