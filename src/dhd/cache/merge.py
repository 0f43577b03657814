"""`--add`: a manifest's rows beside those that a cache has."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Sequence
from dataclasses import replace

import numpy as np

from dhd.cache.relabel import clips_of
from dhd.cache.stored_rows import KeyedRows
from dhd.manifest.rows import TEXT_COLUMNS


def merged(
    old: KeyedRows, new: KeyedRows, source: str, moves: dict[str, str] | None = None
) -> KeyedRows:
    """The old rows in their places, then the new ones that do not name an old row's clip.

    A row that does fills in the old one's cells, so adding the same manifest twice changes nothing.
    `moves` has the new paths of moved files, for those of which `new` lists other clips.
    """
    both = _with_moves(old, new, moves or {}).followed_by(new)
    rows, count, clips = both.rows, len(old.rows), clips_of(both.rows)
    partners: dict[int, int] = {}  # the old row that each new one updates

    def pair_up(name: Callable[[int], Hashable]) -> None:
        taken, free = set(partners.values()), defaultdict[Hashable, deque[int]](deque)
        for row in range(len(rows)):
            if row < count and row not in taken:
                free[name(row)].append(row)
            elif row >= count and row not in partners and free.get(name(row)):
                partners[row] = free[name(row)].popleft()

    pair_up(lambda row: (clips[row], rows.condition[row], rows.object[row]))
    pair_up(clips.__getitem__)
    for cells in (*(getattr(rows, name) for name in TEXT_COLUMNS), *rows.extra.values()):
        for row, partner in partners.items():
            cells[partner] = cells[row] or cells[partner]

    # A file may have changed since, and its old rows then share the new features.
    names: Sequence[Hashable] = clips if both.seconds is None else rows.path
    latest = {names[row]: row for row in range(count, len(rows))}
    origins = [latest.get(name, row) for row, name in enumerate(names)]
    seconds = None if both.seconds is None else both.seconds[origins]
    both = replace(both, keys=both.keys[origins], seconds=seconds)
    both = both.take([row for row in range(len(rows)) if row not in partners])
    lines = np.arange(len(both.rows))
    return replace(both, rows=replace(both.rows, source=source, lines=lines))


def _with_moves(old: KeyedRows, new: KeyedRows, known: dict[str, str]) -> KeyedRows:
    """The old rows, with the new paths of files that have moved."""
    before, now = (list(zip(k.keys.tolist(), k.rows.path, strict=True)) for k in (old, new))
    new_paths = dict(now)
    found = {path: new_paths[key] for key, path in before if new_paths.get(key, path) != path}
    # A camera renames its recording, and gives the name to the next one.
    arrivals = set(now).difference(before)
    renamed = {path for key, path in before if (key, found.get(path)) in arrivals}
    reused = set(new.rows.path) - {path for _, path in set(now).intersection(before)}
    moves = known | {
        path: moved
        for path, moved in found.items()
        if (path in renamed and path in reused) or not os.path.lexists(path)
    }
    return replace(old, rows=replace(old.rows, path=[moves.get(p, p) for p in old.rows.path]))
