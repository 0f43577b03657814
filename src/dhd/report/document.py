"""The report's page: the plots and figures that its templates lay out."""

from collections.abc import Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from dhd.base.errors import DhdError
from dhd.base.files import write_text
from dhd.base.progress import log
from dhd.media.thumbnails import frame_strip
from dhd.report import tables
from dhd.report.charts import COLOURS, SPLIT_COLOURS, Line, Plot, line_chart, write_pages
from dhd.report.entries import Entry, Study
from dhd.report.inspection import Inspection, largest_groups
from dhd.report.overlays import overlays
from dhd.report.sweep_section import sweep_plots
from dhd.report.templates import render
from dhd.runs.folder import RunFolder
from dhd.sweep.results import shared_settings, value_text

_History = list[dict[str, Any]]


def write_html(
    path: Path,
    studies: Sequence[Study],
    inspections: Mapping[Entry, Inspection],
    notes: Sequence[str],
) -> None:
    sources = list(dict.fromkeys(entry.source for study in studies for entry in study.entries))
    more = f" and {len(sources) - 3} more" if sources[3:] else ""
    page = render(
        "report.html",
        title=f"dhd report: {', '.join(sources[:3])}{more}",
        notes=notes,
        studies=[_study(study, inspections) for study in studies],
        markdown=tables.markdown(studies),
        latex=tables.latex(studies),
        tables=tables,
        split_colours=SPLIT_COLOURS,
        frame_strip=frame_strip,
        overlays=overlays,
        largest_groups=largest_groups,
        shared_settings=shared_settings,
        sweep_plots=sweep_plots,
        value_text=value_text,
    )
    write_text(path, page)


def write_pdf(
    path: Path, studies: Sequence[Study], inspections: Mapping[Entry, Inspection]
) -> None:
    """The page's plots, in its order."""
    plots: list[Plot] = []
    for own in (_study(study, inspections) for study in studies):
        plots += [*own["curves"], *own["training"]["plots"], *own["terms"]]
        plots += [plot for entries in own["sweeps"] for plot in sweep_plots(entries)]
    write_pages(path, plots)


def _study(study: Study, inspections: Mapping[Entry, Inspection]) -> dict[str, Any]:
    colours = dict(zip(study.featured(), COLOURS, strict=False))
    inspected = {entry: inspections[entry] for entry in colours if entry in inspections}
    sweeps = dict.fromkeys(entry.sweep for entry in study.entries if entry.sweep)
    histories = {e: list(map(_history, e.result.runs)) for e in colours if not e.is_score_file}
    return {
        "entries": study.entries,
        "best": study.best(),
        "groups": study.groups,
        "colours": colours,
        "inspected": inspected,
        "sweeps": [[entry for entry in study.entries if entry.sweep == s] for s in sweeps],
        "curves": _seen_unseen_curves(inspected, colours),
        "training": _training_curves(histories, colours),
        "terms": [plot for e, own in histories.items() if (plot := _term_curves(e, own[0]))],
    }


def _seen_unseen_curves(
    inspected: Mapping[Entry, Inspection], colours: Mapping[Entry, str]
) -> list[Plot]:
    plots, axes = [], ("Unseen accuracy, %", "Seen accuracy, %")
    for world in ("closed", "open"):
        curves = [
            Line(found.worlds[world].curve, entry.name, colours[entry])
            for entry, found in inspected.items()
            if world in found.worlds and found.worlds[world].curve
        ]
        if curves:
            plots.append(line_chart(f"{world.title()} world", curves, *axes, from_zero=True))
    return plots


def _training_curves(
    histories: Mapping[Entry, list[_History]], colours: Mapping[Entry, str]
) -> dict[str, Any]:
    losses: list[Line] = []
    aucs: list[Line] = []
    for entry, seeds in histories.items():
        for later, history in enumerate(seeds):
            loss = [(e["epoch"], e["loss"]) for e in history]
            auc = [(e["epoch"], e["val"]["auc"]) for e in history if _has_auc(e)]
            losses += [Line(loss, entry.name, colours[entry], bool(later))] if loss else []
            aucs += [Line(auc, entry.name, colours[entry], bool(later))] if auc else []
    plots = (("Training loss", "Loss", losses), ("Closed-world val AUC", "AUC", aucs))
    return {
        "entries": [entry for entry, seeds in histories.items() if any(seeds)],
        "has_further_seeds": any(line.is_faint for line in losses),
        "plots": [line_chart(caption, own, "Epoch", y) for caption, y, own in plots if own],
    }


def _term_curves(entry: Entry, history: _History) -> Plot | None:
    points: dict[str, list[tuple[float, float]]] = {}
    for epoch in history:
        for name, value in epoch.get("losses", {}).items():  # older runs have none
            points.setdefault(name, []).append((epoch["epoch"], value))
    lines = [Line(points[name], name, colour) for name, colour in zip(points, cycle(COLOURS))]
    return line_chart(f"Loss terms of {entry.name}", lines, "Epoch", "Loss") if lines else None


def _history(run: Path) -> _History:
    try:
        return RunFolder(run).read_history()
    except DhdError as error:
        if run.exists():  # else deleted from a sweep to save space; its figures are kept apart
            log.warning("No training curve. %s", error)
        return []


def _has_auc(epoch: dict[str, Any]) -> bool:
    return epoch["val"] is not None and epoch["val"]["auc"] is not None
