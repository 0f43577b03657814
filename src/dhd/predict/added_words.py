"""The words that a user adds to a run's, given directly or in a file."""

import os
import zlib
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.manifest.lists import read_words
from dhd.search.words.checks import is_file_name

WordSource = Iterable[str] | str | os.PathLike[str]
"""Words, one word as a `str`, or a `Path` to a file of them."""


def listed_words(source: WordSource) -> tuple[str, ...]:
    if isinstance(source, os.PathLike):
        return _file_words(Path(source), file_checksum(source))
    words = (source,) if isinstance(source, str) else tuple(source)
    if words and isinstance(words[0], str) and is_file_name(words[0]):
        raise DhdError(
            f"{words[0]!r} is a file, not a word. To add the words in it, use --add-conditions "
            "or --add-objects or, in Python, a pathlib.Path."
        )
    return words


def file_checksum(path: str | os.PathLike[str]) -> int | None:
    """To key cached results by a file's content."""
    return zlib.crc32(Path(path).read_bytes()) if Path(path).is_file() else None


@lru_cache(maxsize=2)
def _file_words(path: Path, _version: int | None) -> tuple[str, ...]:
    return tuple(read_words(path))
