"""A manifest's statistics: the paper's two tables, the long tail, and leaks between splits."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError, some
from dhd.base.files import replacing
from dhd.datasets.groups import (
    EVENT,
    clip_keys,
    column_keys,
    file_keys,
    has_column,
    places_by_value,
)
from dhd.manifest.rows import SPLITS, Rows

Pair = tuple[str, str]


def describe(rows: Rows, *, by: str | None = None, group_by: Sequence[str] = ()) -> dict[str, Any]:
    """Counts by split and by the column `by`, and what is wrong with the split."""
    by = by or ("domain" if has_column(rows, "domain") else None)
    pairs = list(zip(rows.condition, rows.object, strict=True))
    members = places_by_value(rows.split)
    sampled = {split: set(filter(all, (pairs[row] for row in members[split]))) for split in SPLITS}
    pairs_of = {split: set(rows.pairs.get(split) or sampled[split]) for split in SPLITS}
    splits = {}
    for split in SPLITS:
        if members[split]:
            unseen = pairs_of[split] - pairs_of["train"]
            splits[split] = _counts(len(members[split]), pairs_of[split]) | {
                "seen_pairs": len(pairs_of[split]) - len(unseen),
                "unseen_pairs": len(unseen),
                "unseen_samples": sum(pairs[row] in unseen for row in members[split]),
            }
    views = column_keys(rows, "view") if has_column(rows, "view") else None
    groups = {}
    for name, group in sorted(places_by_value(rows.column(by) if by else []).items()):
        groups[name] = _counts(len(group), (pairs[row] for row in group))
        if views:
            groups[name] |= {v: sum(views[row] == v for row in group) for v in ("ego", "exo")}
    return _counts(len(rows), set(pairs).union(*pairs_of.values())) | {
        "unlabelled": sum(not all(pair) for pair in pairs),
        "without_split": len(members[""]),
        "splits": splits,
        "by": by,
        "groups": groups,
        "warnings": _label_leaks(pairs_of, sampled) + _media_leaks(rows, group_by),
    }


def plot_long_tail(rows: Rows, path: Path) -> None:
    """Samples against rank, for conditions, objects and pairs."""
    from matplotlib.figure import Figure

    pairs = [pair for pair in zip(rows.condition, rows.object, strict=True) if all(pair)]
    if not pairs:
        raise DhdError(f"{rows.source} has no labels to plot. `dhd data label` makes them.")
    figure = Figure(figsize=(12, 3.6), layout="constrained")
    if path.suffix[1:].lower() not in figure.canvas.get_supported_filetypes():
        raise DhdError(f"Cannot draw a plot as {path.name}. End its name in .png, .svg or .pdf.")
    tallies = {
        "conditions": Counter(condition for condition, _ in pairs),
        "objects": Counter(obj for _, obj in pairs),
        "pairs": Counter(" + ".join(pair) for pair in pairs),
    }
    for axes, (kind, tally) in zip(figure.subplots(1, 3), tallies.items(), strict=True):
        ranked = tally.most_common()
        edges = [rank + 0.5 for rank in range(len(ranked) + 1)]
        axes.stairs([count for _, count in ranked], edges, baseline=0.5, fill=True)
        axes.set(yscale="log", xlabel="Rank", ylabel="Samples", title=f"{len(ranked):,} {kind}")
        axes.set_ylim(0.5, ranked[0][1] * 2)
        axes.xaxis.get_major_locator().set_params(integer=True)
        top = "\n".join(f"{name[:32]}: {count:,}" for name, count in ranked[:5])
        text = axes.text(0.97, 0.95, top, transform=axes.transAxes, parse_math=False)
        text.set(ha="right", va="top", bbox={"color": "white", "linewidth": 0, "alpha": 0.8})
    with replacing(path) as partial:
        figure.savefig(partial, format=path.suffix[1:].lower(), dpi=120)


def _counts(samples: int, pairs: Iterable[Pair]) -> dict[str, Any]:
    distinct = set(filter(all, pairs))
    return {
        "samples": samples,
        "conditions": len({condition for condition, _ in distinct}),
        "objects": len({obj for _, obj in distinct}),
        "pairs": len(distinct),
    }


def _label_leaks(pairs_of: dict[str, set[Pair]], sampled: dict[str, set[Pair]]) -> list[str]:
    """Faults of the split. `pairs_of` may come from pair lists; `sampled` only from rows."""
    train, val, test = (pairs_of[split] for split in SPLITS)
    if not train:
        return ["There are no labelled train rows, so every pair is unseen."] if val or test else []
    leaks = []
    if shared := sorted((val & test) - train):
        leaks.append(
            f"{len(shared):,} unseen pairs are in both val and test, so tuning on val sees them: "
            f"{some(shared, 3)}."
        )
    for side, kind in enumerate(("conditions", "objects")):
        if absent := sorted({p[side] for p in val | test} - {p[side] for p in train}):
            leaks.append(f"{len(absent):,} {kind} of val or test are not in train: {some(absent)}.")
    for split in ("val", "test"):
        if sampled[split] and (sampled[split] <= train or sampled[split].isdisjoint(train)):
            kind = "unseen" if sampled[split] <= train else "seen"
            leaks.append(f"{split} has no {kind} pairs, so its AUC is undefined.")
    return leaks


def _media_leaks(rows: Rows, group_by: Sequence[str]) -> list[str]:
    files = file_keys(rows)
    keyings = {"clips": clip_keys(rows, files)}
    for name in [EVENT] * has_column(rows, EVENT) + list(group_by):
        keyings[f"values of {name!r}"] = column_keys(rows, name)
    leaks = [
        f"{len(found):,} {kind} are in more than one split, such as in {_both(rows, *found[0])}."
        for kind, keys in keyings.items()
        if (found := _crossings(keys, rows.split))
    ]
    if overlaps := _overlaps(rows, files):
        leaks.append(
            f"{len(overlaps):,} clips overlap in time with a clip of another split, such as in "
            f"{_both(rows, *overlaps[0])}. `dhd data split` without --paper keeps them apart."
        )
    return leaks


def _both(rows: Rows, *two: int) -> str:
    return " and ".join(f"row {rows.lines[row]} ({rows.split[row]})" for row in two)


def _crossings(keys: list[Hashable], splits: list[str]) -> list[tuple[int, int]]:
    """For each key that is in several splits, two rows that show it."""
    first: dict[Hashable, int] = {}
    crossings: dict[Hashable, tuple[int, int]] = {}
    for row, (key, split) in enumerate(zip(keys, splits, strict=True)):
        if key is not None and split and splits[first.setdefault(key, row)] != split:
            crossings.setdefault(key, (first[key], row))
    return list(crossings.values())


def _overlaps(rows: Rows, files: list[Hashable]) -> list[tuple[int, int]]:
    """Rows that start inside a different clip of another split, each after that clip's row."""
    clips = defaultdict(list)
    for row, (start, end) in enumerate(zip(rows.start.tolist(), rows.end.tolist(), strict=True)):
        if rows.path[row] and rows.split[row]:
            clips[files[row]].append((max(0.0, start), min(math.inf, end), row))
    overlaps = []
    for in_file in clips.values():
        longest: dict[str, tuple[float, float, int]] = {}
        for start, end, row in sorted(in_file):
            split = rows.split[row]
            for other_split, (other_start, other_end, other) in longest.items():
                same = (start, end) == (other_start, other_end)
                if other_split != split and start < other_end and not same:
                    overlaps.append((other, row))
                    break
            if split not in longest or end > longest[split][1]:
                longest[split] = (start, end, row)
    return overlaps
