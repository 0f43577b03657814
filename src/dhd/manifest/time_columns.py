"""Find the columns that hold a clip's times, whatever they are called and in whatever unit."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice, product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.manifest.table import Table
from dhd.manifest.times import has_unit, parse_seconds, read_times

_FPS_NAMES = ("fps", "frame_rate", "framerate", "frame rate", "video_fps")
_ROLE = re.compile(
    r"(.*)(?:(?P<start>start(?:ing)?|begin(?:ning)?|onset)|(?P<end>end(?:ing)?|stop|finish|offset)"
    r"|(?P<duration>duration|length|\bdur\b))(.*)"
)
# These also name people and places, so they count only beside words for time or footage.
_VAGUE_ROLE = re.compile(
    r"(.*?)\b(?:(?P<start>in|from|tmin|first(?= frame$))"
    r"|(?P<end>out|to|until|tmax|last(?= frame$)))(?:\b|(?=point))(.*)"
)
_FOOTAGE = re.compile(r"clip|segment|action|event|source|src|")
_FILLER = re.compile(r"time(stamp| ?code)?|\b(t|ts|tc|stamp|at|in|of|point|mark)\b")
_UNITS = {  # the first that a name has counts: `frameStartSec` is in seconds
    "seconds": r"(hh ?)?(mm ?)?ss( ?(ms|msec|f+))?|(min(ute)?s? )?(s|secs?|seconds?)",
    "milliseconds": r"ms|msecs?|millis(ec(ond)?s?)?",
    "microseconds": r"us|usecs?|micros(ec(ond)?s?)?",
    "nanoseconds": r"ns|nsecs?|nanos(ec(ond)?s?)?",
    "minutes": r"mins?|minutes?",
    "frames": r"(frames?|frm|fr|f|image|img)( (idx|index|id|no|num|number))?",
}
_SECONDS_IN = {"milliseconds": 1e-3, "microseconds": 1e-6, "nanoseconds": 1e-9, "minutes": 60}
_NOT_TIME = re.compile(
    r"\b(hour|day|date|week|month|year|pts|tick|idx|index|percent|pct|char|token|line|page|row"
    r"|x|y)s?\b"
)
_AGREE_WITHIN = 0.05  # seconds, about a frame


class TimeName(NamedTuple):
    """What a column's name says: `clipStart (ms)` is the start of "clip", in milliseconds."""

    column: str
    role: str
    subject: str
    unit: str


def with_times(table: Table, standard: Mapping[str, str]) -> Table:
    """`table` with the columns that cut its clips. `standard` maps those named start and end."""
    names = list(filter(None, map(time_name, table.columns)))
    _refuse_split_times(table, names)
    pairs = [(a, b) for a, b in _pairs(table, names) if standard.keys() <= {a.column, b.column}]
    pairs = [pair for pair in pairs if pair[0].unit != "frames"] or pairs  # the least exact
    if not pairs:
        return table
    pair, *others = sorted(pairs, key=lambda pair: pair[0].unit != "seconds")
    start, end = (standard.get(name.column, name.column) for name in pair)
    if pair[0].unit == "seconds" and pair[1].role == "end" and not others:
        return replace(table, time_columns=(start, end))
    times = _read_pair(table, *pair)
    for other in others if table.find("path") else ():
        if not np.allclose(times, _read_pair(table, *other), 0, _AGREE_WITHIN, equal_nan=True):
            columns = [name.column for name in dict.fromkeys((*pair, *other))]
            raise DhdError(
                f"{table.source} has several pairs of times, which differ: {some(columns)}. Keep "
                "one pair, or give the clips' times in seconds in columns 'start' and 'end'."
            )
    return replace(table, converted_from=(start, end), converted_times=times)


def clip_times(table: Table) -> list[NDArray[np.float64]]:
    """The starts and ends, in seconds, of a table from `with_times`."""
    converted = table.converted_times
    return read_times(table, table.time_columns) if converted is None else list(converted)


