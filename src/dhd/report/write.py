"""Writing a report: gather the rows, evaluate the runs, and write each format."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from dhd.base.device import choose_device
from dhd.base.files import write_text
from dhd.base.progress import log
from dhd.report.entries import Entry, gather
from dhd.report.measure import RowEvaluator
from dhd.report.models import Opener
from dhd.report.outputs import report_files
from dhd.report.tables import latex, markdown, write_csv

_TEXT_TABLES = {".md": markdown, ".tex": latex}


@dataclass(frozen=True)
class Report:
    """The files that were written, their rows, and the warnings that they show."""

    files: list[Path]
    entries: list[Entry]
    notes: list[str]


def write_report(
    paths: Sequence[Path],
    outputs: Sequence[Path],
    open_model: Opener,
    *,
    by: Sequence[str] = (),
    best: bool = False,
    ci: bool = True,
    group_by: str | None = None,
) -> Report:
    """An output is a file whose suffix names its format, or a folder that gets all formats."""
    files = list(dict.fromkeys(file for output in outputs for file in report_files(output)))
    choose_device(open_model.device)
    studies, notes = gather(paths)
    for study in studies:
        study.entries = study.leaders() if best else study.entries
        heads = Counter(entry.result.trial.head for entry in study.entries)
        for entry in study.entries:
            entry.has_namesakes = heads[entry.result.trial.head] > 1
    has_plots = any(file.suffix.lower() in (".html", ".pdf") for file in files)
    evaluator = RowEvaluator(open_model, details=has_plots, by=by or None, ci=ci, group_by=group_by)
    studies = evaluator.measure(studies)
    notes += evaluator.notes
    for note in (remarks := [*notes, *evaluator.caveats]):
        log.warning("%s", note)
    for file in files:
        if (suffix := file.suffix.lower()) == ".csv":
            write_csv(file, studies)
        elif suffix in _TEXT_TABLES:
            write_text(file, _TEXT_TABLES[suffix](studies))
        else:
            from dhd.report.document import write_html, write_pdf  # matplotlib is slow to import

            if suffix == ".pdf":
                write_pdf(file, studies, evaluator.inspections)
            else:
                write_html(file, studies, evaluator.inspections, remarks)
    return Report(files, [entry for study in studies for entry in study.entries], notes)
