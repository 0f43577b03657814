"""Reading another model's scores, from arrays or from a table. docs/comparing.md has the format."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from dhd.base.errors import DhdError, some
from dhd.extract.imported.arrays import SUFFIXES, Array, open_arrays
from dhd.manifest.lists import CONDITION_NAMES, OBJECT_NAMES
from dhd.manifest.mistakes import refuse_totals
from dhd.manifest.rows import normalize_label
from dhd.manifest.table import TIME_COLUMNS, read_table
from dhd.manifest.time_columns import clip_times, with_times
from dhd.manifest.times import decimal_mark
from dhd.manifest.vocabulary import Vocabulary

TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_NAMES = (
    *("scores", "conditions", "objects", "pairs", "id", "path", *TIME_COLUMNS, "rows"),
    *("condition", "object", "split", "seen", "candidates", "closed_bias", "open_bias", "prior"),
)
_BETWEEN_WORDS = str.maketrans(dict.fromkeys("_-.,/|:;+·()[]'\"", " "))
_MOST_PAIRS_IN_A_TABLE = 100_000


def is_score_file(path: Path) -> bool:
    return path.is_file() and path.suffix.lower() in (*SUFFIXES, *TABLE_SUFFIXES)


@contextmanager
def open_scores(path: Path, words: Vocabulary | None) -> Iterator[dict[str, Array]]:
    """The file's arrays by name. "scores" may stay on disk, to be read in slices."""
    if not path.is_file():
        raise DhdError(f"There is no file {path}.")
    if not is_score_file(path):
        suffixes = ", ".join((*SUFFIXES, *TABLE_SUFFIXES))
        raise DhdError(f"{path} is not a file of scores. Give one of: {suffixes}.")
    with ExitStack() as stack:
        if path.suffix.lower() in TABLE_SUFFIXES:
            arrays = _table(path, words)
        else:
            arrays = stack.enter_context(open_arrays(path, read_npz=_zipped_arrays, lists=True))
        named = {name.lower(): arrays[name] for name in arrays if name.lower() in _NAMES}
        if len(arrays) == 1:
            named = {"scores": next(iter(arrays.values()))}
        # To skip an array of words or labels would put the scores in a wrong order.
        elif others := [n for n in arrays if n.lower() not in _NAMES and arrays[n].shape]:
            raise DhdError(
                f"{path} has arrays that dhd does not know: {some(others)}. Leave them out, or "
                f"give each one of these names: {', '.join(_NAMES)}."
            )
        if "scores" not in named:
            raise DhdError(f"{path} has no array named scores. Give the score matrix that name.")
        yield named


def small_array(array: Array) -> NDArray[Any]:
    return np.asarray(array.detach().numpy() if isinstance(array, Tensor) else array[()])


def strings(values: NDArray[Any]) -> list[str]:
    """HDF5 gives text as bytes."""
    flat = values.ravel().tolist()
    return [v.decode(errors="replace") if isinstance(v, bytes) else str(v) for v in flat]


def texts(array: Array) -> list[str]:
    """Names as labels."""
    return list(map(normalize_label, strings(small_array(array))))


def spelling(text: str) -> str:
    """Equal for "Faux.Leather", "faux_leather" and "faux leather"."""
    return " ".join(normalize_label(text).translate(_BETWEEN_WORDS).split())


def pair_names(words: Vocabulary) -> dict[str, tuple[str, str]]:
    if words.shape[0] * words.shape[1] > 10 * _MOST_PAIRS_IN_A_TABLE:
        raise DhdError("There are too many pairs to name each. Give conditions, objects and pairs.")
    objects = [(spelling(o), o) for o in words.objects]
    conditions = [(spelling(c), c) for c in words.conditions]
    return {f"{a} {b}": (c, o) for a, c in conditions for b, o in objects}


def _table(path: Path, words: Vocabulary | None) -> Mapping[str, Array]:
    """A column for each pair. Those that a manifest has say which sample a row is."""
    if words is None:
        raise DhdError(f"{path} is a table, so give its samples' labels with --manifest.")
    known = pair_names(words)
    spellings = [s.join(pair) for pair in known.values() for s in " _"]
    table = read_table(path, [*spellings[:_MOST_PAIRS_IN_A_TABLE], "id", "path"])
    columns = [name for name in table.columns if spelling(name) in known]
    if not columns or not len(table):
        raise DhdError(
            f"{path} needs a row for each sample, and a column for each pair with a header such as "
            f"{spellings[0]!r}."
        )
    refuse_totals(table)
    mark = decimal_mark([cell for name in columns for cell in table.column(name)], table.separator)
    scores = np.empty((len(table), len(columns)))
    for place, name in enumerate(columns):
        for row, cell in enumerate(table.column(name)):
            if ("." if mark == "," else ",") in cell:  # 1,500 beside 0.5
                cure = "use one decimal mark throughout, and no thousands separator."
                raise table.error(row, f"{cell!r} under {name!r}: {cure}")
            try:
                scores[row, place] = float(cell.replace(",", ".").replace("\u2212", "-"))
            except ValueError:
                raise table.error(
                    row, f"{cell!r} under {name!r} is no number. Correct it."
                ) from None
    arrays = {"scores": scores, "pairs": np.array([known[spelling(name)] for name in columns])}
    for names in (("id",), ("path",), ("split",), CONDITION_NAMES, OBJECT_NAMES):
        if table.find(*names):
            arrays[names[0]] = np.array(table.column(*names))
    for name, known_words in (("condition", words.conditions), ("object", words.objects)):
        cells = arrays.get(name, ())
        if len(cells) and all(map(str.isdecimal, cells)) and not set(cells) <= set(known_words):
            arrays[name] = np.array(cells, np.int64)  # indexes
    table = with_times(table, {found: n for n in TIME_COLUMNS if (found := table.find(n))})
    times = zip(TIME_COLUMNS, table.time_columns, clip_times(table), strict=True)
    return arrays | {name: t for name, own, t in times if table.converted_from or table.find(own)}


def _zipped_arrays(path: Path, stack: ExitStack) -> Mapping[str, Array]:
    """NumPy would load a whole array, and scores may not fit in memory."""
    archive, arrays = stack.enter_context(zipfile.ZipFile(path)), {}
    for name in archive.namelist():
        member = stack.enter_context(archive.open(name))
        is_first = np.lib.format.read_magic(member) == (1, 0)
        header = (
            np.lib.format.read_array_header_1_0 if is_first else np.lib.format.read_array_header_2_0
        )
        shape, is_by_column, dtype = header(member)
        if len(shape) < 2 or is_by_column or dtype.kind != "f":
            member.seek(0)
            array: Array = np.lib.format.read_array(member, allow_pickle=False)
        else:
            array = _RowsOnDisk(member, shape, dtype)
        arrays[name.removesuffix(".npy")] = array
    return arrays


class _RowsOnDisk:
    def __init__(self, file: IO[bytes], shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self._file, self._start, self.shape, self.dtype = file, file.tell(), shape, dtype

    def __getitem__(self, rows: Any) -> NDArray[Any]:
        first, last, _ = (rows or slice(None)).indices(self.shape[0])
        size = self.dtype.itemsize * int(np.prod(self.shape[1:]))
        self._file.seek(self._start + first * size)
        data = bytearray(self._file.read((last - first) * size))
        return np.frombuffer(data, self.dtype).reshape(last - first, *self.shape[1:])
