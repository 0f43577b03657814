"""Checking and normalising the words that `predict` and `search` take."""

import os
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.manifest.read_write import CAPTION_NAMES
from dhd.manifest.rows import normalize_label
from dhd.manifest.table import read_table, read_text

MAX_CHARACTERS = 500
MAX_ADDED_WORDS = 200_000
MAX_PAIRS = 200_000_000


def check_size(shape: tuple[int, int], base: tuple[int, int]) -> None:
    added = sum(shape) - sum(base)
    if added > MAX_ADDED_WORDS or shape[0] * shape[1] > MAX_PAIRS:
        raise DhdError(
            f"{added:,} added words make {shape[0]:,} x {shape[1]:,} pairs. The limits are "
            f"{MAX_ADDED_WORDS:,} added words and {MAX_PAIRS:,} pairs: add fewer at a time."
        )


def clean_word(kind: str, word: str) -> str:
    if not isinstance(word, str):
        raise DhdError(f"The {kind} must be text, not {word!r}.")
    if len(word) > MAX_CHARACTERS:
        raise DhdError(
            f"The {kind} {word[:40]!r}... is longer than {MAX_CHARACTERS} characters. Shorten it."
        )
    # Bytes of a command line that are not UTF-8 would stop the tokenizer.
    if not (cleaned := normalize_label(word.encode("utf-8", "replace").decode())):
        raise DhdError(f"The {kind} is empty. Give a word, or leave it out.")
    return cleaned


def clean_pair(condition: str | None, object: str | None) -> tuple[str | None, str | None]:
    return (
        None if condition is None else clean_word("condition", condition),
        None if object is None else clean_word("object", object),
    )


def clean_phrase(text: str) -> str:
    phrase = clean_word("query", text)
    if is_file_name(text):
        raise DhdError(f"{text} is a file, not a phrase. --like finds clips like it.")
    return phrase


def read_queries(path: Path) -> list[str]:
    """The distinct lines of a text file, or a table's column of sentences."""
    names = ("query", *CAPTION_NAMES)
    if path.suffix.lower() in ("", ".txt"):
        numbered = list(enumerate(read_text(path).splitlines(), 1))
    else:
        table = read_table(path, names)
        numbered = list(zip(table.lines, table.column(*names), strict=True))
    queries = []
    for line, text in numbered:
        try:
            queries += [clean_phrase(text)] if text.strip() else []
        except DhdError as error:
            raise DhdError(f"{path}, row {line}: {error}") from None
    if not queries:
        raise DhdError(f"{path} has no sentences. Write one a line.")
    return list(dict.fromkeys(queries))


def is_file_name(text: str) -> bool:
    """Whether text that should be words is the name of a file, with its suffix."""
    return bool(Path(text).suffix) and os.path.isfile(text)  # noqa: PTH113 (never raises)
