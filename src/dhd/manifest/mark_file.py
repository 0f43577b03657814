"""A table of hits that were judged right or wrong, each with its query, saved mark by mark."""

import shutil
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dhd.base.files import replacing
from dhd.manifest.label_file import locked
from dhd.manifest.label_history import LabelHistory, Step
from dhd.manifest.labels import Label, LabelledTable, labels_of, new_id
from dhd.manifest.read_write import read_manifest_table, rows_of
from dhd.manifest.rows import normalize_label
from dhd.manifest.table import (
    Table,
    csv_bytes,
    escape_formula,
    separator_for,
    tabulate,
    unescape_formula,
)

_HEADER = ("path", "start", "end", "relevant", "query")
_CELLS = {True: "1", False: "0", None: ""}


class Verdict(NamedTuple):
    """A clip or a span. None takes its mark back."""

    path: str
    start: float | None
    end: float | None
    is_right: bool | None


def save_marks(file: Path, query: str, verdicts: Sequence[Verdict]) -> None:
    """Each replaces the query's marks of that span. The file's other rows and columns are kept."""
    with locked(target := file.resolve()):
        table = read_marks_table(file)
        rows = rows_of(table, replacing=("condition", "object", "split"))
        spans = {_clip(verdict): verdict for verdict in verdicts}
        own = zip(table.lines, queries_of(table), labels_of(rows), strict=True)
        old = {n for n, name, row in own if name == query_name(query) and _clip(row) in spans}
        grid, cells_of = table.grid, LabelledTable(table, rows, ()).place_cells
        for verdict in spans.values():
            if verdict.is_right is not None:
                cells = {"relevant": _CELLS[verdict.is_right], "query": escape_formula(query)}
                grid.append(row := list[str]())
                for name, cell in (cells_of(Label(*verdict[:3])) | cells).items():
                    table.put(row, table.find(name) or name, cell)
        kept = (cells for line, cells in enumerate(grid, 1) if line not in old)
        steps = [_step(query, verdict) for verdict in spans.values()]
        with LabelHistory(target).saving(new_id(), steps, []), replacing(target) as partial:
            partial.write_bytes(csv_bytes(file, kept, table.separator))
            with suppress(OSError):
                shutil.copymode(target, partial)


def lost_marks(file: Path) -> dict[str, list[Verdict]]:
    """By query, what was saved and is not in the file, as when an old copy was saved over it."""
    if not (history := LabelHistory(file.resolve())).path.exists():
        return {}
    with locked(file.resolve()):
        history.read()
        table = read_marks_table(file)
    clips = map(_clip, labels_of(rows_of(table, replacing=("condition", "object", "split"))))
    keys = zip(queries_of(table), clips, strict=True)
    now = dict(zip(keys, map(str.strip, table.column("relevant")), strict=True))
    last = {(query_name(s.cells["query"]), _clip(s.after)): s for s in history.latest.values()}
    verdicts, lost = {cell: verdict for verdict, cell in _CELLS.items()}, defaultdict(list)
    for key, (_, label, cells) in last.items():
        # Any other cell, such as "yes", was typed since.
        if (cell := now.get(key, "")) in verdicts and cell != cells["relevant"]:
            lost[cells["query"]].append(Verdict(*label[:3], verdicts[cells["relevant"]]))
    return lost


def dismiss_lost_marks(file: Path) -> None:
    lost = {(query_name(q), _clip(v)) for q, own in lost_marks(file).items() for v in own}
    with locked(file.resolve()):
        (history := LabelHistory(file.resolve())).read()
        steps = history.latest.items()
        history.dismiss(
            [n for n, s in steps if (query_name(s.cells["query"]), _clip(s.after)) in lost]
        )


def read_marks_table(file: Path) -> Table:
    if file.exists():
        return read_manifest_table(file, needs="relevant", empty_ok=True)
    return tabulate(str(file), [list(_HEADER)], 0, separator_for(file))


def queries_of(table: Table) -> list[str]:
    return [query_name(unescape_formula(cell)) for cell in table.column_or_blank("query")]


def query_name(text: str) -> str:
    return normalize_label(text).rstrip(".!? ")


def _clip(place: Label | Verdict) -> tuple[str, tuple[int, int]]:
    return place.path, Label(*place[:3]).span


def _step(query: str, verdict: Verdict) -> Step:
    """For the history, a mark is a label without words."""
    label = Label(*verdict[:3], id=new_id())
    return Step(label, label, {"query": query, "relevant": _CELLS[verdict.is_right]})
