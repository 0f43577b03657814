"""Which files a report, a page or a table of predictions may replace."""

from contextlib import suppress
from pathlib import Path

from dhd.base.errors import DhdError
from dhd.manifest.lists import CONDITION_NAMES, OBJECT_NAMES
from dhd.manifest.read_write import check_output
from dhd.manifest.table import read_table

# What the start of each file holds, by which a report knows its own earlier output.
_SIGNATURES = {
    ".html": b"<title>dhd report: ",
    ".csv": b"source,head,settings,seeds,",
    ".md": b"| Seeds | Val closed AUC |",
    ".tex": b"% Written by dhd report.",
    ".pdf": b"(dhd report)",
}
_STORED_SUFFIXES = (".json", ".h5", ".safetensors")
_PREDICTED = ("rank", "condition_1", "score_1")


def report_files(output: Path) -> list[Path]:
    """The file that `-o` names, or one of each format if it names a folder."""
    if output.is_dir() or not (output.exists() or output.suffix[1:].isalpha()):
        files = [output / f"report{suffix}" for suffix in _SIGNATURES]
        for file in files:
            if file.exists() and not _is_report(file):  # report.tex may well be the user's paper
                raise DhdError(
                    f"{file} exists and `dhd report` did not write it. Choose another folder, "
                    "or name the file with -o to replace it."
                )
        return files
    if output.suffix.lower() not in _SIGNATURES:
        raise DhdError(
            f"Cannot write a report as {output}. Give a folder, or a name that ends in "
            f"{', '.join(_SIGNATURES)}."
        )
    check_not_input(output)
    return [output]


def check_not_input(output: Path) -> None:
    """Refuse to replace a manifest, a pair list, or a file such as runs and caches consist of.

    It goes by the file and not by the paths that a run stores, which a move or a link changes.
    """
    if not output.is_file():
        return
    if output.resolve().suffix in _STORED_SUFFIXES:
        kind = "may be a file of a run, a sweep or a cache"
    elif _lists_samples_or_pairs(output):
        kind = "is a manifest or a list of pairs, which a run may need"
    else:
        return
    raise DhdError(
        f"{output} {kind}, so dhd does not replace it. Choose another output, or delete it."
    )


def _lists_samples_or_pairs(file: Path) -> bool:
    try:
        table = read_table(file, ("path", *CONDITION_NAMES, *OBJECT_NAMES))
    except DhdError:
        return False
    return bool(table.find("path") or (table.find(*CONDITION_NAMES) and table.find(*OBJECT_NAMES)))


def _is_report(file: Path) -> bool:
    with file.open("rb") as stream:
        # A PDF names its creator near its end.
        return _SIGNATURES[file.suffix] in stream.read(-1 if file.suffix == ".pdf" else 1024)


def check_predictions_output(path: Path) -> None:
    """An earlier table of predictions is replaced, though it looks like a manifest."""
    check_output(path)
    with suppress(DhdError):
        if path.is_file() and all(map(read_table(path, _PREDICTED).find, _PREDICTED)):
            return
    check_not_input(path)
