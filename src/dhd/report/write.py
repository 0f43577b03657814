"""Writing a report: gather the rows, evaluate the runs, and write each format."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dhd.base.device import choose_device
from dhd.base.files import write_text
from dhd.base.progress import log
from dhd.report.entries import gather
from dhd.report.measure import RowEvaluator
from dhd.report.models import Opener
from dhd.report.outputs import report_files
from dhd.report.tables import latex, markdown, write_csv


def write_report(
    paths: Sequence[Path],
    open_model: Opener,
    *,
    outputs: Sequence[Path],
    by: Sequence[str],
    best: bool,
    ci: bool,
    group_by: str | None,
) -> dict[str, Any]:
    """Returns the JSON of `dhd report`. An output is a file, or a folder that gets all formats."""
    files = list(dict.fromkeys(file for output in outputs for file in report_files(output)))
    choose_device(open_model.device)
    studies, notes = gather(paths)
    for study in studies:
        study.entries = study.leaders() if best else study.entries
        heads = Counter(entry.result.trial.head for entry in study.entries)
        for entry in study.entries:
            entry.has_namesakes = heads[entry.result.trial.head] > 1
    has_plots = any(file.suffix.lower() in (".html", ".pdf") for file in files)
    evaluator = RowEvaluator(open_model, has_plots, by, ci, group_by)
    studies = evaluator.measure(studies)
    entries = [entry for study in studies for entry in study.entries]
    notes += evaluator.notes
    for note in (remarks := [*notes, *evaluator.caveats]):
        log.warning("%s", note)
    if has_plots:
        from dhd.report import document  # matplotlib is slow to import
    for file in files:
        if (suffix := file.suffix.lower()) == ".html":
            document.write_html(file, studies, remarks)
        elif suffix == ".pdf":
            document.write_pdf(file, studies)
        elif suffix == ".csv":
            write_csv(file, entries)
        else:
            write_text(file, markdown(entries) if suffix == ".md" else latex(entries))
    results = [entry.to_json() for entry in entries]
    return {"files": list(map(str, files)), "results": results, "notes": notes}
