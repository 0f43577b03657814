"""Excel workbooks as rows of text."""

import datetime
import json
import re
import warnings
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE, WriteOnlyCell

from dhd.base.errors import DhdError
from dhd.manifest.json_text import JsonText, json_value

# A spreadsheet would round a longer whole number, such as an id.
_NUMBER_OR_FLAG = re.compile(r"-?\d{1,15}(\.\d+)?(e[+-]\d+)?|true|false")
_MAX_CELL = 32_767


def read_sheets(path: Path) -> dict[str, list[list[str]]]:
    """The visible sheets by title. Formulas give their results; a merged cell fills its rows."""
    book, results = _load(path, results=False), None
    sheets = {}
    for sheet in book.worksheets:
        if sheet.sheet_state != "visible":
            continue
        texts = {}
        # iter_rows would make every empty cell down to a stray format in row 1,048,576.
        for place, cell in sheet._cells.items():
            if cell.data_type == "f":
                results = results or _load(path, results=True)
                cell = results[sheet.title][cell.coordinate]
                if cell.value is None and cell.data_type == "n":
                    raise DhdError(
                        f"{path}, cell {cell.coordinate}: a formula without a stored result. "
                        "Make the cell text, or open the file in a spreadsheet and save it."
                    )
            if cell.value is not None:
                texts[place] = _text(cell)
        rows: list[list[str]] = [[] for _ in range(max((row for row, _ in texts), default=0))]
        for merged in sheet.merged_cells.ranges:
            for row in range(merged.min_row + 1, min(merged.max_row, len(rows)) + 1):
                texts[row, merged.min_col] = texts.get((merged.min_row, merged.min_col), "")
        for (row, column), text in sorted(texts.items()):
            rows[row - 1] += [""] * (column - 1 - len(rows[row - 1])) + [text]
        sheets[sheet.title] = rows
    return sheets


def filled_sheets(path: Path) -> list[str]:
    """The titles of the sheets, hidden ones too, that hold anything."""
    book = _load(path, results=False)
    return [sheet.title for sheet in book.worksheets if sheet._cells]


def write_workbook(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = [header, *rows]
    for line, row in enumerate(table, 1):
        if any(isinstance(cell, str) and len(cell) > _MAX_CELL for cell in row):
            raise DhdError(
                f"Row {line} has a cell of over {_MAX_CELL:,} characters, which a workbook "
                "would cut short. Write a .csv or .jsonl file."
            )
    book = openpyxl.Workbook(write_only=True)
    sheet = book.create_sheet()
    sheet.freeze_panes = "A2"

    def as_cell(value: object) -> object:
        if not isinstance(value, str):
            return value
        if isinstance(value, JsonText) and _NUMBER_OR_FLAG.fullmatch(value):
            return json_value(value)
        cell = WriteOnlyCell(sheet, ILLEGAL_CHARACTERS_RE.sub(" ", value))
        cell.data_type = "s"  # or "=..." would be a formula
        return cell

    for row in table:
        sheet.append([as_cell(value) for value in row])
    book.save(path)


def _load(path: Path, *, results: bool) -> Any:
    with path.open("rb") as file, warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about styles and extensions, which hold no cells
        try:
            return openpyxl.load_workbook(file, data_only=results)
        except Exception as error:  # zip, XML and key errors, by where the damage is
            raise DhdError(
                f"{path} is not a readable .xlsx workbook ({error}). "
                "Save it again from a spreadsheet, without a password."
            ) from error


def _text(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.time) and cell.number_format.lower() in ("h:mm", "hh:mm"):
        # A spreadsheet stores a typed 1:02 as hours. Read it as it is shown, and saved to CSV.
        return str(value).removesuffix(":00")
    if isinstance(value, datetime.datetime):
        return str(value).removesuffix(" 00:00:00")
    if isinstance(value, datetime.timedelta):
        return repr(value.total_seconds())
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return JsonText(json.dumps(value)) if isinstance(value, int | float) else str(value)
