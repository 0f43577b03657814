"""Atomic file writes, and reading versioned JSON."""

import errno
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError

PARTIAL_SUFFIX = ".partial"

_NO_SPACE = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


class WriteError(OSError):
    """An `OSError` whose message names the file that could not be written."""

    @property
    def is_out_of_space(self) -> bool:
        return self.errno in _NO_SPACE

    def __str__(self) -> str:
        if not self.is_out_of_space:
            return f"{self.filename} cannot be written ({self.strerror}). Choose another place."
        return (
            f"{self.filename} cannot be written: the disk is full, or a quota or size limit is "
            f"reached ({self.strerror}). Free some space and run the same command again."
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, which becomes `path` if the block succeeds."""
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:12]}{PARTIAL_SUFFIX}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    except DhdError:
        raise
    except Exception as error:
        if (cause := _system_error(error, partial)) is None:
            raise
        raise WriteError(cause.errno, cause.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _system_error(error: Exception, partial: Path) -> OSError | None:
    """Why the system refused to write `partial`, or None if `error` has another cause."""
    if isinstance(error, OSError) and (error.errno in _NO_SPACE or error.filename == str(partial)):
        return error
    for code in _NO_SPACE:  # h5py and safetensors quote the system's words
        if os.strerror(code) in str(error):
            return OSError(code, os.strerror(code))
    try:  # NumPy gives no cause, so ask the system again
        with partial.open("ab") as file:
            file.write(bytes(1 << 20))
            os.fsync(file.fileno())
    except OSError as refusal:
        return refusal
    return None


def user_cache() -> Path:
    """The folder for what dhd makes once on a machine. It may be deleted at any time."""
    return Path(os.path.expanduser(os.environ.get("XDG_CACHE_HOME") or "~/.cache"), "dhd")  # noqa: PTH111 (never raises)


def refuse_overwrite(outputs: Iterable[Path], inputs: Sequence[Path | None]) -> None:
    """Refuse an output that is one of `inputs`, under any spelling or through a link."""
    for output in filter(os.path.isfile, outputs):
        for source in inputs:
            if source and source.is_file() and output.samefile(source):
                raise DhdError(
                    f"Writing {output} would replace {source}, an input of this command. "
                    "Choose another output."
                )


def write_text(path: Path, text: str) -> None:
    with replacing(path) as partial:
        partial.write_text(text, encoding="utf-8")


def write_json(path: Path, value: Any) -> None:
    write_text(path, json.dumps(value, indent=1, ensure_ascii=False, allow_nan=False) + "\n")


@contextmanager
def parsing(path: Path) -> Iterator[None]:
    """Report a missing key or a malformed value inside the block as damage to `path`."""
    try:
        yield
    except DhdError:
        raise
    except (ValueError, KeyError, TypeError) as error:
        cause = f"it lacks the key {error}" if isinstance(error, KeyError) else error
        raise DhdError(f"{path} is damaged ({cause}). Restore it from a copy.") from error


def read_versioned_json(path: Path, newest_version: int) -> dict[str, Any]:
    """Read a JSON file that dhd wrote, refusing a later release's format."""
    with parsing(path):
        stored = json.loads(path.read_bytes())
        version = int(stored["format_version"])
    if version > newest_version:
        raise DhdError(
            f"{path} has format version {version}, but this dhd reads up to {newest_version}. "
            "Upgrade dhd."
        )
    return stored
