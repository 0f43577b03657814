"""The report's page: the plots and figures that its templates lay out."""

from collections.abc import Sequence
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
from dhd.report.inspection import largest_groups
from dhd.report.overlays import overlays
from dhd.report.sweep_section import sweep_plots
from dhd.report.templates import render
from dhd.runs.folder import RunFolder
from dhd.sweep.results import shared_settings, value_text

_History = list[dict[str, Any]]


def write_html(path: Path, studies: Sequence[Study], notes: Sequence[str]) -> None:
    entries = [entry for study in studies for entry in study.entries]
    sources = list(dict.fromkeys(entry.source for entry in entries))
    more = f" and {len(sources) - 3} more" if sources[3:] else ""
    page = render(
        "report.html",
        title=f"dhd report: {', '.join(sources[:3])}{more}",
        notes=notes,
        studies=list(map(_section, studies)),
        markdown=tables.markdown(entries),
        latex=tables.latex(entries),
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


def write_pdf(path: Path, studies: Sequence[Study]) -> None:
    """The page's plots, in its order."""
    plots: list[Plot] = []
    for own in map(_section, studies):
        plots += [*own["curves"], *own["training"], *own["terms"]]
        plots += [plot for entries in own["sweeps"] for plot in sweep_plots(entries)]
    write_pages(path, plots)


def _section(study: Study) -> dict[str, Any]:
    colours = dict(zip(study.featured(), COLOURS, strict=False))
    inspected = {entry: entry.inspection for entry in colours if entry.inspection}
    sweeps = dict.fromkeys(entry.sweep for entry in study.entries if entry.sweep)
    histories = {e: list(map(_history, e.result.runs)) for e in colours if not e.is_score_file}

    def seen_against_unseen(world: str) -> list[Plot]:
        lines = [
            Line(found.worlds[world].curve, entry.name, colours[entry])
            for entry, found in inspected.items()
            if world in found.worlds
        ]
        axes = "Unseen accuracy, %", "Seen accuracy, %"
        return line_chart(f"{world.title()} world", lines, *axes, from_zero=True)

    losses, aucs = [], []
    for entry, seeds in histories.items():
        for later, history in enumerate(seeds):
            style = entry.name, colours[entry], bool(later)
            losses.append(Line([(e["epoch"], e["loss"]) for e in history], *style))
            judged = [e for e in history if e["val"] and e["val"]["auc"] is not None]
            aucs.append(Line([(e["epoch"], e["val"]["auc"]) for e in judged], *style))
    return {
        "entries": study.entries,
        "best": study.best(),
        "groups": study.groups,
        "colours": colours,
        "inspected": inspected,
        "sweeps": [[entry for entry in study.entries if entry.sweep == s] for s in sweeps],
        "curves": seen_against_unseen("closed") + seen_against_unseen("open"),
        "trained": [entry for entry, seeds in histories.items() if any(seeds)],
        "has_further_seeds": any(line.is_faint and line.points for line in losses),
        "training": line_chart("Training loss", losses, "Epoch", "Loss")
        + line_chart("Closed-world val AUC", aucs, "Epoch", "AUC"),
        "terms": [plot for e, own in histories.items() for plot in _term_curves(e, own[0])],
    }


def _term_curves(entry: Entry, history: _History) -> list[Plot]:
    points: dict[str, list[tuple[float, float]]] = {}
    for epoch in history:
        for name, value in epoch.get("losses", {}).items():  # older runs have none
            points.setdefault(name, []).append((epoch["epoch"], value))
    lines = [Line(points[name], name, colour) for name, colour in zip(points, cycle(COLOURS))]
    return line_chart(f"Loss terms of {entry.name}", lines, "Epoch", "Loss")


def _history(run: Path) -> _History:
    try:
        return RunFolder(run).read_history()
    except DhdError as error:
        if run.exists():  # else deleted from a sweep to save space; its figures are kept apart
            log.warning("No training curve. %s", error)
        return []
