"""A table of hits that were judged right or wrong, each with its query, saved mark by mark."""

import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from dhd.base.files import replacing
from dhd.manifest.label_file import locked
from dhd.manifest.labels import Label, LabelledTable, labels_of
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
        spans = {_clip(Label(*verdict[:3])): verdict for verdict in verdicts}
        own = zip(table.lines, queries_of(table), labels_of(rows), strict=True)
        old = {n for n, name, row in own if name == query_name(query) and _clip(row) in spans}
        grid, cells_of = table.grid, LabelledTable(table, rows, ()).place_cells
        for verdict in spans.values():
            if verdict.is_right is not None:
                cells = {"relevant": str(int(verdict.is_right)), "query": escape_formula(query)}
                grid.append(row := list[str]())
                for name, cell in (cells_of(Label(*verdict[:3])) | cells).items():
                    table.put(row, table.find(name) or name, cell)
        kept = (cells for line, cells in enumerate(grid, 1) if line not in old)
        with replacing(target) as partial:
            partial.write_bytes(csv_bytes(file, kept, table.separator))
            with suppress(OSError):
                shutil.copymode(target, partial)


def read_marks_table(file: Path) -> Table:
    if file.exists():
        return read_manifest_table(file, needs="relevant", empty_ok=True)
    return tabulate(str(file), [list(_HEADER)], 0, separator_for(file))


def queries_of(table: Table) -> list[str]:
    return [query_name(unescape_formula(cell)) for cell in table.column_or_blank("query")]


def query_name(text: str) -> str:
    return normalize_label(text).rstrip(".!? ")


def _clip(label: Label) -> tuple[str, tuple[int, int]]:
    return label.path, label.span
