"""What a search asks for. The command's flags and the API's parameters are made from these fields.

Imports nothing heavy, because `dhd --help` reads it.
"""

import os
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.options import option

MediaPath = str | os.PathLike[str]
Input = int | MediaPath | tuple[MediaPath, float | None, float | None]
"""A cached row's number, a media file or frame folder, or (path, start, end) in seconds."""
Filter = Mapping[str, Any]
"""A value, or a list of values, for each column."""

_MOST_SECONDS = 3600


@dataclass(frozen=True)
class SearchRequest:
    """The options of one search, checked as far as they can be without a cache."""

    text: str | None = option(
        "WORD", "For a cache, any sentence. For a run, a phrase such as 'opening the door'."
    )
    _: KW_ONLY
    condition: str | None = option("WORD", "With a run, a condition, taken as written.")
    object: str | None = option("WORD", "With a run, an object, taken as written.")
    like: Input | None = option("FILE", "Find clips like a video, image or frame folder.")
    like_row: int | None = option("ROW", "Find clips like a cached row.")
    start: float | None = option("TIME", "Where the example starts in its video.")
    end: float | None = option("TIME", "Where it ends.")
    top: int = option("COUNT", "How many hits.", 10)
    where: Filter | None = option("COLUMN=VALUE", "Search only the rows that match.")
    exact: bool = option("FLAG", "Score everything, without the index.", False)
    length: float | None = option(
        "SECONDS",
        "How long a moment in a timeline typically lasts. By default as long as a run's training "
        "clips or a cut example, or else 8.",
    )

    def __post_init__(self) -> None:
        check_top(self.top)
        check_length(self.length)
        if self.like is not None and self.like_row is not None:
            raise DhdError("Give --like or --like-row, not both.")
        if self.is_cut and self.like_row is None and not isinstance(self.like, str | os.PathLike):
            raise DhdError(
                "--start and --end cut the --like file or --like-row, and none is given."
            )

    @property
    def is_cut(self) -> bool:
        return self.start is not None or self.end is not None


def is_row(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def check_top(top: int) -> None:
    if not isinstance(top, Real) or not top >= 1 or top % 1:
        raise DhdError(f"top must be a whole number from 1 up, not {top!r}.")


def check_length(length: float | None) -> None:
    if length is not None and not (isinstance(length, Real) and 0 < length <= _MOST_SECONDS):
        raise DhdError(
            f"length must be seconds, above 0 and up to {_MOST_SECONDS}, not {length!r}."
        )


def parse_filter(terms: Iterable[str]) -> dict[str, list[str]]:
    """The values by column, of terms such as "split=test"."""
    where: dict[str, list[str]] = {}
    for term in terms:
        column, equals, value = term.partition("=")
        if not equals or not column.strip():
            raise DhdError(f"Write {term!r} as COLUMN=VALUE, such as split=test.")
        where.setdefault(column.strip().lower(), []).append(value)
    return where
