"""Checks for mistakes in a manifest's layout: a misnamed column, a row of totals."""

import re
from difflib import get_close_matches

from dhd.base.errors import DhdError
from dhd.manifest.rows import SPLITS, normalize_label
from dhd.manifest.table import Table

_SPELLINGS = {
    "condition": ("condition", "attribute", "verbs"),
    "object": ("object", "nouns"),
    "split": ("split",),
}
_TOTALS = re.compile(r"(grand |sub)?totals?:?|sum", re.IGNORECASE)


def refuse_misnamed_columns(table: Table) -> None:
    """Extra columns are legal, so one that is meant as a standard one would go unnoticed."""
    meant = {}
    for standard in (name for name in _SPELLINGS if name not in table.columns):
        for name in filter(str.isalpha, table.columns):  # `object_id` and `split_2` are no typos
            if get_close_matches(name.lower(), _SPELLINGS[standard], cutoff=0.8):
                meant[standard] = name
    # Without the other label, `objects` or `conditions` is as likely a note on the scene.
    has_labels = all(name in meant or name in table.columns for name in ("condition", "object"))
    for standard, name in meant.items():
        cells = map(normalize_label, table.columns[name])
        if any(cell in SPLITS for cell in cells) if standard == "split" else has_labels:
            raise DhdError(
                f"{table.source} has a column {name!r}, but none named {standard!r}. "
                f"Rename it to {standard!r} or, if it holds something else, to a name less alike."
            )


def refuse_totals(table: Table) -> None:
    last = [cell.strip() for cells in table.columns.values() for cell in cells[-1:]]
    words = [cell for cell in last if re.search(r"[^\W\d]", cell)]
    if len(words) == 1 and _TOTALS.fullmatch(words[0]):
        raise table.error(len(table) - 1, "this is a row of totals, not a sample. Delete it.")
