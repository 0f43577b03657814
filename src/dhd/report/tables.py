"""The table of results, for spreadsheets, Markdown and LaTeX."""

import re
from collections.abc import Sequence
from itertools import groupby, product
from pathlib import Path
from typing import NamedTuple

from dhd.evaluate.evaluation import WORLDS
from dhd.manifest.table import write_table
from dhd.report.entries import Entry
from dhd.runs.schema import METRICS

MARK = "†"
MARK_MEANS = "within noise of the highest test AUC; on that row, its lead is within noise"
_INTERVAL = "interval"


class Column(NamedTuple):
    """One metric of the table, under its group's heading."""

    split: str
    world: str
    metric: str
    group: str
    title: str

    def text(self, entry: Entry) -> str:
        if (self.split, self.world) in entry.unavailable:
            return "unavailable"
        if self.metric == _INTERVAL:
            ends = entry.interval(self.world, "auc")
            mark = MARK * (self.world in entry.within_noise)
            return "" if ends is None else f"[{ends[0]:.2f}, {ends[1]:.2f}]{mark}"
        return entry.result.metric(self.split, self.world, self.metric).text()


_TITLES = {"seen": "Seen", "unseen": "Unseen", "hm": "HM", "auc": "AUC", _INTERVAL: "95% CI"}
_COLUMNS = (
    *(Column("val", world, "auc", "Val AUC", world.title()) for world in WORLDS),
    *(
        Column("test", world, metric, f"Test, {world} world", title)
        for world in WORLDS
        for metric, title in _TITLES.items()
    ),
)
_LATEX = {character: "\\" + character for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row these two would belong to the \\ before it
    "*": "{*}",
    "±": r"$\pm$",
    MARK: r"\rlap{$^\dagger$}",
}


def columns(entries: Sequence[Entry]) -> list[Column]:
    has_intervals = any(entry.estimates for entry in entries)
    return [column for column in _COLUMNS if has_intervals or column.metric != _INTERVAL]


def text_columns(entries: Sequence[Entry]) -> dict[str, list[str]]:
    """The columns that name the rows, without those that would say nothing."""
    columns = {
        "Source": [entry.source for entry in entries],
        "Head": [entry.result.trial.head for entry in entries],
        "Settings": [entry.result.label for entry in entries],
    }
    if entries[0].sweep and len({entry.sweep for entry in entries}) == 1:
        del columns["Source"]
    return {title: cells for title, cells in columns.items() if any(cells)}


def figures(entry: Entry, shown: Sequence[Column]) -> list[str]:
    """The seeds, the columns and the training time."""
    seconds = "" if entry.is_score_file else entry.result.train_seconds.text(1)
    return [str(len(entry.result.runs)), *(column.text(entry) for column in shown), seconds]


def column_groups(shown: Sequence[Column]) -> list[tuple[str, int]]:
    return [(group, len(list(own))) for group, own in groupby(c.group for c in shown)]


def write_csv(path: Path, entries: Sequence[Entry]) -> None:
    """Every metric, with its mean, its spread and its interval's ends in columns of their own."""
    keys = list(product(("val", "test"), WORLDS, METRICS))
    names = [*("_".join(key) for key in keys), "train_seconds"]
    header = ["source", "head", "settings", "seeds", *(n + s for n in names for s in ("", "_std"))]
    for world in WORLDS:
        header += [f"test_{world}_{metric}_{end}" for metric in METRICS for end in ("low", "high")]
        header.append(f"test_{world}_within_noise")
    rows = []
    for entry in entries:
        result = entry.result
        row: list[object] = [entry.source, result.trial.head, result.label, len(result.runs)]
        for key in keys:
            mean, std = result.metric(*key)
            is_known = key[:2] not in entry.unavailable
            row += ["unavailable" if not is_known else "undefined" if mean is None else mean, std]
        row += result.train_seconds
        for world in WORLDS:
            row += [end for m in METRICS for end in entry.interval(world, m) or (None, None)]
            row.append(world in entry.within_noise if world in entry.estimates else None)
        rows.append(row)
    write_table(path, header, rows)


def markdown(entries: Sequence[Entry]) -> str:
    def escape(text: str) -> str:
        # An underscore inside a word is not emphasis, and keys read better without a backslash.
        special = r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])"
        return re.sub(special, r"\\\g<0>", " ".join(text.split()))

    shown = columns(entries)
    titles, rows = _cells(entries, shown)
    names = _TITLES | {_INTERVAL: f"AUC, 95% CI ({MARK} within noise of the best)"}
    metrics = [f"{c.split.title()} {c.world} {names[c.metric]}" for c in shown]
    header = [*titles, "Seeds", *metrics, "Train s"]
    rule = ["---"] * len(titles) + ["---:"] * (len(header) - len(titles))
    named = len(titles)
    lines = [header, rule, *([*map(escape, row[:named]), *row[named:]] for row in rows)]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def latex(entries: Sequence[Entry]) -> str:
    """One world below the other, shrunk if that is still wider than the text."""

    def line(cells: Sequence[str]) -> str:
        escaped = (" ".join(cell.split()).translate(str.maketrans(_LATEX)) for cell in cells)
        spread = r"{\\tiny$\\pm$\1}"
        return " & ".join(re.sub(r" \$\\pm\$ ([\d.]+)$", spread, cell) for cell in escaped) + r" \\"

    body: list[str] = []
    for world in WORLDS:
        shown = [column for column in columns(entries) if column.world == world]
        titles, rows = _cells(entries, shown)
        width = len(rows[0])
        body += [r"\midrule", rf"\multicolumn{{{width}}}{{l}}{{\emph{{{world.title()} world}}}} \\"]
        body += (line([cell.replace("learning_rate=", "lr=") for cell in row]) for row in rows)
    body.append(r"\bottomrule")
    if any(entry.within_noise for entry in entries):
        note = r"$^\dagger$Within noise of the highest test AUC, or that row itself."
        body.append(rf"\multicolumn{{{width}}}{{l}}{{\rule{{0pt}}{{2.6ex}}{note}}} \\")
    lines = [
        r"% Written by dhd report. Needs \usepackage{booktabs,graphicx}.",
        "% Percentages, on test unless marked val: mean and standard deviation over seeds.",
        "% The interval is of test AUC, over samples and seeds.",
        r"{\footnotesize\setlength{\tabcolsep}{3pt}\providecommand{\resizebox}[3]{#3}%",
        r"\noindent\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(titles)}{'r' * (width - len(titles))}}}",
        r"\toprule",
        line([*titles, "Seeds", "Val AUC", *(column.title for column in shown[1:]), "Train s"]),
        *body,
        r"\end{tabular}}}",
    ]
    return "\n".join(lines) + "\n"


def _cells(entries: Sequence[Entry], shown: Sequence[Column]) -> tuple[list[str], list[list[str]]]:
    named = text_columns(entries)
    rows = zip(entries, *named.values(), strict=True)
    return list(named), [[*names, *figures(entry, shown)] for entry, *names in rows]
