"""What a search asks for. The command's flags and the API's parameters are made from these fields.

Imports nothing heavy, because `dhd --help` reads it.
"""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral, Real
from pathlib import PurePath
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.options import option

MediaPath = str | os.PathLike[str]
Input = int | MediaPath | tuple[MediaPath, float | None, float | None]
"""A cached row's number, a media file or frame folder, or (path, start, end) in seconds."""
Filter = Mapping[str, Any]
"""A value, a comparison such as ">=3", or a list of those, for each column."""

_MOST_SECONDS, _MOST_TERMS = 3600, 1000
_TERM = re.compile(r"([^<>=]*)([<>]=?|=)(.*)", re.DOTALL)


@dataclass(frozen=True)
class SearchRequest:
    """The options of one search, checked as far as they can be without a cache."""

    text: str | None = option("WORD", "Any sentence. In a timeline, also 'A, then B'.")
    _: KW_ONLY
    condition: str | None = option("WORD", "With a run, a condition, taken as written.")
    object: str | None = option("WORD", "With a run, an object, taken as written.")
    like: Input | Sequence[Input] | None = option(
        "FILE", "Find clips like a video, image or frame folder.", repeats=True
    )
    like_row: int | Sequence[int] | None = option(
        "ROW", "Find clips like a cached row.", repeats=True
    )
    start: float | None = option("TIME", "Where the example starts in its video.")
    end: float | None = option("TIME", "Where it ends.")
    without: str | Sequence[str] | None = option(
        "WORD", "A sentence that the hits should not fit.", repeats=True
    )
    unlike: Input | Sequence[Input] | None = option(
        "FILE", "A video, image or frame folder that they should not be like.", repeats=True
    )
    marks: Any = option(
        "FILE",
        "A table of hits that were judged: path, start, end and relevant (1 or 0). The ranking "
        "learns from them, and leaves them out.",
    )
    top: int = option("COUNT", "How many hits.", 10)
    all: bool = option("FLAG", "In place of the top, give every hit that is probably right.", False)
    min_probability: float = option("P", "With all, how probable a hit must be.", 0.33)
    where: Filter | None = option("COLUMN=VALUE", "Search only the rows that match.")
    exact: bool = option("FLAG", "Score everything, without the index.", False)
    length: float | None = option(
        "SECONDS",
        "How long a moment in a timeline typically lasts. By default it is judged from the "
        "footage, a cut example or a run's labels.",
    )

    def __post_init__(self) -> None:
        check_top(self.top)
        check_length(self.length)
        if not (isinstance(least := self.min_probability, Real) and 0 < least <= 1):
            raise DhdError(f"min_probability must be above 0 and at most 1, not {least!r}.")
        if least != SearchRequest.min_probability and not self.all:
            raise DhdError("--min-probability is for --all. Add that, or leave it out.")
        for row in several(self.like_row):
            if not is_row(row):
                raise DhdError(f"like_row must be a row's number, not {row!r}. Files go in like.")
        if (
            max(len(self.examples), *map(len, map(several, (self.without, self.unlike))))
            > _MOST_TERMS
        ):
            raise DhdError(f"A query takes at most {_MOST_TERMS:,} examples. Give more as marks.")
        cuttable = [like for like in self.examples if not isinstance(like, tuple)]
        if self.is_cut and not len(cuttable) == len(self.examples) == 1:
            raise DhdError(
                "--start and --end cut one --like file or --like-row, and "
                + ("several are. Give spans as --marks." if cuttable[1:] else "none is given.")
            )

    @property
    def is_cut(self) -> bool:
        return self.start is not None or self.end is not None

    @property
    def examples(self) -> list[Input]:
        return several(self.like) + several(self.like_row)

    @property
    def words(self) -> str:
        return " ".join(filter(None, (self.condition, self.text, self.object)))

    @property
    def name(self) -> str:
        """What its hits and marks are filed under."""
        return self.words or self.describe()

    def describe(self) -> str:
        def names(inputs: list[Input]) -> str:
            firsts = (value[0] if isinstance(value, tuple) else value for value in inputs)
            return " and ".join(f"row {v}" if is_row(v) else PurePath(str(v)).name for v in firsts)

        parts = {"like": names(self.examples), "without": " or ".join(several(self.without))}
        parts["unlike"] = names(several(self.unlike))
        rest = (f"{name} {text}" for name, text in parts.items() if text)
        return " ".join([self.words or "clips", *rest])


def several(value: Any) -> list[Any]:
    """The values of an option that takes one or many."""
    return [] if value is None else [value] if is_one_input(value) else list(value)


def is_one_input(value: object) -> bool:
    """A tuple of a path and two times is a segment, never a file and two rows."""
    if isinstance(value, tuple) and len(value) == 3 and isinstance(value[0], str | os.PathLike):
        return all(map(_is_time, value[1:]))
    return isinstance(value, str | bytes | os.PathLike) or not isinstance(value, Iterable)


def _is_time(value: object) -> bool:
    if value is None or isinstance(value, Real):
        return True
    from dhd.manifest.times import parse_seconds

    try:
        parse_seconds(str(value).strip())
    except ValueError:
        return False
    return True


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
    """The values by column, of terms such as "split=test" and "year>=2020"."""
    where: dict[str, list[str]] = {}
    for term in terms:
        if not (found := _TERM.fullmatch(term)) or not found[1].strip():
            raise DhdError(f"Write {term!r} as COLUMN=VALUE, such as split=test or 'year>=2020'.")
        column, sign, value = found.groups()
        where.setdefault(column.strip().lower(), []).append(value if sign == "=" else sign + value)
    return where