def time_name(column: str) -> TimeName | None:
    words = words_of(column[:60])
    if not (found := _ROLE.fullmatch(words) or _VAGUE_ROLE.fullmatch(words)):
        return None
    role = next(role for role, word in found.groupdict().items() if word)
    before, after = (_FILLER.sub(" ", part) for part in (found[1], found.groups()[-1]))
    units = []
    for unit, pattern in _UNITS.items():
        (before, n), (after, m) = (re.subn(rf"\b({pattern})\b", "", p) for p in (before, after))
        units += [unit] * (n + m)
    subject = "".join((before + after).split())
    must_be_footage = after.strip() if found.re is _ROLE else subject
    if not _FOOTAGE.fullmatch(must_be_footage) or _NOT_TIME.search(before):
        return None
    return TimeName(column, role, subject, units[0] if units else "seconds")


def words_of(name: str) -> str:
    """`clipStart (s)` is "clip start s"."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))).lower()


def _pairs(table: Table, names: list[TimeName]) -> Iterator[tuple[TimeName, TimeName]]:
    """Each start with its end or, if it has none, its duration."""
    for start, last in product(names, names):
        if start.role != "start" or start.unit != last.unit:
            continue
        if last.role == "duration":
            # Beside an end, a duration may be the whole video's.
            fits = last.subject in ("", start.subject) and all(n.role != "end" for n in names)
        else:
            fits = last.role == "end" and last.subject == start.subject
        can_convert = start.unit != "frames" or table.find(*_FPS_NAMES)
        if fits and can_convert and _holds_times(table, start, last):
            yield start, last


def _refuse_split_times(table: Table, names: list[TimeName]) -> None:
    """Beside `start_min`, `start_sec` may be only the seconds past that minute."""
    for big, small in product(names, names):
        is_same_time = (big.role, big.subject) == (small.role, small.subject)
        if is_same_time and (big.unit, small.unit) == ("minutes", "seconds"):
            minutes, seconds = (list(map(_seconds, table.column(n.column))) for n in (big, small))
            if any(m >= 1 and s < 60 for m, s in zip(minutes, seconds, strict=True)):
                raise DhdError(
                    f"{table.source} has a time in two parts, {big.column!r} and {small.column!r}. "
                    "Replace them by one column, of seconds or MM:SS."
                )


def _read_pair(table: Table, start: TimeName, last: TimeName) -> NDArray[np.float64]:
    """(2, rows) starts and ends in seconds."""
    names = start.column, last.column
    times = np.array(read_times(table, names, start.unit))
    if start.unit != "seconds":
        scale = _SECONDS_IN.get(start.unit) or 1 / _frame_rates(table, times)
        times *= np.where([list(map(has_unit, table.column(name))) for name in names], 1, scale)
    if last.role == "duration":
        times[1] += np.nan_to_num(times[0])
    return times.round(9)  # so that 0.1 + 0.2 is the very float that 0.3 is


def _frame_rates(table: Table, frames: NDArray[np.float64]) -> NDArray[np.float64]:
    rates = np.array(list(map(_seconds, table.column(*_FPS_NAMES))))
    for index in np.flatnonzero(~(rates > 0) & ~np.isnan(frames).all(axis=0))[:1]:
        raise table.error(int(index), "its times are frames. Give its fps as a number, like 29.97.")
    return np.where(rates > 0, rates, np.nan)


def _holds_times(table: Table, start: TimeName, last: TimeName) -> bool:
    """False for dates, words or times that run backwards. A single bad cell is reported later."""
    filled = filter(any, zip(table.column(start.column), table.column(last.column), strict=True))
    spans = [(_seconds(first), _seconds(second)) for first, second in islice(filled, 20)]
    return any(
        not ((b <= a and last.role == "end") or (math.isnan(a) and math.isnan(b))) for a, b in spans
    )


def _seconds(cell: str) -> float:
    try:
        return parse_seconds(cell.replace(",", "."))
    except ValueError:
        return math.nan
