"""Tell a cell that holds one label from one that holds none or several."""

import re
from collections import Counter
from collections.abc import Collection, Sequence

from dhd.manifest.json_text import JsonText
from dhd.manifest.rows import normalize_label

_MISSING = re.compile(
    r"[<(\[]?(n ?/ ?a\.?|n\.a\.?|na|nan|null|nil|undefined|not (applicable|available)|no label"
    r"|unlabell?ed|tbd)[>)\]]?|[<(](none|blank|empty)[>)]|\\n|\[\]|[-\u2010-\u2015\u2212?._/]+"
)
_SPREADSHEET_ERROR = re.compile(r"#(n/?[abdv]|[\w/]+[!?])")  # #N/A, #REF!, and in other languages
# Sth-com's "[something] colliding with [something]" is no list.
_LIST = re.compile(r"\[[^\[\]]*\]|\{.*\}|(c?\(|\[+) ?['\"{].*[\])]|(['\"])[^'\"]*\2, ?\2.*\2")
_WORDS = re.compile(r"\w[\w .:'()/-]*")
_QUOTED = re.compile(r"'([^']+)'")


def read_label(cell: str, labels: Collection[str] = (), known: Collection[str] = ()) -> str:
    """The label, or "" for a mark such as N/A. `labels` are the column's, normalised.

    One of `known` stands as it is. Raises ValueError with the rest of a sentence about the cell.
    """
    if (label := normalize_label(cell)) in known:
        return label
    if _SPREADSHEET_ERROR.fullmatch(label):
        raise ValueError("is a spreadsheet's error. Type the label, or leave the cell empty.")
    if _MISSING.fullmatch(label):
        return ""
    if label == "none":
        raise ValueError("may be a class or no label. Write 'none' in single quotes, or nothing.")
    is_json_list = isinstance(cell, JsonText) and cell.startswith(("[", "{"))
    if is_json_list or _LIST.fullmatch(label) or _joins_labels(cell, labels):
        raise ValueError(
            "is not one label. Repeat the row for each of its labels or, if it is one, put it in "
            "single quotes."
        )
    return unquoted(cell)


def unquoted(cell: str) -> str:
    label = normalize_label(cell)
    return quoted[1].strip() if (quoted := _QUOTED.fullmatch(label)) else label


def label_cells(labels: Sequence[str]) -> list[str]:
    """Cells that `read_label` reads as `labels`."""
    cells = {label: label for label in labels}
    for label in cells:
        try:
            is_plain = read_label(label, cells) == label
        except ValueError:
            is_plain = False
        cells[label] = label if is_plain else f"'{label}'"
    return [cells[label] for label in labels]


def spelled_alike(labels: list[str], known: Collection[str] = ()) -> list[str]:
    """Give labels that differ only in punctuation ("pick-up") a `known` or their commonest form."""
    counts, commonest, spelling = Counter(labels), dict[str, str](), {}
    for label in sorted({*counts, *known}, key=lambda w: (w not in known, -counts[w], len(w), w)):
        # In front, or before a digit, it may be a sign or a decimal mark.
        bare = " ".join(re.sub(r"(?<=\w)[.,;:!_-]+(?!\d)", " ", label).split())
        spelling[label] = commonest.setdefault(bare or label, label)
    return [label if label in known else spelling[label] for label in labels]


def _joins_labels(cell: str, labels: Collection[str]) -> bool:
    """Real labels hold commas ("lifting it, then letting it drop") and slashes ("sofa/couch")."""
    label = normalize_label(cell.strip().replace("\n", ";")).removeprefix("(")
    for separator in (";|、", ",", r"/+&\\"):
        parts = [part.strip() for part in re.split(f"[{separator}]", label) if part.strip()]
        if len(parts) > 1 and all(map(_WORDS.fullmatch, parts)):
            is_bare_comma = separator == "," and (", " not in label or " " not in "".join(parts))
            if ";" in separator or is_bare_comma or all(part in labels for part in parts):
                return True
    return False
