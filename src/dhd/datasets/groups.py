"""Groups of rows that must stay in one split: the same clip, event or column value."""

from collections import defaultdict
from collections.abc import Hashable, Sequence

from dhd.manifest.rows import Rows, normalize_label

EVENT = "event"
"""The column whose value is shared by all views and descriptions of one event."""


def clip_keys(rows: Rows) -> list[Hashable]:
    """Equal for rows that show the very same clip. None for a row without a path."""
    return [
        (path, start if start > 0 else 0.0, end if end > 0 else None) if path else None
        for path, start, end in zip(rows.path, rows.start.tolist(), rows.end.tolist(), strict=True)
    ]


def column_keys(rows: Rows, name: str) -> list[Hashable]:
    """Equal for rows in one group of a column. None for an empty cell, which is in no group."""
    cells = rows.column(name)
    keys = {cell: normalize_label(cell) or None for cell in set(cells)}
    return [keys[cell] for cell in cells]


def places_by_value(cells: Sequence[str]) -> defaultdict[str, list[int]]:
    """Where each value stands. Values that differ only in case go under their first spelling."""
    spellings: dict[str, str] = {}
    names = {c: spellings.setdefault(normalize_label(c), c.strip()) for c in dict.fromkeys(cells)}
    places = defaultdict(list)
    for place, cell in enumerate(cells):
        places[names[cell]].append(place)
    return places


def has_column(rows: Rows, name: str) -> bool:
    return normalize_label(name) in map(normalize_label, rows.extra)
