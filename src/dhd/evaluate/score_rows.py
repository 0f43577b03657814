"""Which row of a manifest each row of a score matrix belongs to."""

from collections.abc import Hashable, Sequence
from functools import cache
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dhd.base.errors import DhdError, some
from dhd.evaluate.score_matrix import small_array, spelling, strings
from dhd.extract.imported.arrays import Array
from dhd.manifest.rows import SPLITS, Rows

_TIMES = ("start", "end")
_LABELS = ("condition", "object")
_SECONDS_OF_ROUNDING = 0.02


def manifest_rows(
    path: Path, arrays: dict[str, Array], rows: Rows, split: str
) -> NDArray[np.int64]:
    """The manifest's row for each row of scores.

    Whatever else the file says of its samples is checked, since a wrong order is otherwise silent.
    """
    count, names = arrays["scores"].shape[0], ("rows", "id", "path", *_TIMES, *_LABELS)
    given = {name: small_array(arrays[name]).ravel() for name in names if name in arrays}
    for name, values in given.items():
        if len(values) != count:
            words = f", and name the scores' words in {name}s" * (name in _LABELS)
            raise DhdError(
                f"{name} in {path} has {len(values):,} entries for {count:,} samples. "
                f"Give one for each{words}."
            )
        if name in _TIMES and values.dtype.kind not in "iuf":
            raise DhdError(f"{name} in {path} must hold seconds, as numbers.")
    named = _named_rows(path, given, rows)
    numbers = _in_order(path, count, rows, split) if named is None else named
    if (repeats := np.bincount(numbers, minlength=1)).max() > 1:
        raise DhdError(
            f"{path} has scores of row {rows.lines[repeats.argmax()]} of {rows.source} more than "
            "once. Keep one row for each sample."
        )
    chosen = rows.take(numbers.tolist())
    for name in (*_LABELS, *(("id", "path", *_TIMES) if named is None else ())):
        if name in given:
            _check(path, name, given[name], chosen)
    return numbers


def _named_rows(path: Path, given: dict[str, NDArray[Any]], rows: Rows) -> NDArray[np.int64] | None:
    """By number, by id, or by path and times. None where those do not tell the rows apart."""
    if (numbers := given.get("rows")) is not None:
        if numbers.dtype.kind not in "iu" or not np.isin(numbers, np.arange(len(rows))).all():
            raise DhdError(
                f"rows in {path} must hold row numbers of {rows.source}, from 0 to "
                f"{len(rows) - 1}. Give the manifest that they are of."
            )
        return numbers.astype(np.int64)
    if "id" in given and len(set(rows.id) - {""}) == len(rows):
        if unknown := sorted(set(ids := strings(given["id"])) - set(rows.id)):
            raise DhdError(
                f"{path} has the id {some(unknown)}, which {rows.source} lacks. "
                "Give each row of scores the id of one row there."
            )
        return _look_up(ids, rows.id)
    if "path" not in given:
        return None
    resolved = cache(lambda file: (Path(rows.source).absolute().parent / file).resolve())

    def clips(files: list[str], columns: dict[str, NDArray[Any]]) -> list[Hashable]:
        times = (np.nan_to_num(columns[n].astype(float), nan=-1) for n in _TIMES if n in given)
        return list(zip(map(resolved, files), *(t.round(3).tolist() for t in times), strict=True))

    return _look_up(clips(strings(given["path"]), given), clips(rows.path, vars(rows)))


def _look_up(keys: Sequence[Hashable], own: Sequence[Hashable]) -> NDArray[np.int64] | None:
    numbers = {key: number for number, key in enumerate(own)}
    if len(numbers) < len(own) or not numbers.keys() >= set(keys):
        return None
    return np.array([numbers[key] for key in keys], np.int64)


def _in_order(path: Path, count: int, rows: Rows, split: str) -> NDArray[np.int64]:
    in_split = np.flatnonzero(np.equal(rows.split, split))
    labelled = in_split[[bool(rows.condition[i] and rows.object[i]) for i in in_split]]
    for numbers in (labelled, in_split, np.arange(len(rows))):
        if len(numbers) == count:
            return numbers
    counts = ", ".join(f"{rows.split.count(name):,} in {name}" for name in SPLITS)
    raise DhdError(
        f"{path} has scores of {count:,} samples, but {rows.source} has {len(rows):,} rows: "
        f"{counts}. Give a row for each row of the {split} split or of the whole manifest, in its "
        "order; or choose the --split that they are of."
    )


def _check(path: Path, name: str, values: NDArray[Any], rows: Rows) -> None:
    given, own = strings(values), getattr(rows, name)
    # Only a file's name counts, since its path may be another machine's, with either slash.
    plain = cache(lambda text: PureWindowsPath(text).name if name == "path" else spelling(text))
    if name in _TIMES:
        differs = (np.abs(values - own) > _SECONDS_OF_ROUNDING).tolist()
    elif name in _LABELS and values.dtype.kind in "iuf":
        return  # indexes, which only the columns' words explain
    else:
        differs = [bool(b) and plain(a) != plain(b) for a, b in zip(given, own, strict=True)]
    if any(differs):
        place = differs.index(True)
        raise DhdError(
            f"Sample {place} (counted from 0) of {path} has the {name} {given[place]!r}, where row "
            f"{rows.lines[place]} of {rows.source} has {str(own[place])!r}. Check --split, and "
            "keep the manifest's order or give each sample its id, or its path, start and end."
        )
