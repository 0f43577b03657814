"""What the page can take away: hits as a table or as clips, the labels, and the marks."""

import math
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.parse import quote

from fastapi import Response
from fastapi.responses import FileResponse
from starlette.background import BackgroundTask

from dhd.base.errors import DhdError
from dhd.manifest.paths import absolute_path, folder_of
from dhd.manifest.read_write import read_manifest_table
from dhd.manifest.table import csv_bytes, write_table
from dhd.report.clip_files import export_hits
from dhd.report.hit_table import hit_table
from dhd.search.results import Hit, Place
from dhd.serve.footage import NotFoundError
from dhd.serve.labelling import place_of
from dhd.serve.parameters import Download, PageQuery
from dhd.serve.workspace import Workspace

_MOST_CLIPS = 500


def chosen_hits(work: Workspace, query: PageQuery, wanted: Download) -> list[Hit]:
    footage = work.footage
    if wanted.hits == "probable":
        hits = list(work.engine(query.model).search(replace(work.request(query), all=True)))
    elif wanted.hits == "right":
        marks = work.marks.of(footage, work.request(query)).items()
        hits = [_hit(place, None, 1) for place, is_right in marks if is_right]
    else:
        hits = [_hit(place_of(footage, hit), hit.score, hit.probability) for hit in wanted.hits]
    if not hits:
        raise DhdError("There are no such hits. Mark some that are right, or choose them.")
    if wanted.form == "clips" and len(hits) > _MOST_CLIPS:
        raise DhdError(
            f"That is {len(hits):,} clips, over the limit of {_MOST_CLIPS}. Choose fewer, or use "
            "`dhd search --export`."
        )
    return hits


def hits_file(work: Workspace, query: PageQuery, wanted: Download, hits: list[Hit]) -> Response:
    """The table of `dhd search -o`, or an archive of it and the clips of `--export`."""
    temporary, cache = TemporaryDirectory(prefix="dhd-"), work.footage.cache
    folder, headers = Path(temporary.name, "hits"), {}
    try:
        header, *rows = hit_table(cache, {query.request().words: hits})
        write_table(file := folder / "hits.csv", list(map(str, header)), rows)
        if wanted.form == "clips":
            try:
                export_hits(folder, cache, hits)
            except DhdError as error:
                problem = str(error).replace(f" into {folder}", "")
                if not any(folder.glob("*.mp4")):
                    raise DhdError(problem) from None
                headers["Dhd-Problem"] = quote(problem[:500], errors="replace")
            file = Path(shutil.make_archive(str(folder), "zip", folder))
    except BaseException:
        temporary.cleanup()
        raise
    return FileResponse(file, headers=headers, background=BackgroundTask(temporary.cleanup))


def portable_copy(file: Path) -> Response:
    """With absolute paths, since it will be in another folder."""
    if not file.exists():
        raise NotFoundError(f"Nothing is saved to {file} yet.")
    table, folder = read_manifest_table(file, needs="path", empty_ok=True), folder_of(file)
    for line, cell in zip(table.lines, table.column("path"), strict=True):
        table.put(table.grid[line - 1], "path", cell and absolute_path(cell, folder))
    rows = ([cell.rstrip(" ") for cell in cells] for cells in table.grid)
    return Response(csv_bytes(file, rows, table.separator), media_type="text/csv")


def _hit(place: Place, score: float | None, probability: float | None) -> Hit:
    path, start, end, row = place
    assert row is not None
    return Hit(path, start, end, math.nan if score is None else score, row, probability)
