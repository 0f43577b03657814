"""Refuse a table whose rows would be whole videos although it seems to give their times."""

import re
from collections import Counter, defaultdict
from itertools import compress, islice

import numpy as np

from dhd.base.errors import DhdError, some
from dhd.base.progress import log
from dhd.manifest.rows import Rows, normalize_label
from dhd.manifest.table import Table
from dhd.manifest.time_columns import time_name, words_of

_IMAGE = re.compile(
    r"\.(jp(e?g|e|2)|jfif|png|bmp|webp|tiff?|avif|hei[cf]|p[bgnp]m|tga)$", re.IGNORECASE
)
_ONE = r"(?:pt)?(?:\d[\d:;.,' ]*(?:(?:h|m|min|s|sec|seconds?|ms|f|frames?) ?)?)+"
_TO = r" ?(?:[-\u2010-\u2015~>→/|_]+|to) ?"
_TIME = re.compile(rf"[\[(\"' ]*(?>{_ONE})(?:{_TO}(?>{_ONE}))?[\])\"' ]*")
_SPAN = re.compile(rf"\d[a-z ]*{_TO}\d|\d, \d|\d \d|[\[(].*,|:.*[,;].*:")
# These outweigh the words of _NAMES_NO_TIME, as in `start_idx` and `time_code`.
_SURELY_TIME = r"(?<!lead )time|frame|start|begin|onset|\b(end|stop|span)s?\b"
_SURELY_TIME += r"|^(from|to|first|last|in|out) (index|idx|no)$"
_NAMES_TIME = re.compile(rf"{_SURELY_TIME}|\b(segment|interval|moment|window|when|sec)s?\b")
_WITHIN_TEXT = re.compile(rf"start\w*['\"]: ?\d|\d:\d\d[\d:.,]*{_TO}\d+:\d\d")
_NAMES_NO_TIME = re.compile(
    r"\b(id|class|label|category|code|score|conf|confidence|prob|probability|weight|count|vote"
    r"|rank|rating|annotator|rater|worker|fold|version|age|year|date|created|updated|lead|unnamed"
    r"|index|idx|row|no|fps|x|y|w|h|width|height|box|bbox)s?\b|^column 1$"
)
_CURE = (
    "Give each clip's times in the columns 'start' and 'end', as seconds or HH:MM:SS.ff and not "
    "as a timecode. Frames, in 'start_frame' and 'end_frame', need a column 'fps'."
)


def refuse_unread_times(table: Table, rows: Rows) -> None:
    absent = [name for name in table.time_columns if name not in table.columns]
    absent = [] if table.converted_from else absent
    _refuse_unread_durations(table, rows)
    open_ended = np.isnan(rows.start) & np.isnan(rows.end)
    open_ended |= np.isnan(rows.start).all() | np.isnan(rows.end).all()
    by_file = defaultdict(list)
    for row in np.flatnonzero(open_ended).tolist():
        if not _IMAGE.search(rows.path[row]):
            by_file[rows.path[row]].append(row)
    if not by_file:
        return
    suspects = [name for name in rows.extra if _could_be_times(name, rows.extra[name])]
    suspects = [name for name in suspects if name not in table.time_columns]
    # With half a pair, any of them may be the other half.
    if absent and (unread := [n for n in suspects if len(absent) == 1 or _is_times(n, rows)]):
        raise DhdError(
            f"{table.source}: {some(unread)} may hold times, but cannot cut clips. {_CURE} "
            "To take whole files, leave both empty."
        )
    columns = {name: rows.extra[name] for name in suspects}
    # Tables with different time columns were joined, so only some of a file's rows are cut.
    partly_cut = by_file.keys() & set(compress(rows.path, ~open_ended))
    for name in (name for name in suspects if partly_cut and _is_times(name, rows)):
        for row in sorted(row for path in partly_cut for row in by_file[path]):
            if re.search("[1-9]", columns[name][row]):
                raise table.error(row, f"its times are only in {name!r}. {_CURE}")
    if len(absent) == 1:
        columns |= {name: table.columns[name] for name in table.time_columns if name not in absent}
    for first, *others in (numbers for numbers in by_file.values() if len(numbers) > 1):
        if unread := [n for n, c in columns.items() if any(c[row] != c[first] for row in others)]:
            raise table.error(
                others[0],
                f"{some(unread)} may hold times, but this file's rows would not be cut apart. "
                f"{_CURE} If that is no time, delete the column or name it 'other_id'.",
            )
    if len(absent) == 1:
        log.warning(
            "%s has no column %r, so clips %s where their files do.", table.source, *absent * 2
        )


def _refuse_unread_durations(table: Table, rows: Rows) -> None:
    """A duration that only rows without an end have is the clip's, as in joined tables."""
    for name, cells in rows.extra.items():
        if (named := time_name(name)) and named.role == "duration":
            filled = np.flatnonzero(list(map(bool, cells)))
            if len(filled) and np.isnan(rows.end[filled]).all() and not np.isnan(rows.end).all():
                raise table.error(int(filled[0]), f"its end is only in {name!r}. {_CURE}")


def check_times_were_read(rows: Rows) -> None:
    """Refuse a cache's rows if an early release took a video whole for each of its segments."""
    is_whole = (np.isnan(rows.start) & np.isnan(rows.end)).tolist()
    for name in () if "labelled_at" in rows.extra else rows.extra:
        if (named := time_name(name)) and named.role == "start" and _is_times(name, rows):
            clips = set(compress(zip(rows.path, rows.extra[name], strict=True), is_whole))
            starts = Counter(path for path, cell in clips if cell and not _IMAGE.search(path))
            if max(starts.values(), default=0) > 1:
                raise DhdError(
                    f"{rows.source} was extracted without its times, such as {name!r}, so the "
                    "rows of one file all show the whole of it. Extract it again."
                )


def _filled(cells: list[str]) -> list[str]:
    return [normalize_label(cell[:100]) for cell in islice(filter(None, cells), 200)]


def _could_be_times(name: str, cells: list[str]) -> bool:
    """By its cells, since a name can be in any language, unless the name says what else it is."""
    words, cells = words_of(name), _filled(cells)
    if _NAMES_NO_TIME.search(words) and not re.search(_SURELY_TIME, words):
        return False
    if _NAMES_TIME.search(words):
        return any(re.search(r"\d", cell) for cell in cells)
    if cells and all(re.search(r"\d:\d\d", cell) for cell in cells):  # "at 0:02", or a time of day
        return True
    # Such as "from 0:02 to 0:04", or Label Studio's [{"start": 2, "end": 4}].
    return any(_TIME.fullmatch(cell) or _WITHIN_TEXT.search(cell) for cell in cells)


def _is_times(name: str, rows: Rows) -> bool:
    """Whether it is a start, an end or a span beyond doubt, even with one row a file."""
    cells = [c for c in _filled(rows.extra[name]) if _TIME.fullmatch(c)]
    if (named := time_name(name)) and named.role != "duration":
        return bool(cells) and (named.role == "start" or not named.subject)
    return any(_SPAN.search(c) and (":" in c or _NAMES_TIME.search(words_of(name))) for c in cells)
